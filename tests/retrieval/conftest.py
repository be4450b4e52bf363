from types import SimpleNamespace

import numpy as np
import pytest

from support import write_jsonl


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Random vectors of numbered passages as a flat FAISS file and in parts, and an encoder that looks them up."""
    import faiss

    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((3000, 48), np.float32) + rng.standard_normal((30, 48), np.float32).repeat(100, 0)
    faiss.normalize_L2(vectors)
    queries = vectors[:200] + 0.15 * rng.standard_normal((200, 48), np.float32)

    def encoder(name):
        def look_up(table):
            return lambda texts: table[[int(text or 0) for text in texts]]

        return SimpleNamespace(name=name, passages=look_up(vectors), queries=look_up(queries))

    monkeypatch.setattr("arlenvs.retrieval.dense._load", encoder)
    index, file, parts = faiss.IndexFlatIP(48), tmp_path / "flat.index", tmp_path / "parts"
    index.add(vectors)
    faiss.write_index(index, str(file))
    parts.mkdir()
    whole = file.read_bytes()
    for name, piece in {"aa": whole[:1001], "ab": whole[1001:300_002], "ac": whole[300_002:]}.items():
        (parts / f"part_{name}").write_bytes(piece)  # the cuts fall inside a number
    corpus = write_jsonl(tmp_path / "corpus.jsonl", [{"text": str(number)} for number in range(len(vectors))])
    return SimpleNamespace(file=file, parts=parts, corpus=corpus, queries=list(map(str, range(200))))
