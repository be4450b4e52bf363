"""The three tools. Their docstrings are what a model reads."""

import json
import posixpath
import shlex
from functools import cache
from typing import Literal

from arlenvs.core.calls import Call
from arlenvs.envs.code.session import PastCall, Session, State
from arlenvs.tools.env import no_such_tool
from arlenvs.tools.signatures import Signature, WrongArgumentsError
from arlenvs.workspaces.changes import Change, NotKeptError
from arlenvs.workspaces.interface import MOST_OUTPUT_BYTES, CommandResult

LONGEST_COMMAND = 100_000  # bytes; the kernel takes no longer argument

_LARGEST_FILE = 4 << 20
_LINES_AROUND = 4
_UNDO_STEPS = 20
_IS_FOLDER = 21
_IS_MISSING = 22


class _RefusedError(Exception):
    """The message tells the model why."""


class Tools:
    """Carries out calls, and keeps the state that they lead to.

    Args:
        session: The episode's workspace.
        state: Where the episode stands.
        seconds: The limit on a command.
        chars: The limit on a result.
    """

    def __init__(self, session: Session, state: State, *, seconds: float, chars: int) -> None:
        self._session = session
        self.state = state
        self._seconds = seconds
        self._chars = chars
        self._has_failed = False

    def bash(self, command: str) -> str:
        """Run a command in a new shell, which starts in the task's folder. Changes to files are kept.

        Args:
            command: One or more lines of bash. It gets no input.
        """
        if "\0" in command or len(command.encode(errors="replace")) > LONGEST_COMMAND:
            raise _RefusedError(
                f"A command has at most {LONGEST_COMMAND:,} bytes, and no NUL. Use the editor for files."
            )
        result = self._run(command)
        self._has_failed = result.exit_code != 0
        return "\n".join(filter(None, (self._cut(result.text.rstrip("\n")), self._ending(result)))) or "(no output)"

    def str_replace_editor(
        self,
        command: Literal["view", "create", "str_replace", "insert", "undo_edit"],
        path: str,
        file_text: str | None = None,
        old_str: str | None = None,
        new_str: str | None = None,
        insert_line: int | None = None,
        view_range: list[int] | None = None,
    ) -> str:
        """View a file or a folder, or create or change a file.

        Args:
            command: view shows numbered lines. create writes file_text. str_replace changes old_str to new_str. insert
                adds new_str. undo_edit takes back this tool's last change to the file.
            path: Absolute, or from the task's folder.
            file_text: The whole text of the file.
            old_str: Text that the file holds exactly once, with its white space.
            new_str: The new text.
            insert_line: The line after which to insert. 0 is the top.
            view_range: The first and last line to show. -1 is the end.
        """
        if not path or "\0" in path or len(path) > 2000:
            raise _RefusedError("That is not a path.")
        path = posixpath.normpath(posixpath.join(self._session.problem.image.workdir, _well_formed(path)))
        match command:
            case "view":
                return self._cut(self._view(path, view_range))
            case "create" if file_text is not None:
                self._write(path, _well_formed(file_text), before=self._read(path, may_be_missing=True))
                return f"Wrote {path}."
            case "str_replace" if old_str:
                return self._cut(self._replace(path, _well_formed(old_str), _well_formed(new_str or "")))
            case "insert" if insert_line is not None and new_str is not None:
                return self._cut(self._insert(path, insert_line, _well_formed(new_str)))
            case "undo_edit":
                return self._undo(path)
        needs = {"create": "file_text", "str_replace": "old_str", "insert": "insert_line and new_str"}
        raise _RefusedError(f"{command} needs {needs[command]}.")

    def submit(self) -> str:
        """Hand in your work as it is now. This ends the task."""
        return "Submitted."

    def carry_out(self, call: Call) -> tuple[str, bool]:
        """The result of a call, and whether it was understood."""
        self._has_failed = False
        is_valid = False
        name = call["name"]
        try:
            if name not in signatures():
                raise _RefusedError(no_such_tool(name, signatures()).removeprefix("Error: "))
            if not isinstance(call["arguments"], dict):
                raise WrongArgumentsError(f"The arguments of {name} must be a JSON object.")
            is_valid = True
            result = signatures()[name].call(getattr(self, name), call["arguments"])
        except (_RefusedError, WrongArgumentsError) as error:
            self._has_failed = True
            is_valid &= isinstance(error, _RefusedError)
            result = self._cut(f"Error: {error}")
        past = PastCall(json.dumps(call), _well_formed(result), self._has_failed)
        self.state = self.state._replace(calls=(*self.state.calls, past))
        return past.result, is_valid

    def _run(self, script: str, stdin: bytes = b"") -> CommandResult:
        try:
            result, changes = self._session.run(self.state.changes, script, stdin, self._seconds)
        except NotKeptError:
            limit = self._session.problem.backend.limits.disk_mb
            raise _RefusedError(
                f"That broke the workspace, or left too many files or over {limit} MB of them. Its changes were undone."
            ) from None
        self.state = self.state._replace(changes=changes)
        return result

    def _ending(self, result: CommandResult) -> str:
        limits = self._session.problem.backend.limits
        causes = {
            "time": f"it met the time limit of {self._seconds:g} s",
            "memory": f"it met the memory limit of {limits.memory_mb} MB",
            "processes": f"it met the limit of {limits.processes} processes",
            "output": f"it met the output limit of {MOST_OUTPUT_BYTES >> 20} MB",
            "death": "its shell was killed",
        }
        if result.stopped_by:
            return f"[The command was stopped, with every other process: {causes[result.stopped_by]}.]"
        return f"[exit code {result.exit_code}]" if result.exit_code else ""

    def _cut(self, text: str) -> str:
        half = self._chars // 2
        left_out = len(text) - 2 * half
        return text if left_out <= 1 else f"{text[:half]}\n[{left_out:,} characters are left out]\n{text[-half:]}"

    def _read(self, path: str, *, may_be_missing: bool = False) -> str | None:
        """A file's text, in which bytes that are not UTF-8 survive."""
        quoted = shlex.quote(path)
        checks = f"[ ! -d {quoted} ] || exit {_IS_FOLDER}; [ -f {quoted} ] || exit {_IS_MISSING}"
        result = self._run(f"{checks}; exec head -c {_LARGEST_FILE + 1} {quoted}")
        if result.exit_code == _IS_MISSING and may_be_missing:
            return None
        if result.exit_code != 0:
            known = {_IS_FOLDER: f"{path} is a folder.", _IS_MISSING: f"There is no file {path}."}
            raise _RefusedError(known.get(result.exit_code or 0, f"{result.text}{self._ending(result)}"))
        if len(result.output) > _LARGEST_FILE:
            raise _RefusedError(f"{path} is over {_LARGEST_FILE >> 20} MB. Use bash on it.")
        return result.output.decode(errors="surrogateescape")

    def _write(self, path: str, text: str, *, before: str | None) -> None:
        self._put(path, text.encode(errors="surrogateescape"))
        earlier = Change(
            path, "deleted" if before is None else "file", 0, (before or "").encode(errors="surrogateescape")
        )
        self.state = self.state._replace(before_edits=(*self.state.before_edits, earlier)[-_UNDO_STEPS:])

    def _put(self, path: str, content: bytes | None) -> None:
        quoted = shlex.quote(path)
        folder = shlex.quote(posixpath.dirname(path) or ".")
        script = f"rm -f {quoted}" if content is None else f"[ -d {folder} ] || mkdir -p {folder}; exec cat >{quoted}"
        result = self._run(script, content or b"")
        if result.exit_code != 0:
            raise _RefusedError(f"Cannot write {path}: {result.text.strip()} {self._ending(result)}")

    def _view(self, path: str, span: list[int] | None) -> str:
        quoted = shlex.quote(path)
        listing = self._run(f"[ -d {quoted} ] && find {quoted}/ -mindepth 1 -maxdepth 2 -name '.*' -prune -o -print")
        if listing.exit_code == 0:
            return "\n".join(sorted(listing.text.splitlines())) or f"{path} is empty."
        text = self._read(path) or ""
        if "\0" in text:
            raise _RefusedError(f"{path} is not a text file.")
        count = len(_lines(text))
        if span and not (len(span) == 2 and 1 <= span[0] <= count and (span[1] == -1 or span[1] >= span[0])):
            raise _RefusedError(f"view_range is a first and a last line, and {path} has {count} lines.")
        first, last = span or (1, count)
        return _numbered(text, first, count if last == -1 else last) or f"{path} is empty."

    def _replace(self, path: str, old: str, new: str) -> str:
        text = self._read(path) or ""
        if old not in text and "\r\n" in text:  # a view does not show the carriage returns
            old = old.replace("\n", "\r\n")
        if "\r\n" in text and "\r" not in new:
            new = new.replace("\n", "\r\n")
        start = text.find(old)
        if start < 0:
            raise _RefusedError(f"Nothing was changed: {path} does not hold old_str exactly.")
        line = text.count("\n", 0, start) + 1
        if (second := text.find(old, start + 1)) >= 0:
            lines = f"{line} and {text.count(chr(10), 0, second) + 1}"
            raise _RefusedError(f"Nothing was changed: old_str is in {path} more than once, as at lines {lines}.")
        return self._edit(path, text, text.replace(old, new), first=line, last=line + new.count("\n"))

    def _insert(self, path: str, after: int, new: str) -> str:
        text = self._read(path) or ""
        lines = _lines(text)
        if not 0 <= after <= len(lines):
            raise _RefusedError(f"insert_line is from 0 to {len(lines)} for {path}.")
        head = "".join(lines[:after])
        head += "\n" if head and not head.endswith("\n") else ""
        added = new.removesuffix("\n") + "\n"
        changed = head + added + "".join(lines[after:])
        return self._edit(path, text, changed, first=after + 1, last=after + added.count("\n"))

    def _edit(self, path: str, before: str, text: str, *, first: int, last: int) -> str:
        self._write(path, text, before=before)
        return f"Changed {path}. It now reads:\n{_numbered(text, max(first - _LINES_AROUND, 1), last + _LINES_AROUND)}"

    def _undo(self, path: str) -> str:
        edits = list(self.state.before_edits)
        places = [index for index, earlier in enumerate(edits) if earlier.path == path]
        if not places:
            raise _RefusedError(f"There is no edit of {path} to undo.")
        earlier = edits.pop(places[-1])
        self._put(path, earlier.content if earlier.kind == "file" else None)
        self.state = self.state._replace(before_edits=tuple(edits))
        return f"Undid the last edit of {path}."


@cache
def signatures() -> dict[str, Signature]:
    unbound = object.__new__(Tools)
    return {name: Signature(getattr(unbound, name)) for name in ("bash", "str_replace_editor", "submit")}


def _lines(text: str) -> list[str]:
    """Only a line feed ends a line, as for grep."""
    *whole, rest = text.split("\n")
    return [f"{line}\n" for line in whole] + ([rest] if rest else [])


def _numbered(text: str, first: int, last: int) -> str:
    lines = enumerate(_lines(text)[first - 1 : last], first)
    return "\n".join(f"{number:6}\t{line.rstrip(chr(13) + chr(10))}" for number, line in lines)


def _well_formed(text: str) -> str:
    """Without half of a surrogate pair, which JSON can hold and a file cannot."""
    return text.encode(errors="replace").decode()
