"""BFCL's tasks, whether published or built in, and their splits."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from arlenvs._support.hashing import stable_hash
from arlenvs.core.calls import ToolSpec
from arlenvs.core.types import Message

Doc = dict[str, Any]  # a function as BFCL describes it
# A call that is right: the function's name, and the accepted values of each argument.
Answer = dict[str, dict[str, list[Any]]]

SPLITS = ("train", "validation", "test")

_SPLIT_OF_TENTH = ("test", "test", "validation", *["train"] * 7)
_JSON_TYPES = {"float": "number", "dict": "object", "tuple": "array", "bool": "boolean", "list": "array"}
_SAME_IN_JSON = ("string", "integer", "number", "boolean", "array", "object")


class Entry(NamedTuple):
    """One task, in the form of the published files."""

    id: str
    turns: list[list[Message]]  # what the user says in each
    functions: list[Doc]  # a multi-turn task has those of its back ends
    gold: list[Any]  # an `Answer` for each call or, in a multi-turn task, each turn's calls as Python
    backends: Sequence[str] = ()  # the names of their classes
    config: Mapping[str, Any] = {}  # how each of them starts
    held_back: Mapping[int, list[str]] = {}  # the functions that are first offered in a later turn

    @property
    def category(self) -> str:
        return self.id.rpartition("_")[0]

    @property
    def is_multi_turn(self) -> bool:
        return bool(self.backends)

    @property
    def needed(self) -> list[str]:
        """The function of each call that a single-turn task asks for."""
        return [] if self.is_multi_turn else [name for answer in self.gold for name in answer]

    @property
    def subjects(self) -> list[str]:
        """What it may share with other tasks. Categories reuse one another's stories, functions and questions."""
        if self.is_multi_turn:
            return [f"multi_turn_{self.id.rpartition('_')[2]}"]
        if self.needed:
            return [*self.needed, f"~{self.turns[0][-1]['content']}"]  # a function's name sorts before it
        return [next((doc["name"] for doc in self.functions), self.id)]


class Wording(NamedTuple):
    """The benchmark's own sentences."""

    system_prompt: str  # of the prompted form; `{functions}` marks where they are listed
    more_functions: str  # what the user says when the functions that were held back arrive


@dataclass(frozen=True, eq=False)
class Benchmark:
    """All the tasks of one edition.

    Attributes:
        entries: In the order of their categories.
        backends: The class of each back end, by its name. It has `_load_scenario`, unless it has no state.
        wording: Its own sentences.
        fingerprint: A name for its content.
    """

    entries: Sequence[Entry]
    backends: Mapping[str, type]
    wording: Wording
    fingerprint: str

    @cached_property
    def categories(self) -> list[str]:
        return list(dict.fromkeys(entry.category for entry in self.entries))

    @cached_property
    def scenarios(self) -> dict[str, str]:
        """By each task's id, a name for all the tasks that a chain of shared subjects links it to."""
        leaders: dict[str, str] = {}

        def leader(subject: str) -> str:
            while subject in leaders:
                subject = leaders[subject]
            return subject

        for entry in self.entries:
            first, *others = sorted(set(map(leader, entry.subjects)))
            leaders |= dict.fromkeys(others, first)
        return {entry.id: leader(entry.subjects[0]) for entry in self.entries}


def split_of(name: str) -> str:
    """A fifth of all names are for `test`, and a tenth for `validation`."""
    return _SPLIT_OF_TENTH[stable_hash("bfcl", name) % len(_SPLIT_OF_TENTH)]


def as_tool(doc: Doc) -> ToolSpec:
    """A function with the JSON schema that the original sends to an OpenAI-compatible server."""
    parameters = doc["parameters"] | {"type": "object", "properties": _json_properties(doc["parameters"]["properties"])}
    return doc | {"parameters": parameters}


def words_of(name: str) -> str:
    """`geo.getCityName` as `geo get City Name`."""
    return " ".join(re.split(r"[._]|(?<=[a-z])(?=[A-Z])", name))


def _json_properties(properties: Mapping[str, Doc]) -> dict[str, Doc]:
    converted = {}
    for name, given in properties.items():
        schema = _with_json_type(given)
        if given.get("type") == "float":
            schema["format"] = "float"
            schema["description"] = f"{schema.get('description', '')} This is a float type value."
        if schema["type"] in ("array", "object") and "properties" in schema:
            schema["properties"] = _json_properties(schema["properties"])
        elif schema["type"] in ("array", "object") and "items" in schema:
            schema["items"] = _json_items(schema["items"])
        converted[name] = schema
    return converted


def _json_items(given: Doc) -> Doc:
    items = _with_json_type(given)
    if items["type"] == "array" and "items" in items:
        items["items"] = _with_json_type(items["items"])
    elif items["type"] == "object" and "properties" in items:
        items["properties"] = _json_properties(items["properties"])
    return items


def _with_json_type(schema: Doc) -> Doc:
    kind = schema.get("type", "string")
    return schema | {"type": kind if kind in _SAME_IN_JSON else _JSON_TYPES.get(kind, "string")}
