"""What the page can ask about a folder. Each answer takes the query of its address."""

import csv
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from arlenvs.datasets.writing import as_cell
from arlenvs.errors import DataError, OptionError
from arlenvs.serve.viewer import overview
from arlenvs.serve.viewer.episodes import describe
from arlenvs.serve.viewer.folders import MALFORMED, NotFoundError, Root, stamp
from arlenvs.serve.viewer.index import LOGS, EpisodeRow, Index, Json
from arlenvs.serve.viewer.library import Library, OpenRun, Recent, filters_in

Query = Mapping[str, str]

PAGE_ROWS = 50

_OPEN_FOLDERS = 32
_CARDS = 4096
_COMPARISONS = 4
_COLUMNS = ("env", "task_id", "sample", "outcome", "score", "reward", "turns", "stop_reason")


class Answers:
    def __init__(self, folder: str | Path) -> None:
        self._root = Root(folder)
        self._runs = Library(OpenRun, _OPEN_FOLDERS)
        self._trainings = Library(overview.Curves, _OPEN_FOLDERS)
        self._cards = Recent[Json](_CARDS)
        self._comparisons = Recent[Json](_COMPARISONS)

    def runs(self, query: Query) -> Json:
        """The runs and trainings in the folder, or in the part of it that is `under` a name."""
        under = query.get("under", ".")
        found = [entry for entry in self._root.walk() if Path(entry[0]).is_relative_to(under)]
        runs = [self._listed(name, is_run=True) for name, is_run, _ in found if is_run]
        trainings = [self._listed(name, is_run=False) for name, _, trains in found if trains]
        return {"folder": self._root.path.name, "runs": runs, "trainings": trainings}

    def run(self, query: Query) -> Json:
        with self._runs.open(self._root.run(_given(query, "run"))) as (run,):
            return run_answer(run) | {"trainings": self._root.trainings_above(query["run"])}

    def episodes(self, query: Query) -> Json:
        with self._runs.open(self._root.run(_given(query, "run"))) as (run,):
            selection = run.select(filters_in(query))
            numbers = selection.numbers()
            page = _page(numbers[::-1] if _is_newest_first(query) else numbers, query)
            rows = [run.rows[number].to_json() for number in page["rows"]]
            return page | {"rows": rows, "all": len(run.rows), "emptied_by": selection.emptied_by()}

    def csv(self, query: Query) -> bytes:
        with self._runs.open(self._root.run(_given(query, "run"))) as (run,):
            return _as_csv(run, (run.rows[number] for number in run.select(filters_in(query)).numbers()))

    def episode(self, query: Query) -> Json:
        """With its neighbours among the episodes that pass the query's filters."""
        with self._runs.open(self._root.run(_given(query, "run"))) as (run,):
            number = run.number((_given(query, "env"), _given(query, "task"), _whole(query, "sample", 0)))
            selection = run.select(filters_in(query))
            before, after, place = selection.around(number)
            total = len(selection.numbers())
            if _is_newest_first(query):
                before, after, place = after, before, None if place is None else total - 1 - place
            previous, following = (None if n is None else run.rows[n].to_json() for n in (before, after))
            around = {"previous": previous, "next": following, "place": place, "total": total}
            episode = describe(self._root, run, run.rows[number])
            trainings = self._root.trainings_above(query["run"])
            return {"episode": episode, "playing": overview.is_playing(run.path), "trainings": trainings, **around}

    def compare(self, query: Query) -> Json:
        comparison = self._comparison(query)
        tasks = _of_one_env(comparison["tasks"], query)
        return {key: value for key, value in comparison.items() if key != "tasks"} | _page(tasks, query)

    def pair(self, query: Query) -> Json:
        """One of the tasks on which two runs differ, with its neighbours."""
        tasks = _of_one_env(self._comparison(query)["tasks"], query)
        wanted = (_given(query, "env"), _given(query, "task"))
        place = next((n for n, task in enumerate(tasks) if (task["env"], task["task"]) == wanted), None)
        if place is None:
            raise NotFoundError(f"These runs do not differ on a task {wanted[1]!r}.")
        previous, following = (tasks[n] if 0 <= n < len(tasks) else None for n in (place - 1, place + 1))
        return {"task": tasks[place], "previous": previous, "next": following, "place": place, "total": len(tasks)}

    def training(self, query: Query) -> Json:
        with self._trainings.open(self._root.training(_given(query, "run"))) as (curves,):
            name = self._root.link_target(query["run"]) or query["run"]
            return curves.to_json() | {"folder": name, "trainings": self._root.trainings_above(query["run"])}

    def _comparison(self, query: Query) -> Json:
        names = _given(query, "a"), _given(query, "b")
        folders = [self._root.run(name) for name in names]

        def compute() -> Json:
            with self._runs.open(*folders) as (first, second):
                return overview.differences(first, second, names)

        return self._comparisons.get((names, *(stamp(folder, "run.json", *LOGS) for folder in folders)), compute)

    def _listed(self, name: str, is_run: bool) -> Json:
        """One unreadable folder must not hide the others."""
        try:
            return {"name": name, "link_to": self._root.link_target(name)} | (
                self._run_card(name) if is_run else self._training_card(name)
            )
        except (DataError, OSError, *MALFORMED) as error:
            return {"name": name, "problem": str(error)}

    def _run_card(self, name: str) -> Json:
        folder = self._root.run(name)

        def compute() -> Json:
            if stored := overview.stored_card(folder):
                return stored
            with self._runs.open(folder) as (run,):
                return overview.card(run.manifest, run.summary())

        key = folder, stamp(folder, "run.json", "summary.json", *LOGS)
        card = compute() if overview.is_playing(folder) else self._cards.get(key, compute)
        return card | {"progress": overview.progress(folder, card)}

    def _training_card(self, name: str) -> Json:
        folder = self._root.training(name)

        def compute() -> Json:
            with self._trainings.open(folder) as (curves,):
                return curves.card

        return self._cards.get((folder, stamp(folder, "metrics.jsonl")), compute)


def run_answer(run: Index) -> Json:
    summary = run.summary()
    return {
        "summary": summary,
        "progress": overview.progress(run.path, summary),
        "manifest": run.manifest.model_dump(),
        "choices": overview.choices(run),
    }


def _page(items: Sequence[Any], query: Query) -> Json:
    pages = max(math.ceil(len(items) / PAGE_ROWS), 1)
    page = min(max(_whole(query, "page", 1), 1), pages)
    return {"rows": items[(page - 1) * PAGE_ROWS : page * PAGE_ROWS], "page": page, "pages": pages, "total": len(items)}


def _of_one_env(tasks: list[Json], query: Query) -> list[Json]:
    return [task for task in tasks if task["env"] == query["only"]] if query.get("only") else tasks


def _is_newest_first(query: Query) -> bool:
    return query.get("order") == "newest"


def _given(query: Query, name: str) -> str:
    if name not in query:
        raise OptionError(f"The address lacks {name}=.")
    return query[name]


def _whole(query: Query, name: str, default: int) -> int:
    try:
        return int(query.get(name) or default)
    except ValueError:
        raise OptionError(f"{name} is a whole number, not {query[name]!r}.") from None


def _as_csv(index: Index, rows: Iterable[EpisodeRow]) -> bytes:
    tags = sorted({tag for tags in index.tag_sets for tag, _ in tags})
    text = io.StringIO()
    writer = csv.writer(text)
    rewards = (f"reward:{name}" for name in index.manifest.rewards)
    writer.writerow(map(as_cell, (*_COLUMNS, "instruction", *(f"tag:{tag}" for tag in tags), *rewards, "cause")))
    for row in rows:
        totals = (None if values is None else sum(values) for values in index.parts(row).values())
        cells = (*row[: len(_COLUMNS)], row.whole_instruction(), *map(dict(row.tags).get, tags), *totals, row.cause)
        writer.writerow(as_cell(round(cell, 9) if isinstance(cell, float) else cell) for cell in cells)
    # The mark at the start tells a spreadsheet that this is UTF-8.
    return text.getvalue().encode("utf-8-sig")
