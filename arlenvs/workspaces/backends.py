"""Choosing where workspaces run, and one form for a live workspace on any of them."""

import shlex
from abc import ABC, abstractmethod
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Self

from arlenvs._support.settings import load_object
from arlenvs.errors import OptionError, unknown
from arlenvs.workspaces import changes as files
from arlenvs.workspaces.changes import Changes, Listing
from arlenvs.workspaces.interface import CommandResult, Image, Workspace, WorkspaceLimits, required

OWN_SECONDS = 600  # for a command of ours

_STEP_SECONDS = 3600


class Shell(ABC):
    """A live workspace with an image's files. It serves one thread at a time."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self._held = ExitStack()

    def run(self, script: str, stdin: bytes = b"", seconds: float = OWN_SECONDS) -> CommandResult:
        """Run a script in the image's working folder, with its variables."""
        return self._run(self.image.wrap(script), stdin, seconds)

    def apply(self, changes: Changes) -> None:
        """Make these changes."""
        files.apply(changes, self.run)

    @abstractmethod
    def changes(self) -> Changes:
        """How its files differ from the image's. Raises `NotKeptError` if that is past the limit on disk."""

    @property
    def has_ended(self) -> bool:
        """Whether it was killed, as it is with a command that is stopped. Its changes can still be read."""
        return False

    def close(self) -> None:
        """End its processes, and remove its files."""
        self._held.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @abstractmethod
    def _run(self, script: str, stdin: bytes, seconds: float) -> CommandResult: ...


class _LocalShell(Shell):
    def __init__(self, image: Image, limits: WorkspaceLimits) -> None:
        from arlenvs.workspaces import bubblewrap

        bubblewrap.program()  # first, since the rest does not load on every system
        from arlenvs.workspaces.layers import layers_of
        from arlenvs.workspaces.local import LocalShell

        super().__init__(image)
        with ExitStack() as held:
            self._shell = LocalShell(held.enter_context(layers_of(image)), limits)
            held.callback(self._shell.close)
            self._held = held.pop_all()

    def changes(self) -> Changes:
        return self._shell.changes()

    @property
    def has_ended(self) -> bool:
        return self._shell.has_ended

    def _run(self, script: str, stdin: bytes, seconds: float) -> CommandResult:
        return self._shell.run(script, stdin=stdin, seconds=seconds)


class _ContainerShell(Shell):
    """The image's steps run anew in each container."""

    def __init__(self, image: Image, limits: WorkspaceLimits, service: type[Workspace], *, tracks: bool) -> None:
        super().__init__(image)
        with ExitStack() as held:
            self._container = service(image.base, limits)
            held.callback(self._container.close)
            for step in image.steps:
                required(self.run(f"set -e\n{step.script}", step.stdin(), _STEP_SECONDS), step.purpose)
            roots = f"{shlex.quote(image.workdir)} /tmp"
            self._listing = Listing(roots, self.run, limits.disk_mb << 20) if tracks else None
            self._held = held.pop_all()

    def changes(self) -> Changes:
        assert self._listing
        return self._listing.changes()

    def _run(self, script: str, stdin: bytes, seconds: float) -> CommandResult:
        return self._container.run(script, stdin=stdin, seconds=seconds)


@dataclass(frozen=True)
class Backend:
    """Where workspaces run: `local`, `docker`, or a `Workspace` class by its `module:Class`."""

    name: str
    limits: WorkspaceLimits

    def __post_init__(self) -> None:
        if self.name not in ("local", "docker") and ":" not in self.name:
            raise OptionError(unknown("workspace", self.name, ["local", "docker", "module:Class"]))

    @property
    def is_local(self) -> bool:
        return self.name == "local"

    def open(self, image: Image, *, tracks: bool = False) -> Shell:
        """A new workspace with the image's files. Its changes can be read only if it `tracks` them.

        Raises:
            BackendError: It cannot be built or started.
        """
        if self.is_local:
            return _LocalShell(image, self.limits)
        return _ContainerShell(image, self.limits, _service_named(self.name), tracks=tracks)

    def with_limits(self, **limits: int) -> "Backend":
        return replace(self, limits=replace(self.limits, **limits))  # type: ignore[arg-type]

    def check(self) -> None:
        """Raise `BackendError` if no workspace can start. The message says what to install."""
        if self.is_local:
            self.open(Image("")).close()
        elif self.name == "docker":
            from arlenvs.workspaces.docker import check_daemon

            check_daemon()
        else:
            _service_named(self.name)


def _service_named(name: str) -> type[Workspace]:
    service = load_object("arlenvs.workspaces.docker:DockerWorkspace" if name == "docker" else name)
    if not (isinstance(service, type) and issubclass(service, Workspace)):
        raise OptionError(f"{name} is not a subclass of arlenvs.Workspace.")
    return service
