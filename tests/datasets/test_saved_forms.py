"""Files as people save them give what the clean file gives, or a message."""

import gymnasium as gym
import pytest

import arlenvs
from arlenvs.retrieval import open_retriever

from support import ROOT, sokoban


def tasks(name, data, **options):
    return [task.data for task in gym.make(f"arlenvs/{name}-v0", data=data, **options).tasks]


def listed(file):
    run = arlenvs.evaluate("sokoban", "expert", data="builtin", task_file=file)
    return sorted(episode.task_id for episode in run.episodes())


READERS = {
    "problems": (lambda file: tasks("Math", file), "Problem,Answer\nP,1\nQ,2\n"),
    "named columns": (lambda file: tasks("Math", file, problem_column="Die Frage"), "Die Frage,Answer\nP,1\nQ,2\n"),
    "questions": (lambda file: tasks("Search", file, retriever=ROOT / "data/search"), "Question,Answer\nP,1\nQ,2\n"),
    "corpus": (lambda file: open_retriever(file).search("otter"), "Text\nA ferry.\nAn otter.\n"),
    "task ids": (listed, "Task-ID\nbuiltin/test/1\nbuiltin/test/0\n"),
}


@pytest.mark.parametrize("title", ["Our list\n\n", "Our list, March\n", "Details,Values\nas of,May\n"])
@pytest.mark.parametrize("reader", READERS)
def test_a_title_that_is_as_wide_as_the_table_is_skipped(tmp_path, reader, title):
    read, table = READERS[reader]
    (tmp_path / "clean.csv").write_text(table)
    (tmp_path / "titled.csv").write_text(title + table)
    assert read(tmp_path / "titled.csv") == read(tmp_path / "clean.csv") != []


def test_a_word_in_a_title_or_in_the_data_makes_no_header(tmp_path):
    (tmp_path / "p.csv").write_text("Problem\nProblem,Answer,Level (1-5)\nP,1,2\nQ,2,2\n")
    assert tasks("Math", tmp_path / "p.csv") == [("P", "1"), ("Q", "2")]
    (tmp_path / "c.csv").write_text("id,part,paragraph\na,body,A ferry.\nb,body,An otter.\n")
    with pytest.raises(arlenvs.DataError, match="It has: id, part, paragraph"):
        open_retriever(tmp_path / "c.csv")


@pytest.mark.parametrize("gold", ["1,5", "-3,25", "1.234,5", "1\xa0234,5", "1,5E+03"])
def test_a_comma_that_may_be_a_decimal_mark_is_named(tmp_path, gold):
    (tmp_path / "p.csv").write_text(f"problem;answer\nP;1, 5\nQ;{gold}\n", encoding="utf-8")
    with pytest.raises(arlenvs.DataError, match=r"p\.csv, line 3: .*decimal mark"):
        tasks("Math", tmp_path / "p.csv")
    (tmp_path / "p.tsv").write_text(f"problem\tanswer\nQ\t{gold}\n", encoding="utf-8")
    assert tasks("Math", tmp_path / "p.tsv") == [("Q", gold)]


def test_a_split_in_another_case_still_checks_its_fingerprint(tmp_path):
    (tmp_path / "t.csv").write_text("task_id,split,fingerprint\nbuiltin/test/0,Test,other\nbuiltin/test/1,TEST,other\n")
    with pytest.raises(arlenvs.DataError, match="other data"):
        listed(tmp_path / "t.csv")


def test_a_protocol_that_was_pasted_from_a_web_page(tmp_path):
    (tmp_path / "p.yaml").write_text("chat:\n  history: 3\n".replace(" ", "\xa0"), encoding="utf-8")
    assert arlenvs.Chat(sokoban(), protocol=tmp_path / "p.yaml").history == 3
