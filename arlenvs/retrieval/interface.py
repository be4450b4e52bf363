"""What every retriever offers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arlenvs.errors import OptionError

MAX_TOP_K = 100
MAX_QUERY_CHARS = 2000
# The names under which a run records what it learns of its retriever.
APPROXIMATE = "approximate retrieval"
SERVED_INDEX = "served index"
FACTS_HEADER = "x-arlenvs-retriever"  # our server sends them with each answer, as JSON


class Passage(NamedTuple):
    """One result of a search."""

    id: str
    contents: str  # the title in quotes, a newline and the text; or the text alone
    score: float = 0.0

    @classmethod
    def titled(cls, passage_id: str, title: str, text: str) -> "Passage":
        """A passage whose `contents` joins this `title` and `text` as wiki-18 does."""
        return cls(passage_id, f'"{" ".join(title.split())}"\n{text}' if title.strip() else text)

    @classmethod
    def read(cls, document: Any, score: Any = 0.0) -> "Passage":
        """Make a passage of what a retriever returned.

        Args:
            document: A passage, a string, or a mapping with `contents` or with `title` and `text`.
            score: How well it matched. A passage keeps its own.

        Raises:
            TypeError: The contents are not text.
        """
        if isinstance(document, Passage):
            return document
        fields: Mapping[str, Any] = {"contents": document} if isinstance(document, str) else document
        passage_id = "" if fields.get("id") is None else str(fields["id"])
        contents = fields.get("contents")
        if contents is None:
            contents = cls.titled("", (fields.get("title") or "").strip('"'), fields["text"]).contents
        if not isinstance(contents, str):
            raise TypeError(f"a passage is text, not {contents!r:.40}")
        return cls(passage_id, contents, float(score or 0))

    @property
    def title(self) -> str:
        """The first line of `contents` without its quotes, or nothing if there is only one line."""
        return self._parts()[0]

    @property
    def text(self) -> str:
        """`contents` without the title."""
        return self._parts()[1]

    def _parts(self) -> tuple[str, str]:
        first, newline, rest = self.contents.partition("\n")
        if not newline:
            return "", first
        return first[1:-1] if len(first) > 1 and first[0] == first[-1] == '"' else first, rest


class Retriever(ABC):
    """Finds passages. It blocks, and is safe from any thread."""

    @property
    def identity(self) -> str:
        """A name for all that decides its results. A run resumes only if it is the same."""
        return f"{type(self).__module__}:{type(self).__qualname__}"

    def search(self, query: str, top_k: int = 3) -> list[Passage]:
        """The best `top_k` passages for `query`, best first. Its errors are those of `search_many`."""
        return self.search_many([query], top_k)[0]

    def search_many(self, queries: Sequence[str], top_k: int = 3) -> list[list[Passage]]:
        """Search for several queries at once, which is faster with vectors or a server.

        Args:
            queries: Each has at most 2,000 characters.
            top_k: How many passages to give for each, from 1 to 100.

        Returns:
            A list of passages for each query, best first.

        Raises:
            OptionError: A query is too long, or `top_k` is out of range.
            BackendError: A server failed.
        """
        check_request(queries, top_k)
        return self._search(queries, top_k) if queries else []

    def _facts(self) -> dict[str, Any]:
        """What a run records beside `identity`. It may have to ask a server."""
        return {}

    @abstractmethod
    def _search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]: ...


def check_request(queries: Sequence[str], top_k: int) -> None:
    if isinstance(queries, str):
        raise OptionError("Give a list of queries, not one string.")
    if not 1 <= top_k <= MAX_TOP_K:
        raise OptionError(f"The number of passages is from 1 to {MAX_TOP_K}, not {top_k}.")
    if any(len(query) > MAX_QUERY_CHARS for query in queries):
        raise OptionError(f"A query may have {MAX_QUERY_CHARS} characters.")
