"""What each kind of task tells the environment: its words, its first files, and how an attempt is graded."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from arlenvs.errors import BackendError, DataError
from arlenvs.workspaces.backends import Backend, Shell
from arlenvs.workspaces.changes import Changes
from arlenvs.workspaces.interface import Image

# Raised whenever a correction changes which attempts are right.
GRADER_VERSION = 1
# For a task that brings its own files, where workspaces are containers.
PLAIN_IMAGE = "python:3.11"


@dataclass(frozen=True)
class Setup:
    """The user's choices that every task of an environment shares."""

    backend: Backend
    repos: Path | None = None
    image: str | None = None  # in place of each task's own
    test_seconds: float | None = None  # in place of each benchmark's own


class Row(NamedTuple):
    """A task as it is published, with its column names in lower case."""

    values: Mapping[str, Any]
    where: str  # how messages name it
    folder: Path  # of its file

    def text(self, column: str) -> str:
        """A cell as text, which is empty if the row lacks it."""
        value = self.values.get(column)
        return "" if value is None else str(value)

    def data(self, column: str, kind: type) -> Any:
        """A list or a dict, which published files hold either as it is or as JSON in a string."""
        value = self.values.get(column)
        try:
            value = json.loads(value) if isinstance(value, str) and value.strip() else value or kind()
        except ValueError:
            value = None
        if not isinstance(value, kind):
            wanted = "an array" if kind is list else "an object"
            raise DataError(f"{self.where}: {column} must be {wanted} in JSON, not {self.values[column]!r:.60}.")
        return value


class Attempt(NamedTuple):
    """What an episode has come to when it submits."""

    changes: Changes
    shell: Callable[[], Shell]  # gives its own workspace


class Verdict(NamedTuple):
    score: float
    submitted: str


class NotAdmittedError(BackendError):
    """The task does not work here as published, so no score on it could be trusted."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # the same words for every task with that flaw, for reports to count


class Problem(ABC):
    """One task. Making it reads nothing and starts nothing."""

    # The columns by which a row is known to be of this kind. The first is its id.
    columns: ClassVar[Sequence[str]]
    # Whether a copy of a workspace is made by repeating the calls, since more than files make up its state.
    replays: ClassVar[bool] = False
    has_gold: ClassVar[bool] = True

    def __init__(self, row: Row, setup: Setup) -> None:
        self.row = row
        self.setup = setup
        self.backend = setup.backend
        self.refusal: NotAdmittedError | None = None

    @classmethod
    def id_of(cls, row: Row) -> str:
        return row.text(cls.columns[0]).strip()

    @classmethod
    def tags_of(cls, row: Row) -> dict[str, str]:
        """Raises `DataError` if the row is unsound, so that this is said before play."""
        return {}

    @classmethod
    def split_of(cls, row: Row) -> str | None:
        """Where a set is one file, and its authors have split it by id."""
        return None

    @property
    def id(self) -> str:
        return self.id_of(self.row)

    @property
    @abstractmethod
    def instruction(self) -> str: ...

    @property
    @abstractmethod
    def image(self) -> Image:
        """What the model's workspace starts from."""

    @property
    def first_changes(self) -> Changes:
        """Files of its own, where many tasks share an image."""
        return ()

    @abstractmethod
    def admit(self) -> None:
        """Build what it needs, and see that its gold scores 1 and doing nothing 0.

        Raises:
            NotAdmittedError: They do not.
            BackendError: It cannot be built.
        """

    @abstractmethod
    def grade(self, attempt: Attempt) -> Verdict: ...

    @abstractmethod
    def gold_script(self, changes: Changes) -> str | None:
        """A shell command that solves it in a workspace with these changes, if its solution is published."""


def here_document(command: str, text: str) -> str:
    """A shell command with `text` as its input."""
    end = "EOF"
    while end in text:
        end += "_"
    return f"{command} <<'{end}'\n{text.removesuffix(chr(10))}\n{end}"
