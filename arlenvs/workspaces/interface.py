"""What a workspace offers, and how its first files are described."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from arlenvs.errors import BackendError

ROOT = "/testbed"  # where the benchmarks' images have the repository
MOST_OUTPUT_BYTES = 64 << 20
# The kernel's cap over the stated limit. A flood hovers well below that cap, and must still be seen to pass the limit.
PROCESS_HEADROOM = 4

_LAST_WORDS_CHARS = 1500

Stop = Literal["time", "memory", "processes", "output", "death"]


@dataclass(frozen=True, slots=True)
class WorkspaceLimits:
    """What all the processes of one workspace may use together.

    Attributes:
        memory_mb: Their memory.
        processes: Their number, with their threads.
        disk_mb: The size of the files that they add or change.
        network: Whether they reach the network.
    """

    memory_mb: int = 4096
    processes: int = 512
    disk_mb: int = 256
    network: bool = False


class CommandResult(NamedTuple):
    """How a command in a workspace ended.

    Attributes:
        exit_code: That of the shell, or None if the command was stopped.
        output: Its standard output and standard error, in the order in which they were written.
        stopped_by: The limit that it met: `time`, `memory`, `processes` or `output`. It is `death` if the shell that
            waited for it was killed.
    """

    exit_code: int | None
    output: bytes
    stopped_by: Stop | None = None

    @property
    def text(self) -> str:
        """The output as text."""
        return self.output.decode(errors="replace")


class Workspace(ABC):
    """One container of a sandbox service. Subclass it, and name the subclass in Code's option `workspace`.

    The constructor starts the container, and raises `BackendError` if it cannot.

    Args:
        image: The name of a Docker image. It has bash, git, tar and GNU find.
        limits: What the container may use.
    """

    @abstractmethod
    def __init__(self, image: str, limits: WorkspaceLimits) -> None: ...

    @abstractmethod
    def run(self, script: str, *, stdin: bytes, seconds: float) -> CommandResult:
        """Run `bash -c script`, and wait for it.

        Args:
            script: The commands.
            stdin: All of their input.
            seconds: When to stop them, with `stopped_by="time"`. The next command must still work.

        Raises:
            BackendError: The service failed.
        """

    @abstractmethod
    def close(self) -> None:
        """Remove the container. It may be called more than once."""


@dataclass(frozen=True, slots=True)
class BuildStep:
    """One script in the making of a task's first files. Equal steps give equal files."""

    purpose: str  # completes "Cannot ..." in a message
    script: str
    source: str = ""  # names the content of `stdin`
    stdin: Callable[[], bytes] = field(default=bytes, compare=False)  # called only if the step must run
    installs: bool = False  # so it gets the network, and this machine's settings for pip


@dataclass(frozen=True, slots=True)
class Image:
    """A task's first files: a base, and the steps that change it."""

    base: str  # a Docker image, or nothing for this machine's own programs
    steps: tuple[BuildStep, ...] = ()
    workdir: str = ROOT
    variables: Mapping[str, str] = field(default_factory=dict, hash=False)
    programs_first: tuple[str, ...] = ()  # folders to put before the base's own PATH

    def wrap(self, script: str) -> str:
        """The script as it runs here: with these variables, in the working folder. Its line numbers stay the same."""
        settings = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        path = ":".join([*self.programs_first, "$PATH"])
        return f'export {" ".join(settings)} PATH="{path}"; cd {shlex.quote(self.workdir)} 2>/dev/null; {script}'


def required(result: CommandResult, purpose: str) -> bytes:
    """The output of a command of ours, whose failure says nothing about the model."""
    if result.exit_code != 0:
        cause = f"it met the limit on {result.stopped_by}" if result.stopped_by else f"exit code {result.exit_code}"
        raise BackendError(f"Cannot {purpose} ({cause}): {result.text[-_LAST_WORDS_CHARS:].strip()}")
    return result.output
