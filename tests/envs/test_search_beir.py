import gymnasium as gym
import pytest

import arlenvs

from support import write_jsonl

PASSAGES = [
    {"_id": "d1", "title": "Tarnby Quay", "text": "A ferry carries slate.", "metadata": {}},
    {"_id": "d2", "title": "Skerrow Point", "text": "Ida keeps the lighthouse.", "metadata": {"url": "x"}},
    {"_id": "d3", "title": "", "text": "An otter.\nIt swims.", "metadata": {}},
]


def beir(folder, metadata=({}, {}, {}), passages=PASSAGES, **columns):
    (folder / "qrels").mkdir()
    write_jsonl(folder / "corpus.jsonl", passages)
    texts = ["What does the ferry carry?", "Who keeps the lighthouse?", "What swims?"]
    rows = [{"_id": f"q{n}", "text": texts[n], "metadata": metadata[n], **columns} for n in range(3)]
    write_jsonl(folder / "queries.jsonl", rows)
    (folder / "qrels/train.tsv").write_text("query-id\tcorpus-id\tscore\nq0\td1\t1\nq0\td2\t0\n")
    (folder / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq1\td2\t2\nq2\td3\t1\n")
    return folder


def make(data, **options):
    return gym.make("arlenvs/Search-v0", data=data, **options).unwrapped


def test_answers_in_the_metadata_are_the_golds_and_qrels_give_the_splits(tmp_path):
    data = beir(tmp_path, [{"answer": answer, "supporting_facts": []} for answer in ("slate", "Ida", "otter")])
    assert [len(make(data, split=split).tasks) for split in ("train", "test", "all")] == [1, 2, 3]
    env = make(data, split="test")
    assert env.reset(options={"task": 0})[0] == "Who keeps the lighthouse?"
    assert "Ida keeps the lighthouse." in env.step("search[lighthouse]")[0]
    assert env.step("answer[ida]")[1] == 1
    assert len(make(data / "queries.jsonl", retriever=data).tasks) == 3


def test_without_answers_the_task_is_to_name_a_relevant_passage(tmp_path):
    with pytest.warns(UserWarning, match="not BEIR's nDCG"):
        assert make(beir(tmp_path), split="test").skipped() == {"empty gold": 1}
    train = make(tmp_path, split="train")
    for answer, reward in [("Tarnby Quay", 1), ("Skerrow Point", 0)]:
        assert train.reset(options={"task": 0})[0].endswith("the title of a passage that is relevant to this.")
        assert train.step(f"answer[{answer}]")[1] == reward


def test_a_column_of_answers_that_was_added_counts(tmp_path):
    env = make(beir(tmp_path, answer="yes"), split="train")
    env.reset(options={"task": 0})
    assert (len(env.tasks), env.step("answer[yes]")[1]) == (1, 1)


def test_without_titles_its_first_words_name_a_passage(tmp_path):
    data = beir(tmp_path, passages=[row | {"title": ""} for row in PASSAGES])
    with pytest.warns(UserWarning, match="the first 8 words"):
        env = make(data / "queries.jsonl", retriever=data)
    env.reset(options={"task": 2})
    assert env.step("answer[An otter. It swims.]")[1] == 1


def test_queries_that_cannot_be_scored_say_why(tmp_path):
    (beir(data := tmp_path) / "corpus.jsonl").unlink()
    with pytest.raises(arlenvs.DataError, match=r"no answers.*qrels and corpus beside it"):
        len(make(data).tasks)


@pytest.mark.parametrize("score", ["high", "", "NaN", "inf"])
def test_a_judgment_without_a_number_is_refused(tmp_path, score):
    beir(data := tmp_path)
    (data / "qrels/test.tsv").write_text(f"query-id\tcorpus-id\tscore\nq1\td2\t{score}\n")
    with pytest.raises(arlenvs.DataError, match=r"test\.tsv, line 2: a judgment"):
        len(make(data, split="test").tasks)
