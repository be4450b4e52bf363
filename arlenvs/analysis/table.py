"""The table of a paper: a row for each run, and a column for each environment or tag value."""

import re
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from arlenvs._support.settings import changes
from arlenvs.errors import OptionError, unknown

Json = Mapping[str, Any]
Price = tuple[float, float]  # of a million prompt tokens, and of a million reply tokens

METRICS = ("success", "score")

# As papers name and order them.
_ALFWORLD = {
    "pick_and_place_simple": "Pick",
    "look_at_obj_in_light": "Look",
    "pick_clean_then_place_in_recep": "Clean",
    "pick_heat_then_place_in_recep": "Heat",
    "pick_cool_then_place_in_recep": "Cool",
    "pick_two_obj_and_place": "Pick2",
}
# What must be equal for two scores to compare, by the names of `EnvRecord.identity`.
_TASKS = {"data fingerprint": "data", "split": "split", "where": "tasks", "task file": "tasks"}
_OWN_TO_A_RUN = ("policy ", "chat ")  # these are what a table is there to compare


class Entry(NamedTuple):
    """A run, as a table needs it."""

    name: str
    summary: Json
    identities: Mapping[str, Json]  # of each environment
    is_branched: bool = False


class Cell(NamedTuple):
    mean: float
    low: float
    high: float
    marks: str  # the letters of its notes


class Row(NamedTuple):
    name: str
    policy: str
    cells: list[Cell | None]
    tokens: int | None
    cost: float | None


class Table(NamedTuple):
    metric: str
    headings: list[str]
    rows: list[Row]
    notes: dict[str, str]  # by their letters

    @property
    def caption(self) -> str:
        """What the cells hold."""
        return f"{self.metric.capitalize()} in percent, with 95% intervals."


class _Column(NamedTuple):
    heading: str
    env_id: str
    tag: str | None = None
    value: str = ""


def make_table(
    entries: Sequence[Entry], *, metric: str = "success", by: str | None = None, prices: Mapping[str, Price] = {}
) -> Table:
    """`by` is a tag whose values become columns. `prices` are by policy, where the empty name stands for any."""
    if metric not in METRICS:
        raise OptionError(unknown("metric", metric, METRICS))
    policies = [entry.summary["policy"] for entry in entries]
    for name in prices.keys() - {"", *policies}:
        raise OptionError(f"--price: {unknown('model', name, dict.fromkeys(policies))}")
    columns, letters = list(_columns(entries, by)), dict[str, str]()

    def cell(entry: Entry, column: _Column) -> Cell | None:
        env = entry.summary["environments"].get(column.env_id)
        found = env["tags"].get(column.tag, {}).get(column.value) if env and column.tag else env
        if not (found and found[metric]):
            return None
        notes = _notes(entry, column.env_id, entries)
        marks = (letters.setdefault(note, _letter(len(letters))) for note in notes)
        return Cell(**found[metric], marks=",".join(marks))

    rows = [
        Row(entry.name, policy, [cell(entry, column) for column in columns], *_spent(entry.summary, prices))
        for entry, policy in zip(entries, policies, strict=True)
    ]
    return Table(metric, [column.heading for column in columns], rows, {mark: note for note, mark in letters.items()})


def short_name(env_id: str) -> str:
    """As a paper would write it. Any version but the first stays."""
    return re.sub(r"^arlenvs/|-v0$", "", env_id)


def tag_values(env_id: str, tag: str, values: Sequence[str]) -> dict[str, str]:
    """Each value with its name in a table, in the table's order."""
    usual = _ALFWORLD if env_id.startswith("arlenvs/ALFWorld-") and tag == "task_type" else {}
    known = {value: name for value, name in usual.items() if value in values}
    return known | {value: value for value in sorted(values, key=_naturally) if value not in known}


def _naturally(text: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"([0-9]{1,18})", text))]


def _columns(entries: Sequence[Entry], by: str | None) -> Iterator[_Column]:
    tags: dict[str, dict[str, set[str]]] = {}
    for env_id, env in (item for entry in entries for item in entry.summary["environments"].items()):
        tags.setdefault(env_id, {})
        for tag, values in env["tags"].items():
            tags[env_id].setdefault(tag, set()).update(values)
    known = sorted({tag for own in tags.values() for tag in own})
    if by is not None and by not in known:
        raise OptionError(unknown("tag", by, known) if known else f"Unknown tag {by!r}: these tasks have no tags.")
    for env_id, own in tags.items():
        tag, name = by or (_usual_tag(env_id, own) if len(tags) == 1 else None), short_name(env_id)
        if tag is None or tag not in own:
            yield _Column(name, env_id)
            continue
        prefix = f"{name} " if len(tags) > 1 else ""
        for value, heading in tag_values(env_id, tag, list(own[tag])).items():
            yield _Column(prefix + heading, env_id, tag, value)
        yield _Column(f"{prefix}All", env_id)


def _usual_tag(env_id: str, tags: Mapping[str, set[str]]) -> str | None:
    """By what papers break down a table of this environment alone."""
    tag = "task_type" if env_id.startswith("arlenvs/ALFWorld-") else "data_source"
    return tag if len(tags.get(tag, ())) > 1 else None


def _notes(entry: Entry, env_id: str, entries: Sequence[Entry]) -> Iterator[str]:
    """Why this score may not compare with that of the first run which played the environment."""
    first = next(other for other in entries if env_id in other.identities)
    env, base = entry.summary["environments"][env_id], first.summary["environments"][env_id]
    if env["stand_in"]:
        yield "Built-in data, not the benchmark."
    if env["finished"] < env["planned"]:
        yield "The run is incomplete."
    if env["solved_tasks"] is not None:
        yield "Each task was tried until it was won, so this is not the policy's rate."
    if entry.is_branched:
        yield "These episodes go on from the states of another run."
    ours, theirs = entry.identities[env_id], first.identities[env_id]
    words = [_TASKS.get(key, key) for key in changes(ours, theirs) if not key.startswith(_OWN_TO_A_RUN)]
    words += ["protocol"] * (entry.summary["protocol"] != first.summary["protocol"])
    words += ["grader"] * bool(base["graders"] and env["graders"].keys() != base["graders"].keys())
    words += ["task count"] * (env["tasks"] != base["tasks"])
    if words:
        yield f"It does not compare with {first.name}: they differ in {', '.join(dict.fromkeys(words))}."


def _letter(number: int) -> str:
    rounds, place = divmod(number, len(string.ascii_lowercase))
    return string.ascii_lowercase[place] * (rounds + 1)


def _spent(summary: Json, prices: Mapping[str, Price]) -> tuple[int | None, float | None]:
    """The tokens of the finished episodes, and their cost. Where some were not counted, neither is known."""
    counts = [env["tokens"] for env in summary["environments"].values() if env["finished"]]
    if not (counts and all(counts)):
        return None, None
    read, written = (sum(count[kind] for count in counts) for kind in ("prompt", "completion"))
    price = prices.get(summary["policy"], prices.get(""))
    return read + written, None if price is None else (read * price[0] + written * price[1]) / 1e6
