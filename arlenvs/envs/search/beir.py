"""BEIR's layout: `queries.jsonl` and `corpus.jsonl`, beside a folder `qrels` that judges passages for each split."""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs.datasets.columns import SplitFiles, scalar, split_files, table_names
from arlenvs.datasets.csv_rows import column_key
from arlenvs.datasets.tables import Row, read_rows
from arlenvs.errors import DataError
from arlenvs.retrieval.corpus import Corpus, named_corpus
from arlenvs.retrieval.interface import Passage

_OPENING_WORDS = 8
_JUDGMENT_COLUMNS = tuple(map(column_key, ("query-id", "corpus-id", "score")))


class Query(NamedTuple):
    id: str
    text: str
    golds: Any


def beir_files(folder: Path) -> SplitFiles | None:
    """For each split, the queries and then their judgments. None if the folder has another layout."""
    queries = [folder / name for name in table_names(folder) if name.lower().startswith("queries.")]
    if len(queries) != 1 or not (folder / "qrels").is_dir():
        return None
    return {split: (*queries, *judgments) for split, judgments in split_files(folder / "qrels").items()}


def is_judgments(file: Path) -> bool:
    """Whether the file is one of those in `qrels`."""
    return file.parent.name == "qrels"


def is_query(row: Row) -> bool:
    """Whether the row has BEIR's columns, and no others."""
    return {"_id", "text"} <= row.values.keys() <= {"_id", "text", "title", "metadata"}


def read_queries(file: Path, rows: Iterable[Row], judgments: Iterable[Path]) -> Iterator[Query]:
    """The queries that are judged, or all of them where there are no `judgments`.

    Most of these sets publish no answers. Their task is then to find a relevant passage, and to give its title.
    Where the corpus has no titles, its first words serve.
    """
    queries = [Query(scalar(row.values.get("_id")), scalar(row.values.get("text")), _answer(row)) for row in rows]
    relevant = judged_queries(judgments)
    queries = [query for query in queries if query.id in relevant] if relevant else queries
    if any(query.golds for query in queries):
        yield from queries
        return
    qrels = file.with_name("qrels")
    relevant = relevant or (judged_queries(split_files(qrels)["all"]) if qrels.is_dir() else {})
    passages = _passages(file.parent, {passage for own in relevant.values() for passage in own})
    if not passages:
        raise DataError(
            f"{file} has no answers. Search would ask for a relevant passage instead, but that takes BEIR's qrels and "
            "corpus beside it. Or add a column of answers."
        )
    # A passage with no title would give its first line for one.
    names = {each.id: each.title for each in passages if each.title and each.contents.startswith('"')}
    what = "title" if names else f"first {_OPENING_WORDS} words"
    names = names or {each.id: " ".join(each.contents.split()[:_OPENING_WORDS]) for each in passages}
    warnings.warn(
        f"{file} has no answers, so each task asks for the {what} of a relevant passage. "
        "That score is not BEIR's nDCG, nor one of question answering.",
        stacklevel=1,
    )
    ask = f"Answer with the {what} of a passage that is relevant to this."
    for query in queries:
        golds = [names[passage] for passage in relevant.get(query.id, ()) if passage in names]
        yield Query(query.id, query.text and f"{query.text}\n\n{ask}", golds)


def _answer(row: Row) -> Any:
    metadata = row.values.get("metadata")
    return metadata.get("answer") if isinstance(metadata, dict) else None


def judged_queries(judgments: Iterable[Path]) -> dict[str, list[str]]:
    """For each judged query, the passages that are relevant to it."""
    relevant: defaultdict[str, list[str]] = defaultdict(list)
    for row in (row for file in judgments for row in read_rows(file, _JUDGMENT_COLUMNS)):
        cells = {column_key(name): scalar(value) for name, value in row.values.items()}
        try:
            query, passage, score = (cells[name] for name in _JUDGMENT_COLUMNS)
            relevance = float(score)
        except (KeyError, ValueError):
            relevance = math.nan
        if not math.isfinite(relevance):
            raise DataError(f"{row.where}: a judgment has a query-id, a corpus-id and a number for score.")
        relevant[query] += [passage] * (relevance > 0)
    return dict(relevant)


def _passages(folder: Path, wanted: set[str]) -> list[Passage]:
    corpus = named_corpus(folder) if wanted else None
    return [passage for passage in Corpus(corpus, keep_empty=True) if passage.id in wanted] if corpus else []
