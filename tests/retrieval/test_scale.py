"""What a corpus of the papers' size needs: published parts, the reranked index, all cores, and enough room."""

import json
import re
import shutil
import subprocess
import sys
from types import SimpleNamespace

import gymnasium as gym
import psutil
import pytest

import arlenvs
from arlenvs.retrieval import build_index, open_retriever, reranked

from support import ARLENVS, ROOT, cli, is_alive, wait_until, write_jsonl


def assert_same(found, expected):
    assert [[passage.id for passage in own] for own in found] == [[passage.id for passage in own] for own in expected]
    assert [p.score for own in found for p in own] == pytest.approx([p.score for own in expected for p in own], 1e-5)


def assert_nearly_same(found, expected):
    """Almost every passage of the exact search is found, with its exact score."""
    scores = [{passage.id: passage.score for passage in own} for own in found]
    pairs = [(own[p.id], p.score) for own, best in zip(scores, expected, strict=True) for p in best if p.id in own]
    assert len(pairs) >= 0.99 * sum(map(len, expected))
    assert [score for score, _ in pairs] == pytest.approx([exact for _, exact in pairs], 1e-5)


def test_parts_are_searched_as_the_joined_file_is(published, monkeypatch):
    monkeypatch.setattr("arlenvs.retrieval.flat.FlatVectors.blocks.__defaults__", (50_000,))
    joined, parts = (open_retriever(path, corpus=published.corpus) for path in (published.file, published.parts))
    assert_same(parts.search_many(published.queries, 7), joined.search_many(published.queries, 7))


@pytest.mark.parametrize("source", ["file", "parts", None])
def test_a_reranked_index_gives_the_flat_ones_passages_and_exact_scores(published, tmp_path, source):
    settings = {"published": getattr(published, source)} if source else {"kind": "dense", "vectors": "reranked"}
    index = build_index(published.corpus, tmp_path / "index", **settings)
    expected = open_retriever(published.file, corpus=published.corpus).search_many(published.queries)
    assert_nearly_same(open_retriever(index).search_many(published.queries), expected)
    assert (index / "dense.faiss").stat().st_size < published.file.stat().st_size / 5
    kept = {"dense.faiss", "index.json", "passages.jsonl", "passages.npy", *([] if source else ["vectors.f32"])}
    assert {file.name for file in index.glob("[!.]*")} == kept


def test_an_interrupted_compression_goes_on_after_its_last_shard(published, tmp_path, monkeypatch):
    monkeypatch.setattr(reranked, "_SHARD", 1024)
    monkeypatch.setattr(reranked, "_ADDED_AT_ONCE", 512)
    whole = build_index(published.corpus, tmp_path / "whole", published=published.parts)
    write, written = reranked.write_faiss, []

    def fills_the_disk_once(index, path):
        written.append(path.name)
        if written == ["codes-trained", "codes-0", "codes-1024"]:
            raise OSError(28, "No space left on device")
        write(index, path)

    monkeypatch.setattr(reranked, "write_faiss", fills_the_disk_once)
    with pytest.raises(arlenvs.DataError, match=r"No space left.*the same command resumes"):
        build_index(published.corpus, tmp_path / "index", published=published.parts)
    index = build_index(published.corpus, tmp_path / "index", published=published.parts)
    assert written[3:] == ["codes-1024", "codes-2048"]
    assert (index / "dense.faiss").read_bytes() == (whole / "dense.faiss").read_bytes()
    found = open_retriever(index).search_many(published.queries)
    assert_nearly_same(found, open_retriever(published.file, corpus=published.corpus).search_many(published.queries))


def test_vectors_that_do_not_fit_are_named(published, tmp_path):
    fewer = write_jsonl(tmp_path / "fewer.jsonl", [{"text": "1"}])
    for arguments, settings, message in [
        ([fewer], {"published": published.file}, "3,000 vectors.*1 passages"),
        ([published.corpus], {"published": published.corpus}, "neither a .index"),
        ([published.corpus], {"published": published.file, "vectors": "hnsw"}, "reranked index, not a hnsw"),
        ([published.corpus], {"published": published.file, "kind": "bm25"}, "not with bm25"),
    ]:
        with pytest.raises((arlenvs.DataError, arlenvs.OptionError), match=message):
            build_index(*arguments, tmp_path / "refused", **settings)
    index = build_index(published.corpus, tmp_path / "index", published=published.parts)
    (published.parts / "part_ac").unlink()
    with pytest.raises(arlenvs.DataError, match=r"300,002 bytes of 576,045"):
        open_retriever(published.parts, corpus=published.corpus)
    shutil.rmtree(published.parts)
    with pytest.raises(arlenvs.DataError, match=r"If they have moved, write their place under published"):
        open_retriever(index)
    stored = json.loads((index / "index.json").read_text())
    (index / "index.json").write_text(json.dumps(stored | {"published": str(published.file)}))
    assert open_retriever(index).search("7")[0].id == "7"


def test_asking_for_a_gpu_that_faiss_does_not_see_is_an_error(published):
    import faiss

    from arlenvs.retrieval.opening import open_index

    if faiss.get_num_gpus():
        pytest.skip("FAISS sees a GPU")
    with pytest.raises(arlenvs.OptionError, match="install faiss-gpu"):
        open_index(published.parts, published.corpus, None, gpu=True)


@pytest.mark.parametrize("vectors", ["flat", "hnsw", "compressed", "reranked"])
def test_a_run_records_that_its_retrieval_is_approximate(published, tmp_path, vectors):
    index = build_index(published.corpus, tmp_path / "index", "dense", vectors=vectors)
    run = arlenvs.evaluate(
        "search", lambda messages: "<search>1</search>", tasks=1, options={"retriever": index}, out=tmp_path / "run"
    )
    summary = run.summary()
    is_recorded = summary["environments"]["arlenvs/Search-v0"]["services"] == {"approximate retrieval": True}
    is_told = any("retrieval was approximate" in warning for warning in summary["warnings"])
    assert is_recorded == is_told == (vectors != "flat")


def test_a_script_with_no_main_guard_indexes_on_all_cores_and_runs_once(tmp_path):
    corpus = write_jsonl(tmp_path / "c.jsonl", [{"text": f"w{n} w{n % 7}"} for n in range(3000)])
    (tmp_path / "script.py").write_text(
        "import os\n"
        "from arlenvs.retrieval import bm25_builder, build_index, open_retriever\n"
        "bm25_builder._BATCH_CHARS, bm25_builder.cores = 2000, lambda: 3\n"
        f"index = build_index({str(corpus)!r}, 'index')\n"
        "print(open_retriever(index).search('w2999')[0].id, os.times().children_user > 0)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("2999 True\n", "")
    for file in build_index(corpus, tmp_path / "in one batch").glob("bm25-*"):
        assert (tmp_path / "index" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("killed", ["the build", "a worker"])
def test_a_kill_leaves_no_worker_behind(tmp_path, killed):
    rows = ({"text": " ".join(f"w{n}x{word}" for word in range(100))} for n in range(30_000))
    command = [*ARLENVS, "index", write_jsonl(tmp_path / "c.jsonl", rows), "--out", tmp_path / "index"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as build:
        wait_until(lambda: len(psutil.Process(build.pid).children()) > 1, 120)
        workers = psutil.Process(build.pid).children()
        (build if killed == "the build" else workers[0]).kill()
        errors = " ".join(build.stderr.read().split())
    wait_until(lambda: not any(map(is_alive, workers)), 120)
    assert "Traceback" not in errors
    assert ("want of memory" in errors) == (killed == "a worker")


def with_free(monkeypatch, disk=1e12, memory=1e12):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=disk))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=int(memory)))


@pytest.mark.parametrize("vectors", [None, "flat", "hnsw", "reranked"])
def test_too_little_disk_is_said_first_with_an_amount_that_suffices(published, tmp_path, monkeypatch, vectors):
    settings, out = {"kind": "dense", "vectors": vectors} if vectors else {}, tmp_path / "index"
    with_free(monkeypatch, disk=1000)
    with pytest.raises(arlenvs.DataError, match=r"needs about [\d.]+ MB of disk, and .* has 0.0 MB free") as refusal:
        build_index(published.corpus, out, **settings)
    assert [file.name for file in out.glob("[!.]*")] == ["index.json"]
    asked = float(re.search(r"about ([\d.]+)", str(refusal.value))[1]) * 1e6
    with_free(monkeypatch, disk=asked + 50_000)
    used = sum(file.stat().st_size for file in build_index(published.corpus, out, **settings).iterdir())
    assert 0.4 * asked < used < 1.2 * asked


def test_too_little_memory_is_said_first(published, tmp_path, monkeypatch):
    with_free(monkeypatch, memory=200_000)
    with pytest.raises(arlenvs.DataError, match=r"needs about 0.6 MB of memory, and 0.2 MB is free.*reranked"):
        build_index(published.corpus, tmp_path / "index", "dense")


def test_the_published_index_is_not_downloaded_unasked_or_without_room(offline, server, monkeypatch):
    from arlenvs.datasets.catalogue import named

    with pytest.raises(arlenvs.DataError, match=r"64.6 GB.*arlenvs data get wiki-18-e5"):
        gym.make("arlenvs/Search-v0", data="builtin", retriever="wiki-18-e5")
    assert "Unknown data set" in cli("serve", "retriever", ROOT / "data/search", "--download", code=2).stderr
    with_free(monkeypatch, disk=60e9)
    with pytest.raises(arlenvs.DataError, match=r"Downloading wiki-18-e5 needs about 69.7 GB of disk.*60.0 GB free"):
        named("wiki-18-e5").fetch(asked=True)
    assert server.requests == []
