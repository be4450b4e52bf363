"""The `arlarena-search` recipe, from its first comment to a training step, on small files in the published layout."""

import io
import os
import re
import shlex
import tarfile

import pytest
from benchmarks.search_quality import ENCODER

from arlenvs.retrieval import open_retriever
from arlenvs_train import train

from support import ROOT, read_jsonl, serving

CORPUS = ROOT / "data/search/corpus.jsonl"


def stand_in(folder):
    """Search-R1's downloads: a gzipped tar that is called .jsonl.gz, and a flat index that is cut in two."""
    import faiss
    from sentence_transformers import SentenceTransformer

    with tarfile.open(folder / "wiki-18.jsonl.gz", "w:gz") as archive:
        member = tarfile.TarInfo("data/indexes/wiki_dump.jsonl")
        member.size = CORPUS.stat().st_size
        archive.addfile(member, io.BytesIO(CORPUS.read_bytes()))
    texts, index = [f"passage: {row['contents']}" for row in read_jsonl(CORPUS)], faiss.IndexFlatIP(384)
    index.add(SentenceTransformer(ENCODER).encode(texts, normalize_embeddings=True))
    whole = faiss.serialize_index(index).tobytes()
    (folder / "part_aa").write_bytes(whole[:4096])
    (folder / "part_ab").write_bytes(whole[4096:])
    return {"WIKI18_CORPUS": str(folder / "wiki-18.jsonl.gz"), "WIKI18_E5_INDEX": str(folder)}


@pytest.mark.slow
def test_the_recipes_own_instructions_end_in_a_training_step(narrow_smollm2, tmp_path):
    recipe = (ROOT / "arlenvs_train/recipes/arlarena-search.yaml").read_text()
    command = shlex.split(re.search(r"^#\s+arlenvs serve (.*) --port 8000$", recipe, re.MULTILINE)[1])
    (tmp_path / "search.py").write_text(
        'SEARCH_TEMPLATE_NO_HIS = "{task_description}"\nSEARCH_TEMPLATE = "{task_description} {memory_context}"'
    )
    with serving(*command, "--encoder", ENCODER, env=os.environ | stand_in(tmp_path)) as url:
        assert open_retriever(url).search("boat cargo")[0].title == "Tarnby Quay"
        env = {"name": "search", "data": str(CORPUS.parent), "options": {"retriever": url}, "max_tokens": 8}
        env["chat"] = {"template": str(tmp_path / "search.py")}
        small = {"model": narrow_smollm2, "env": env, "steps": 1, "groups": 2, "mini_batch_rows": 10, "warmup_steps": 0}
        local = {"sampler": "transformers", "ray": None, "validation": None, "trackers": None, "device": "cpu"}
        train("arlarena-search", tmp_path / "run", small | local)
    (step,) = read_jsonl(tmp_path / "run/metrics.jsonl")
    assert (step["step"], step["episodes"]) == (1, 10)
    assert "dense flat e5-small-v2" in "".join(path.read_text() for path in (tmp_path / "run").glob("*.json"))
