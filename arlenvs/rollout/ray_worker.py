"""A worker on Ray, and the parcel that brings it an assignment along with the user's own code."""

import asyncio
import logging
import os
import pickle
import platform
import sys
import sysconfig
import tempfile
from collections import defaultdict
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass, replace
from importlib import invalidate_caches, metadata
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Self

from arlenvs._support.cluster import ray
from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import changes, pickle_files_by_value
from arlenvs._support.threads import in_thread
from arlenvs.errors import DataError, OptionError
from arlenvs.policies.named import as_policy
from arlenvs.rollout.executor import Assignment, LocalExecutor, is_cancelled
from arlenvs.rollout.spec import Job

_OUR_PACKAGES = ("arlenvs", "arlenvs_train", "arlenvs_verifiers")
_MOST_CODE_BYTES = 256 << 20
_POLL_SECONDS = 1.0  # log lines wait at most this long
_LINGER_SECONDS = 0.05  # a result waits at most this long for others, since a call costs more than it does


class RestartedError(Exception):
    """The worker does not know this key: it has died and been started again since."""


@dataclass(frozen=True)
class Parcel:
    """An assignment, with all that a fresh process on another machine needs to carry it out."""

    assignment: bytes  # pickled, since it can be read only once `code` is in place
    code: dict[str, dict[str, bytes]]  # the user's modules, by the folder on the import path that holds them
    working_folder: Path
    expected: dict[str, Any]  # what the driver found, and a worker must find too
    is_verbose: bool

    @classmethod
    def pack(cls, assignment: Assignment) -> Self:
        """Raises `OptionError` that names the part which cannot be pickled."""
        pickle_files_by_value(ray.cloudpickle)
        sent = replace(assignment, policy=None) if assignment.policy_reference else assignment
        if sent.policy is not None:
            remedy = "Give it as module:name, so that each worker loads its own, or serve the model as an endpoint."
            _check_pickles(sent.policy, f"The policy {sent.policy.name}", remedy)
        for spec in sent.specs:
            for reward in spec.rewards:
                _check_pickles(reward, f"The reward {reward.name}", "Define it at the top level of a module.")
            _check_pickles(spec, f"The environment {spec.source.id}", "Give it names and paths as its options.")
        return cls(
            assignment=ray.cloudpickle.dumps(sent),
            code=_users_code(),
            working_folder=Path.cwd(),
            expected=_findings(assignment),
            is_verbose=logging.getLogger("arlenvs").isEnabledFor(logging.INFO),
        )

    def unpack(self, scratch: Path) -> Assignment:
        """Load the assignment and build its environments. `scratch` is for code that this node does not have."""
        worker = f"The worker on {platform.node()} ({ray.util.get_node_ip_address()})"
        with suppress(OSError):  # another node may not have it
            os.chdir(self.working_folder)
        for root, files in self.code.items():
            _make_importable(root, files, scratch / fingerprint([root]))
        invalidate_caches()
        try:
            assignment: Assignment = pickle.loads(self.assignment)
            if assignment.policy_reference:
                policy = as_policy(assignment.policy_reference)
                assignment = replace(assignment, policy=policy._with_tokens() if assignment.tokens else policy)
        except Exception as error:
            raise OptionError(
                f"{worker} cannot load the policy, a reward or an environment: {error!r}\n"
                "Every node needs the same packages as this one."
            ) from None
        remedy = "Every node must see the same data, at the same path."
        try:
            found = _findings(assignment)
        except (DataError, OSError) as error:
            raise DataError(f"{worker} cannot read its data: {error}\n{remedy}") from None
        for key, (expected, theirs) in changes(self.expected, found).items():
            raise DataError(f"{worker} has {theirs!r} as {key}, and this process has {expected!r}. {remedy}")
        return assignment


class Worker:
    """A Ray actor that plays hundreds of episodes at once. It may serve several executors, each under a key."""

    def __init__(self) -> None:
        self._desks: dict[str, _Desk] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="arlenvs-code-")
        self._log_records: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logging.getLogger("arlenvs").addHandler(QueueHandler(self._log_records))

    async def open(self, key: str, parcel: Parcel) -> None:
        """Get ready for jobs under `key`."""
        logging.getLogger("arlenvs").setLevel(logging.INFO if parcel.is_verbose else logging.WARNING)
        assignment = await in_thread(lambda: parcel.unpack(Path(self._scratch.name)))
        self._desks[key] = desk = _Desk(LocalExecutor(assignment))
        for spec in assignment.specs:
            desk.opened.enter_context(closing(spec))
        await desk.opened.enter_async_context(desk.executor)

    async def start(self, key: str, jobs: list[tuple[int, tuple[Any, ...]]]) -> None:
        """Begin these numbered jobs, in each of which a number stands for the spec."""
        desk = self._desk(key)
        for number, (spec, *rest) in jobs:
            desk.begin(number, Job(desk.executor.assignment.specs[spec], *rest))

    async def collect(self, key: str) -> tuple[list[Any], list[str]]:
        """The numbered outcomes of the jobs that have ended, and what has been logged. A job's exception is raised."""
        outcomes = await self._desk(key).outcomes()
        records = (self._log_records.get() for _ in range(self._log_records.qsize()))
        return outcomes, [record.getMessage() for record in records]

    async def close(self, key: str) -> None:
        """End the jobs under `key`, and close their environments."""
        if desk := self._desks.pop(key, None):
            for task in desk.running:
                task.cancel()
            await asyncio.gather(*desk.running, return_exceptions=True)
            await desk.opened.aclose()

    def _desk(self, key: str) -> "_Desk":
        if key not in self._desks:
            raise RestartedError
        return self._desks[key]


class _Desk:
    """One executor's work on this worker."""

    def __init__(self, executor: LocalExecutor) -> None:
        self.executor = executor
        self.opened = AsyncExitStack()
        self.running: set[asyncio.Task[None]] = set()
        self._outcomes: list[Any] = []
        self._error: Exception | None = None
        self._has_some = asyncio.Event()
        self._has_enough = asyncio.Event()

    def begin(self, number: int, job: Job) -> None:
        if not self._error:
            self.running.add(asyncio.create_task(self._run(number, job)))

    async def outcomes(self) -> list[Any]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._has_some.wait(), _POLL_SECONDS)
            await asyncio.wait_for(self._has_enough.wait(), _LINGER_SECONDS)
        if self._error and not self._outcomes:
            raise self._error
        outcomes = self._outcomes
        self._outcomes = []
        if not self._error:
            self._has_some.clear()
            self._has_enough.clear()
        return outcomes

    async def _run(self, number: int, job: Job) -> None:
        try:
            result = await self.executor.run(job)
            if not self._error:  # or a busy worker would never get to raise it
                self._outcomes.append((number, result[1:]))
        except BaseException as error:
            if is_cancelled():
                raise
            self._error = self._error or _sendable(error, job)
        self.running.discard(asyncio.current_task())
        self._has_some.set()
        if len(self._outcomes) >= len(self.running) or self._error:  # the other half keeps the worker busy
            self._has_enough.set()


def _sendable(error: BaseException, job: Job) -> Exception:
    """`error`, if the driver can read it. One such as `SystemExit` would end the actor's event loop."""
    with suppress(Exception):
        if isinstance(error, Exception):
            pickle.loads(ray.cloudpickle.dumps(error))
            return error
    substitute = RuntimeError(f"{job.task_id}, sample {job.sample}, raised {error!r}.")
    substitute.__cause__ = error
    for note in getattr(error, "__notes__", ()):
        substitute.add_note(note)
    return substitute


def _check_pickles(value: object, what: str, remedy: str) -> None:
    try:
        ray.cloudpickle.dumps(value)
    except Exception as error:
        raise OptionError(f"{what} cannot be sent to workers: {error}. {remedy}") from None


def _findings(assignment: Assignment) -> dict[str, Any]:
    """All that could make an episode depend on its node. This builds the environments."""
    findings: dict[str, Any] = {"the release of arlenvs": metadata.version("arlenvs")}
    for spec in assignment.specs:
        if env := spec.env_for_rewards:
            findings[f"the data fingerprint of {env.id}"] = env.fingerprint
            findings[f"the options of {env.id}"] = env.rule_options()
        if assignment.policy is not None:
            findings[f"the chat settings of {spec.source.id}"] = spec.chat.settings()
    return findings


def _users_code() -> dict[str, dict[str, bytes]]:
    """Each imported module that is not installed, with the Python files beside it, which it may import later."""
    standard_library = Path(sysconfig.get_path("stdlib"))
    our_folders = [Path(__file__).parents[2] / package for package in _OUR_PACKAGES]
    searches = set()
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__dict__", {}).get("__file__") or "")
        is_installed = file.is_relative_to(standard_library) or {"site-packages", "dist-packages"} & set(file.parts)
        is_ours = name.partition(".")[0] in _OUR_PACKAGES or file.parent in our_folders
        is_package = file.name == "__init__.py"
        depth = name.count(".") + is_package
        if file.suffix == ".py" and file.is_absolute() and depth < len(file.parents) and not (is_installed or is_ours):
            searches.add((file.parents[depth], file.parent, "**/*.py" if is_package else "*.py"))
    paths = {(root, path) for root, folder, pattern in searches for path in folder.glob(pattern) if path.is_file()}
    if (size := sum(path.stat().st_size for _, path in paths)) > _MOST_CODE_BYTES:
        raise OptionError(
            f"Your own modules have {size >> 20} MB of Python, and workers are sent at most "
            f"{_MOST_CODE_BYTES >> 20} MB. Install them with pip on every node."
        )
    code: defaultdict[str, dict[str, bytes]] = defaultdict(dict)
    for root, path in sorted(paths):
        code[str(root)][str(path.relative_to(root))] = path.read_bytes()
    return dict(code)


def _make_importable(root: str, files: dict[str, bytes], copy: Path) -> None:
    """The node's own folder serves if it has the very same code, since a module may read files beside it."""
    with suppress(OSError):
        if all(Path(root, name).read_bytes() == content for name, content in files.items()):
            sys.path += [] if root in sys.path else [root]
            return
    for name, content in files.items():
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        (copy / name).write_bytes(content)
    sys.path.insert(0, str(copy))
