"""Building an index folder in stages, so that an interrupted build goes on where it stopped."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from arlenvs._support.files import locked, remove, sync, writing_to
from arlenvs._support.hashing import fingerprint
from arlenvs._support.progress import progress_bar
from arlenvs.datasets.catalogue import corpus_path
from arlenvs.datasets.files import is_litter
from arlenvs.errors import DataError, OptionError, unknown
from arlenvs.retrieval.arrays import Records, writing_records
from arlenvs.retrieval.bm25_builder import Bm25Builder
from arlenvs.retrieval.corpus import Corpus
from arlenvs.retrieval.dense import DEFAULT_ENCODER, FAISS_FILE, VECTORS_FILE, Dense, Encoder, load_encoder
from arlenvs.retrieval.flat import FlatVectors, Scan
from arlenvs.retrieval.manifest import MANIFEST_FILE, IndexManifest, Kind, Vectors
from arlenvs.retrieval.needs import check_needs
from arlenvs.retrieval.published import exact_vectors, own_corpus
from arlenvs.retrieval.reranked import build_codes, list_count, training_rows, write_faiss

PASSAGES = "passages.jsonl"

_REPORT_EVERY = 1000
_SCRATCH = ("batch-*", "codes-*", "spill-*", ".*.part")  # spills are the batches of earlier releases
# A vector depends slightly on its batch, so a resumed build must form the same ones.
_BLOCK = 1024
_ADDED_AT_ONCE = 1 << 16
_MUST_MATCH = {
    "corpus_files": "corpus",
    "kind": "kind",
    "encoder": "encoder",
    "vectors": "form",
    "published": "file of vectors",
}


def build_index(
    corpus: str | Path,
    out: str | Path,
    kind: Kind | None = None,
    encoder: str | None = None,
    vectors: Vectors | None = None,
    *,
    encoding: str | None = None,
    published: str | Path | None = None,
) -> Path:
    """Index a corpus on all cores, as `arlenvs index` does. The same call resumes.

    Args:
        corpus: A table of passages, a folder of text files, or a catalogue name. `wiki-18-e5` brings its vectors.
        out: The index folder.
        kind: `bm25`, `dense` or `hybrid`. The default is `bm25`, or `dense` with `published`.
        encoder: A sentence-transformers model. The default is `intfloat/e5-base-v2`.
        vectors: `flat`, which is exact, or the approximate `hnsw`, `compressed` or `reranked`. The default is `flat`,
            or `reranked` with `published`.
        encoding: The corpus's text encoding, where the guess is wrong.
        published: A flat FAISS file of the corpus's vectors, or the folder of its parts. Nothing is then encoded,
            and searches go on reading that file.

    Returns:
        The index folder.

    Raises:
        OptionError: The arguments do not go together.
        DataError: The corpus cannot be read, the folder holds something else, or there is too little disk or memory.
    """
    if passages := own_corpus(corpus):
        corpus, published = passages, published or corpus
    kind = kind or ("dense" if published else "bm25")
    for name, value, choices in (("kind", kind, Kind), ("form of vectors", vectors or "flat", Vectors)):
        if value not in get_args(choices):
            raise OptionError(unknown(name, value, get_args(choices)))
    if kind == "bm25" and (encoder or vectors or published):
        raise OptionError("An encoder and its vectors go with the kinds dense and hybrid, not with bm25.")
    if published and vectors not in (None, "reranked"):
        raise OptionError(f"Published vectors make a reranked index, not a {vectors} one.")
    if published:
        exact_vectors(path := corpus_path(published))
        published = str(published if own_corpus(published) else path)
    if kind != "bm25":
        encoder = load_encoder(encoder or DEFAULT_ENCODER).name
        vectors = vectors or ("reranked" if published else "flat")
    source, folder = Corpus(corpus, keep_empty=bool(published), encoding=encoding), Path(out).expanduser().absolute()
    if source.could_hold(folder):
        raise OptionError(f"{folder} lies inside the corpus, which would then change. Put the index beside it.")
    with writing_to(folder), locked(folder):
        fill(folder, source, kind=kind, encoder=encoder, vectors=vectors, published=published)
    return folder


def fill(folder: Path, source: Corpus, **settings: Any) -> dict[str, Any]:
    """Do the stages that `folder` lacks. `settings` are the manifest's. With no `kind` there are only the passages."""
    wanted = IndexManifest(corpus=str(source.path), corpus_files=source.fingerprint(), **settings)
    state = _continued(folder, wanted)
    stages: dict[str, Callable[[], dict[str, Any] | None]] = {"passages": lambda: _store_passages(folder, source)}
    if wanted.kind in ("bm25", "hybrid"):
        stages["bm25"] = lambda: _index_words(folder)
    if wanted.kind in ("dense", "hybrid"):
        stages["dense"] = lambda: _index_vectors(folder, wanted)
    if left := [name for name in stages if name not in state.stages]:
        check_needs(folder, source, wanted, left, _width(wanted.encoder) if wanted.encoder else 0)
    for name in left:
        state = state.model_copy(update={**(stages[name]() or {}), "stages": (*state.stages, name)})
        sync(*filter(Path.is_file, folder.iterdir()))
        state.write(folder)
    for scratch in [path for pattern in _SCRATCH for path in folder.glob(pattern)]:
        remove(scratch)
    if wanted.vectors != "reranked":
        remove(folder / VECTORS_FILE)
    if state.sizes is None:
        files = (path for path in sorted(folder.iterdir()) if path.name != MANIFEST_FILE and not is_litter(path.name))
        state = state.model_copy(update={"sizes": {path.name: path.stat().st_size for path in files}})
        state.write(folder)
    state.check_whole(folder)
    return {}


def _continued(folder: Path, wanted: IndexManifest) -> IndexManifest:
    if (folder / MANIFEST_FILE).exists():
        found = IndexManifest.read(folder)
        for key, words in _MUST_MATCH.items():
            if found.stages and getattr(found, key) != getattr(wanted, key):
                was = f"{found.corpus} as it was then" if words == "corpus" else getattr(found, key)
                raise DataError(
                    f"{folder} holds an index with another {words}: {was}. Remove it, or use another folder."
                )
        if found.stages:
            return found
    elif any(not is_litter(path.name) for path in folder.iterdir()):
        raise DataError(f"{folder} holds other files. An index needs a folder of its own.")
    wanted.write(folder)
    return wanted


def _store_passages(folder: Path, source: Corpus) -> dict[str, Any]:
    with writing_records(folder / PASSAGES) as write, progress_bar("reading passages", counts=True) as progress:

        def stored() -> Iterator[bytes]:
            for count, passage in enumerate(source):
                write(passage[:2])
                yield passage.contents.encode(errors="surrogatepass")
                if count % _REPORT_EVERY == 0:
                    progress(count, None)

        contents = fingerprint(stored())
    return {"contents": contents, "passages": len(Records(folder / PASSAGES))}


def _index_words(folder: Path) -> None:
    passages, builder = Records(folder / PASSAGES), Bm25Builder(folder)
    with progress_bar("indexing words", counts=True) as progress:

        def texts() -> Iterator[str]:
            for number, (_, contents) in enumerate(passages.stream(len(builder)), len(builder)):
                yield contents
                if number % _REPORT_EVERY == 0:
                    progress(number, len(passages))

        builder.add(texts())
        builder.write(np.arange(len(passages)))


def _index_vectors(folder: Path, settings: IndexManifest) -> None:
    assert settings.encoder
    assert settings.vectors
    passages, encoder = Records(folder / PASSAGES), load_encoder(settings.encoder)
    if settings.published:
        vectors = exact_vectors(path := corpus_path(settings.published))
        Dense(Scan(vectors), path, encoder, passages, settings.corpus)  # a wrong pair is named before the work
    else:
        vectors = _encode_all(folder / VECTORS_FILE, passages, encoder)
    is_reranked = settings.vectors == "reranked"
    write_faiss(build_codes(vectors, folder) if is_reranked else _held(vectors, settings.vectors), folder / FAISS_FILE)


def _width(encoder: str) -> int:
    return len(load_encoder(encoder).passages([""])[0])


def _encode_all(path: Path, passages: Records, encoder: Encoder) -> FlatVectors:
    """In blocks that survive an interruption."""
    row = encoder.passages([""])[0]
    with path.open("ab") as file, progress_bar("encoding passages", counts=True) as progress:
        done = file.tell() // (_BLOCK * row.nbytes) * _BLOCK
        file.truncate(done * row.nbytes)
        for start in range(done, len(passages), _BLOCK):
            progress(start, len(passages))
            numbers = range(start, min(start + _BLOCK, len(passages)))
            file.write(encoder.passages([passages[number][1] for number in numbers]).tobytes())
            file.flush()
            os.fsync(file.fileno())
    return FlatVectors([path], len(row))


def _held(vectors: FlatVectors, form: Vectors) -> Any:
    """An index of a form that FAISS builds in memory."""
    import faiss  # on demand: only a dense index needs it

    description = {"flat": "Flat", "hnsw": "HNSW32,Flat", "compressed": f"IVF{list_count(len(vectors))},SQ6"}[form]
    index: Any = faiss.index_factory(vectors.width, description, faiss.METRIC_INNER_PRODUCT)
    if not index.is_trained:
        index.cp.min_points_per_centroid = 1
        index.train(vectors.rows(training_rows(len(vectors))))
    with progress_bar("indexing vectors", counts=True) as progress:
        for start in range(0, len(vectors), _ADDED_AT_ONCE):
            progress(start, len(vectors))
            index.add(vectors.block(start, start + _ADDED_AT_ONCE))
    return index
