"""Any server that speaks Sandbox Fusion's protocol."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

from arlenvs.net.client import Service
from arlenvs.sandbox.interface import Limits, Result, Sandbox

_QUEUE_SECONDS = 600


class Remote(Sandbox):
    def __init__(self, url: str) -> None:
        self._service = Service("sandbox", url, "/run_code")

    def _run(self, code: str, limits: Limits, stdin: str, files: Mapping[str, bytes], fetch: Sequence[str]) -> Result:
        request = {
            "code": code,
            "language": "python",
            "run_timeout": limits.cpu_seconds,
            "memory_limit_MB": limits.memory_mb,
            "stdin": stdin,
            "files": {name: base64.b64encode(content).decode() for name, content in files.items()},
            "fetch_files": list(fetch),
        }
        return self._service.post(request, _read, _QUEUE_SECONDS + limits.cpu_seconds)


def _read(answer: Any) -> Result:
    run = answer["run_result"]
    if answer["status"] == "SandboxError" or run["status"] not in ("Finished", "TimeLimitExceeded"):
        raise ValueError("a fault of the service, which is retried")
    stdout, stderr, code = run.get("stdout") or "", run.get("stderr") or "", run.get("return_code")
    # The protocol has no status for memory.
    failure = "memory" if "MemoryError" in stderr.rstrip().rpartition("\n")[2] else "error"
    status: Any = "timeout" if run["status"] == "TimeLimitExceeded" else "ok" if code == 0 else failure
    files = {name: base64.b64decode(text) for name, text in (answer.get("files") or {}).items()}
    return Result(status, stdout, stderr, code, run.get("cpu_time") or run.get("execution_time") or 0.0, files)
