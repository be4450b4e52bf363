"""What every backend offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from arlenvs.errors import OptionError

SCRATCH_MB = 64

_LONGEST_SECONDS = 20_000


@dataclass(frozen=True, slots=True)
class Limits:
    """What one run of a program may use."""

    cpu_seconds: float = 3
    sleep_seconds: float = 10  # spent waiting by its own choice; waiting for a busy CPU does not count
    memory_mb: int = 1024
    output_bytes: int = 2 << 20  # of each stream; the middle of a longer one is dropped

    def __post_init__(self) -> None:
        times_fit = all(0 < seconds <= _LONGEST_SECONDS for seconds in (self.cpu_seconds, self.sleep_seconds))
        if not times_fit or min(self.memory_mb, self.output_bytes) <= 0:
            raise OptionError(f"Every limit must be above 0, and a time at most {_LONGEST_SECONDS} s: {self}.")


@dataclass(frozen=True, slots=True)
class Result:
    """How the code ended. A fault of the sandbox itself is a `BackendError` instead."""

    status: Literal["ok", "error", "timeout", "memory"]
    stdout: str
    stderr: str
    exit_code: int | None  # negative for a signal; None after a timeout
    cpu_seconds: float = 0.0
    files: Mapping[str, bytes] = field(default_factory=dict)


class Sandbox(ABC):
    """Sync and thread-safe. Each call starts clean."""

    def run(
        self,
        code: str,
        limits: Limits | None = None,
        *,
        stdin: str = "",
        files: Mapping[str, bytes] | None = None,
        fetch: Sequence[str] = (),
    ) -> Result:
        """Run a Python program in a scratch folder.

        Args:
            code: The program.
            limits: The default is `Limits()`.
            stdin: Its standard input.
            files: What the folder holds at the start, by relative path.
            fetch: The files to bring back, if they exist at the end.

        Returns:
            How it ended, and what it printed. A crash or a timeout is a result, and raises nothing.

        Raises:
            OptionError: A path leads out of the scratch folder.
            BackendError: The sandbox itself broke.
        """
        for name in (*(files or ()), *fetch):
            path = PurePosixPath(name)
            if path.is_absolute() or ".." in path.parts or not path.parts or "\0" in name:
                raise OptionError(f"{name!r} is not a path inside the scratch folder.")
        return self._run(code, limits or Limits(), stdin, files or {}, fetch)

    @abstractmethod
    def _run(
        self, code: str, limits: Limits, stdin: str, files: Mapping[str, bytes], fetch: Sequence[str]
    ) -> Result: ...

    def close(self) -> None:  # noqa: B027
        """Stop the idle workers. A later call starts new ones."""
