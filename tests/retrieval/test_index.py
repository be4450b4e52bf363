import gzip
import io
import json
import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest
from benchmarks.search_quality import ENCODER, recall
from hypothesis import given, strategies as st

import arlenvs
from arlenvs.retrieval import build_index, open_retriever

from support import ARLENVS, ROOT, cli, read_jsonl, wait_until, write_jsonl

CORPUS = ROOT / "data/search/corpus.jsonl"
ROWS = read_jsonl(CORPUS)


def made_up(count, words=40):
    numbers = np.random.default_rng(0).zipf(1.3, (count, words)).tolist()
    return [{"contents": " ".join(f"w{number}" for number in row)} for row in numbers]


def killed_once(condition, *arguments):
    with subprocess.Popen([*ARLENVS, "index", *map(str, arguments)]) as build:
        try:
            wait_until(lambda: build.poll() is not None or condition(), 300)
        finally:
            build.kill()


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.glob("[!.]*")}


@pytest.mark.parametrize(("name", "least"), [("nq", 0.89), ("hotpotqa", 0.68)])
@pytest.mark.slow
def test_bm25_recall(reference, name, least):
    assert recall(open_retriever(reference / "search" / name), reference / "search" / name) >= least


def test_a_corpus_gives_the_same_passages_in_every_form(tmp_path):
    expected = open_retriever(CORPUS).search("Skerrow lighthouse keeper")
    assert (expected[0].id, expected[0].title) == ("0", "Skerrow Point")
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        tar.add(CORPUS, "data00/wiki_dump.jsonl")
    (tmp_path / "c.jsonl.gz").write_bytes(gzip.compress(archive.getvalue()))
    parts = (row["contents"].replace('"', "").split("\n") for row in ROWS)
    lines = ["My passages", "", "Title;Text", *map(";".join, parts)]
    (tmp_path / "c.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    cli("index", CORPUS, "--out", tmp_path / "index")
    for source in ("c.jsonl.gz", "c.csv", "index"):
        assert open_retriever(tmp_path / source).search("Skerrow lighthouse keeper") == expected


def test_text_and_markdown_files_are_cut_into_titled_passages(tmp_path):
    (tmp_path / "guides").mkdir()
    (tmp_path / "guides/a.md").write_text("# Kettles\nThey boil.\n\n## Care\nDescale monthly.\n```\n# no title\n```\n")
    (tmp_path / "Notes.TXT").write_text("Filler sentence here. " * 100 + "The otter swims.")
    (tmp_path / "logo.png").write_bytes(b"\0" * 64)
    retriever = open_retriever(tmp_path)
    (care,) = retriever.search("descale")
    assert (care.id, care.title, care.text) == ("guides/a.md#1", "Kettles: Care", "Descale monthly. ``` # no title ```")
    (otter,) = retriever.search("otter")
    assert (otter.title, len(otter.text) <= 700) == ("Notes", True)


@given(st.lists(st.sampled_from(["ab", "c. ", " ", "\n\n", "x" * 400, "word " * 90]), max_size=20))
def test_cutting_loses_no_text(tmp_path_factory, pieces):
    file = tmp_path_factory.mktemp("corpus") / "title.txt"
    file.write_text("start " + "".join(pieces))
    found = sorted(open_retriever(file).search("title", 100), key=lambda passage: int(passage.id.split("#")[1]))
    assert "".join("".join(passage.text for passage in found).split()) == "".join(file.read_text().split())
    assert max(len(passage.text) for passage in found) <= 700


def test_a_changed_corpus_is_indexed_again(tmp_path):
    corpus = write_jsonl(tmp_path / "c.jsonl", ROWS)
    assert open_retriever(corpus).search("otter") == []
    assert len(open_retriever(write_jsonl(corpus, [*ROWS, {"text": "An otter."}])).search("otter")) == 1


def test_bad_corpora_and_indexes_are_named(tmp_path):
    broken, other = tmp_path / "broken.jsonl", write_jsonl(tmp_path / "other.jsonl", ROWS[::-1])
    broken.write_text(CORPUS.read_text() + '{"id": "4", "contents": \n')
    out = tmp_path / "index"
    assert "broken.jsonl, line 5" in cli("index", broken, "--out", out, code=2).stderr
    with pytest.raises(arlenvs.DataError, match="unfinished"):
        open_retriever(out)
    build_index(CORPUS, out)
    assert open_retriever(out, corpus=shutil.copy(CORPUS, tmp_path / "moved.jsonl")).search("ferry")
    for act, message in [
        (lambda: open_retriever(out, corpus=other), "other passages"),
        (lambda: build_index(other, out), "another corpus"),
        (lambda: build_index(CORPUS, tmp_path), "other files"),
        (lambda: open_retriever(write_jsonl(tmp_path / "q.jsonl", [{"question": "?"}])), "line 1.*text column"),
        (lambda: open_retriever(write_jsonl(tmp_path / "empty.jsonl", [])), "no passages"),
        (lambda: open_retriever("wiki-18"), "5.1 GB.*arlenvs data get wiki-18"),
    ]:
        with pytest.raises(arlenvs.DataError, match=message):
            act()
    (out / "bm25-documents.npy").write_bytes(b"")
    with pytest.raises(arlenvs.DataError, match=r"bm25-documents\.npy is missing or damaged"):
        open_retriever(out)


@pytest.mark.parametrize(("query", "top_k"), [("x" * 2001, 3), ("x", 0), ("x", 101)])
def test_limits(query, top_k):
    with pytest.raises(ValueError, match=r"2000|100"):
        open_retriever(CORPUS).search(query, top_k)


@pytest.mark.slow
def test_a_killed_bm25_build_resumes_to_the_same_files(tmp_path):
    corpus, out = write_jsonl(tmp_path / "c.jsonl", made_up(80_000, 150)), tmp_path / "resumed"
    killed_once((out / "batch-0").exists, corpus, "--out", out)
    assert json.loads((out / "index.json").read_text())["stages"] == ["passages"]
    assert contents(build_index(corpus, out)) == contents(build_index(corpus, tmp_path / "whole"))


@pytest.mark.slow
def test_a_killed_dense_build_resumes_to_the_same_files(tmp_path):
    corpus, out = write_jsonl(tmp_path / "c.jsonl", made_up(1500, 3)), tmp_path / "resumed"
    settings, vectors = ("--kind", "hybrid", "--encoder", ENCODER, "--vectors", "hnsw"), out / "vectors.f32"
    killed_once(lambda: vectors.exists() and vectors.stat().st_size, corpus, "--out", out, *settings)
    assert 0 < vectors.stat().st_size < 1500 * 384 * 4
    whole = build_index(corpus, tmp_path / "whole", "hybrid", ENCODER, "hnsw")
    assert contents(build_index(corpus, out, "hybrid", ENCODER, "hnsw")) == contents(whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "vectors"), [("dense", "flat"), ("dense", "compressed"), ("hybrid", "reranked"), ("hybrid", "hnsw")]
)
def test_vectors_find_a_passage_that_shares_no_word(tmp_path, kind, vectors):
    found = open_retriever(build_index(CORPUS, tmp_path, kind, ENCODER, vectors)).search("boat cargo \ud800", 10)
    assert (found[0].title, len(found)) == ("Tarnby Quay", 4)


@pytest.mark.slow
def test_a_published_faiss_file_opens_and_a_wrong_corpus_or_encoder_is_named(tmp_path):
    import faiss
    from sentence_transformers import SentenceTransformer

    model, file = SentenceTransformer(ENCODER), tmp_path / "e5_Flat.index"
    vectors = model.encode([f"passage: {row['contents']}" for row in ROWS], normalize_embeddings=True)
    index = faiss.IndexFlatIP(384)
    index.add(vectors)
    faiss.write_index(index, str(file))
    best = open_retriever(file, corpus=CORPUS, encoder=ENCODER).search("boat cargo")[0]
    assert best.score == pytest.approx(model.encode("query: boat cargo", normalize_embeddings=True) @ vectors[2], 1e-5)
    for rows, encoder, message in [
        (ROWS[:3], ENCODER, "4 vectors.*3 passages"),
        (ROWS[::-1], ENCODER, "order"),
        (ROWS, "sentence-transformers/all-MiniLM-L6-v2", "not made by the encoder"),
    ]:
        with pytest.raises(arlenvs.DataError, match=message):
            open_retriever(file, corpus=write_jsonl(tmp_path / "c.jsonl", rows), encoder=encoder)


@pytest.mark.slow
def test_hybrid_beats_bm25_and_keeps_up_with_dense(reference, tmp_path):
    questions = read_jsonl(reference / "search/hotpotqa/questions.jsonl.xz")[:40]
    needed = {passage_id for question in questions for passage_id in question["supporting_ids"]}
    passages = read_jsonl(reference / "search/hotpotqa/corpus.jsonl.xz")
    data = tmp_path / "data"
    data.mkdir()
    write_jsonl(data / "questions.jsonl.xz", questions)
    write_jsonl(data / "corpus.jsonl", [row for at, row in enumerate(passages) if at < 100 or row["id"] in needed])
    hybrid = build_index(data, tmp_path / "hybrid", "hybrid", ENCODER)
    dense = open_retriever(hybrid / "dense.faiss", corpus=data, encoder=ENCODER)
    found = recall(open_retriever(hybrid), data)
    assert found > recall(open_retriever(data), data)
    assert found >= recall(dense, data) - 0.02  # one passage of the 80. The benchmark takes the whole set


def test_a_heading_with_no_body_is_found(tmp_path):
    (tmp_path / "a.md").write_text("# Kettles\n## Care\n\n### Scale\nUse vinegar.\n# Otters\n# Kettles sold out\n")
    found = open_retriever(tmp_path).search("kettles otters", 10)
    assert [(passage.title, passage.text) for passage in sorted(found)] == [
        ("Kettles: Care", "Care"),
        ("Kettles: Scale", "Use vinegar."),
        ("Otters", "Otters"),
        ("Kettles sold out", "Kettles sold out"),
    ]


def test_empty_passages_are_left_out_with_a_warning_and_the_others_keep_their_numbers(tmp_path):
    rows = [{"text": "A ferry."}, {"text": None}, {"text": " "}, {"contents": '""\n'}, {"text": "An otter."}]
    with pytest.warns(UserWarning, match=r"3 of 5, from .*c\.jsonl, line 2"):
        index = build_index(write_jsonl(tmp_path / "c.jsonl", rows), tmp_path / "index")
    assert json.loads((index / "index.json").read_text())["passages"] == 2
    assert open_retriever(index).search("otter")[0].id == "4"
    with pytest.raises(arlenvs.DataError, match="no passages with text"):
        open_retriever(write_jsonl(tmp_path / "blank.jsonl", rows[1:4]))


def test_published_vectors_keep_their_rows_beside_an_empty_passage(tmp_path, monkeypatch):
    import faiss

    texts, index = ["ferry", "", "otter"], faiss.IndexFlatIP(3)

    def encode(wanted):
        return np.eye(3, dtype=np.float32)[[texts.index(text) for text in wanted]]

    monkeypatch.setattr(
        "arlenvs.retrieval.dense._load", lambda name: SimpleNamespace(name=name, queries=encode, passages=encode)
    )
    index.add(encode(texts))
    faiss.write_index(index, str(tmp_path / "v.faiss"))
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"text": text} for text in texts])
    assert open_retriever(tmp_path / "v.faiss", corpus=corpus).search("otter")[0].text == "otter"
