"""Choosing among all of the benchmark's functions at once: the model must find one before it can call it."""

import json
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from arlenvs._support.threads import shared
from arlenvs.core.calls import Call, call, calls_command, calls_in, results_observation
from arlenvs.datasets.built import cached_build
from arlenvs.envs.bfcl import matching
from arlenvs.envs.bfcl.attempts import NOTED, SingleTurn, text_of
from arlenvs.envs.bfcl.benchmark import Benchmark, Doc, Entry, split_of, words_of
from arlenvs.retrieval import Retriever, open_retriever
from arlenvs.retrieval.interface import MAX_QUERY_CHARS
from arlenvs.tools.env import no_such_tool

SEARCH = "search_tools"

_INDEX_VERSION = 1
_FOUND = 5  # by one search
_HITS = 50  # many definitions share a name
_MOST_SEARCHES = 8  # in one reply
_SEARCH_DOC: Doc = {
    "name": SEARCH,
    "description": f"Search the library of tools. It gives the best {_FOUND}, which you can then call.",
    "parameters": {
        "type": "dict",
        "properties": {"query": {"type": "string", "description": "What the tool should do, or its name."}},
        "required": ["query"],
    },
}
_RULES = (
    f"The tools for this request are in a large library. Find them with {SEARCH}, as often as you need. "
    "Then make all the calls that the request needs in one reply, which ends the task."
)


class Library:
    """The functions of all single-turn tasks, and the tasks that call some, in splits by the functions that they need.

    Attributes:
        splits: The split of each such task, by its id. A `test` task needs a function that no training task does,
            and a `validation` task asks a new question of functions that training tasks need.
        seen: The functions that training tasks need.
    """

    def __init__(self, benchmark: Benchmark) -> None:
        self._fingerprint = benchmark.fingerprint
        docs = {
            json.dumps(doc): doc for entry in benchmark.entries if not entry.is_multi_turn for doc in entry.functions
        }
        self._docs = list(docs.values())
        self._first_of = {doc["name"]: doc for doc in reversed(self._docs)}
        entries = [entry for entry in benchmark.entries if entry.needed]
        self.splits = {entry.id: _usual_split(entry) for entry in entries}
        trained = {name for entry in entries if self.splits[entry.id] == "train" for name in entry.needed}
        for entry in entries:
            if self.splits[entry.id] == "validation" and not trained.issuperset(entry.needed):
                self.splits[entry.id] = "train"
        self.seen = {name for entry in entries if self.splits[entry.id] == "train" for name in entry.needed}

    def search(self, query: str) -> list[Doc]:
        """The best functions by BM25, each name once. One that is asked for by its name comes first."""
        hits = self._index.search(words_of(query)[:MAX_QUERY_CHARS], _HITS)
        named = [self._first_of[query]] if query in self._first_of else []
        found: dict[str, Doc] = {}
        for doc in (*named, *(self._docs[int(hit.id)] for hit in hits)):
            found.setdefault(doc["name"], doc)
        return list(found.values())[:_FOUND]

    @cached_property
    def _index(self) -> Retriever:
        def write(folder: Path) -> dict[str, Any]:
            rows = ({"id": number, "contents": _searched_text(doc)} for number, doc in enumerate(self._docs))
            (folder / "corpus.jsonl").write_text("\n".join(map(json.dumps, rows)))
            return {}

        return open_retriever(
            cached_build("bfcl-library", _INDEX_VERSION, self._fingerprint, write)[0] / "corpus.jsonl"
        )


@shared(keep=2)
def library_of(benchmark: Benchmark) -> Library:
    """One for each benchmark."""
    return Library(benchmark)


def _usual_split(entry: Entry) -> str:
    if any(split_of(name) == "test" for name in entry.needed):
        return "test"
    return "validation" if split_of(text_of(entry.turns[0])) == "validation" else "train"


def _searched_text(doc: Doc) -> str:
    return " ".join([words_of(doc["name"]), doc["description"], *map(words_of, doc["parameters"]["properties"])])


class FromPool(SingleTurn):
    """Searches go on until a reply calls a function that was found. That reply is matched as in the benchmark."""

    def __init__(self, entry: Entry, library: Library) -> None:
        super().__init__(entry, [_SEARCH_DOC])
        self._library = library
        self._searches: tuple[str, ...] = ()
        self._judged: list[Call] = []
        first, *others = self.said
        has_own = first["role"] == "system"
        rules = {"role": "system", "content": f"{_RULES}\n\n{first['content']}" if has_own else _RULES}
        self.said = [rules, *(others if has_own else self.said)]

    def plan(self) -> list[str] | None:
        right = super().plan()
        missing = [name for name in dict.fromkeys(self.entry.needed) if name not in self._names]
        search = [calls_command([call(SEARCH, query=name) for name in missing])] if missing else []
        return right and [*search, *right]

    def own_search(self) -> str | None:
        """A search with the words of the request, unless that has been made or the needed functions are here."""
        query = self.entry.turns[0][-1]["content"]
        is_useless = query in self._searches or set(self._names).issuperset(self.entry.needed)
        return None if is_useless else calls_command([call(SEARCH, query=query)])

    def metrics(self) -> dict[str, float]:
        """The shares of the needed functions that were found and chosen, and of the chosen ones called rightly."""
        unused = Counter(each["name"] for each in self._judged)
        outcomes: dict[str, list[bool]] = {}
        for name, is_right in zip(self.entry.needed, matching.matched(self.entry, self._judged), strict=True):
            kind = "seen" if name in self._library.seen else "unseen"
            is_chosen = unused[name] > 0
            unused[name] -= 1
            outcomes.setdefault(f"found_{kind}", []).append(name in self._names)
            outcomes.setdefault(f"choice_{kind}", []).append(is_chosen)
            outcomes.setdefault(f"call_{kind}", []).extend([is_right] if is_chosen or is_right else [])
        shares = {name: sum(values) / len(values) for name, values in outcomes.items() if values}
        return super().metrics() | {"searches": len(self._searches)} | shares

    def _read(self, command: str) -> list[Call]:
        """A search whose arguments cannot be read is told so, and is no answer."""
        searches = [each for each in calls_in(command) if each["name"] == SEARCH]
        return super()._read(command) or [call(SEARCH) for _ in searches]

    def _answer(self, calls: list[Call]) -> str:
        known = self._names  # a search of this very reply has shown the model nothing yet
        chosen = [each for each in calls if each["name"] != SEARCH]
        if not calls or (chosen and self.is_valid):
            self._judged = chosen
            self._judge(chosen)
            return results_observation([NOTED] * len(calls)) if calls else ""
        results = []
        for place, each in enumerate(calls):
            if each["name"] not in known:
                results.append(self._failure(no_such_tool(each["name"], known)))
            elif each["name"] != SEARCH:
                results.append("Not run, since this reply also calls a tool that you do not have.")
            elif place >= _MOST_SEARCHES:
                results.append(self._failure(f"Error: A reply may search {_MOST_SEARCHES} times."))
            else:
                results.append(self._search(each["arguments"].get("query")))
        return results_observation(results)

    def _search(self, query: Any) -> str:
        if not (isinstance(query, str) and query.strip()):
            return self._failure(f"Error: {SEARCH} takes a query, which is a string.")
        # Tasks define one name in different ways, and the answer holds for this task's way.
        own = {doc["name"]: doc for doc in self.entry.functions}
        hits = self._library.search(query.encode(errors="replace").decode().strip())
        found: Sequence[Doc] = [own.get(doc["name"], doc) for doc in hits]
        new = [doc for doc in found if doc["name"] not in self._names]
        self._searches = (*self._searches, query)
        self.functions = [*self.functions, *new]
        self.new_functions = [*self.new_functions, *new]
        names = ", ".join(doc["name"] for doc in found)
        return f"You can now call: {names}." if found else "No tool matches that query."

    def _failure(self, text: str) -> str:
        self._failed_calls += 1
        self.is_valid = False
        return text
