"""An episode's state, and the live workspace that is made from it when a tool needs one."""

import base64
import json
import os
from collections.abc import Iterable
from typing import Annotated, Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from pydantic import PlainSerializer, PlainValidator

from arlenvs.core.calls import Call
from arlenvs.envs.code.problem import Problem
from arlenvs.errors import BackendError
from arlenvs.workspaces.backends import Shell
from arlenvs.workspaces.changes import Change, Changes, NotKeptError
from arlenvs.workspaces.interface import CommandResult


def _pack(changes: Iterable[Change]) -> list[list[Any]]:
    """Neither a file's name nor its content need be text."""
    return [
        [quote(os.fsencode(change.path)), change.kind, change.mode, base64.b64encode(change.content).decode()]
        for change in changes
    ]


def _unpack(packed: Any) -> Changes:
    try:
        return tuple(
            Change(os.fsdecode(unquote_to_bytes(path)), kind, int(mode), base64.b64decode(content))
            for path, kind, mode, content in packed
        )
    except (TypeError, AttributeError) as error:
        raise ValueError(error) from None


StoredChanges = Annotated[Changes, PlainSerializer(_pack), PlainValidator(_unpack)]


class PastCall(NamedTuple):
    text: str  # the call as ASCII JSON
    result: str
    failed: bool

    @property
    def call(self) -> Call:
        call: Call = json.loads(self.text)
        return call


class State(NamedTuple):
    changes: StoredChanges = ()
    before_edits: StoredChanges = ()  # what `undo_edit` goes back to, oldest first
    calls: tuple[PastCall, ...] = ()


class Session:
    """The workspace of one episode. A fork gets a new session, and so never shares it."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self._shell: Shell | None = None

    def shell(self, changes: Changes) -> Shell:
        """The live workspace, which is made with these changes if there is none."""
        if self._shell and self._shell.has_ended:
            self.release()
        if self._shell is None:
            shell = self.problem.backend.open(self.problem.image, tracks=not self.problem.replays)
            try:
                shell.apply(changes)
            except BaseException:
                shell.close()
                raise
            self._shell = shell
        return self._shell

    def run(self, changes: Changes, script: str, stdin: bytes, seconds: float) -> tuple[CommandResult, Changes]:
        """Run a script in a workspace with these changes, and return the changes after it.

        Raises:
            NotKeptError: They would be past the limit on disk. The next workspace is made without them.
        """
        shell = self.shell(changes)
        try:
            result = shell.run(script, stdin, seconds)
            if not self.problem.replays:
                changes = shell.changes()
        except (NotKeptError, BackendError):
            self.release()
            raise
        if shell.has_ended:
            self.release()
        return result, changes

    @property
    def has_shell(self) -> bool:
        return self._shell is not None

    def release(self) -> None:
        shell, self._shell = self._shell, None
        if shell:
            shell.close()
