"""From whatever names a retriever to one that is open, and shared by the process."""

import warnings
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import load_object, names_a_file
from arlenvs._support.threads import shared
from arlenvs.datasets.built import cached_build
from arlenvs.datasets.catalogue import corpus_path
from arlenvs.datasets.files import stamp
from arlenvs.errors import BackendError, DataError, OptionError
from arlenvs.retrieval.batcher import Batcher
from arlenvs.retrieval.building import fill
from arlenvs.retrieval.corpus import Corpus
from arlenvs.retrieval.dense import DEFAULT_ENCODER, load_encoder
from arlenvs.retrieval.index import Index
from arlenvs.retrieval.interface import Passage, Retriever
from arlenvs.retrieval.manifest import FORMAT, MANIFEST_FILE, Kind
from arlenvs.retrieval.published import is_published, own_corpus

GATHERING_SECONDS = 0.005


def open_retriever(source: Any, *, corpus: str | Path | None = None, encoder: str | None = None) -> Retriever:
    """A retriever from a corpus, an index folder, a FAISS file, a server's URL, an object or `module:object`.

    Args:
        source: A corpus is indexed with BM25, into the cache. A folder of parts counts as a FAISS file. An object has
            `search(query, top_k)`, or is such a function, and gives strings, dicts or `Passage`s.
        corpus: The passages of a FAISS file.
        encoder: The model of a FAISS file, unless it is e5-base-v2; or where an index's own model is now.

    Returns:
        The retriever. One on this machine is opened once, and shared by the process.

    Raises:
        OptionError: `source` is none of these, or the arguments do not go with it.
        DataError: The files cannot be read, or do not belong together.
    """
    if isinstance(source, str | Path) and _is_local(str(source)):
        index = open_index(source, corpus, encoder)
        return index if index.dense is None else _gathering(index)
    if corpus or encoder:
        raise OptionError("corpus and encoder go with an index on this machine, not with a server or an object.")
    if isinstance(source, str):
        return _remote(source) if "://" in source else open_retriever(_instance(load_object(source)))
    return source if isinstance(source, Retriever) else _Own(source)


def _is_local(source: str) -> bool:
    module, colon, name = source.partition(":")
    if module == "localhost" or (colon and name.partition("/")[0].isdecimal() and not Path(source).exists()):
        raise OptionError(f"A server's address starts with http://, as in http://{module}:8000.")
    is_object = colon and all(part.isidentifier() for part in f"{module}.{name}".split("."))
    return "://" not in source and not (is_object or (colon and names_a_file(module)))


def open_index(source: str | Path, corpus: str | Path | None, encoder: str | None, gpu: bool | None = False) -> Index:
    """An index on this machine. `gpu` is as for `Index`."""
    path, corpus = corpus_path(source), corpus or own_corpus(source)
    passages = corpus_path(corpus) if corpus else None
    return _open(path, passages, encoder, gpu, (stamp(path), passages and stamp(passages)))


@shared(keep=8)
def _open(path: Path, corpus: Path | None, encoder: str | None, gpu: bool | None, _stamps: object) -> Index:
    if is_published(path):
        if corpus is None:
            raise OptionError(f"{path} holds only vectors. Give the corpus that it was made from too.")
        load_encoder(encoder := encoder or DEFAULT_ENCODER)  # before the corpus, which takes far longer
        return Index(_cached(Corpus(corpus, keep_empty=True), None), encoder, published=path, gpu=gpu)
    if gpu:
        raise OptionError(f"Only a flat FAISS file, or its parts, can go to the GPUs, and {path} is neither.")
    is_index = (path / MANIFEST_FILE).is_file()
    if not is_index and path.is_dir() and any(map(is_published, path.iterdir())):
        warnings.warn(f"{path} is searched with BM25. To use its FAISS file, name that file.", stacklevel=2)
    index = Index(path if is_index else _cached(Corpus(path), "bm25"), encoder)
    if encoder and index.dense is None:
        raise OptionError(f"{path} is searched with BM25, which has no encoder. See 'arlenvs index --help'.")
    if corpus and not _was_made_from(index, Corpus(corpus)):
        raise DataError(f"The index {path} was made from {index.manifest.corpus}, and {corpus} has other passages.")
    return index


def _was_made_from(index: Index, corpus: Corpus) -> bool:
    contents = (passage.contents.encode(errors="surrogatepass") for passage in corpus)
    return index.manifest.corpus_files == corpus.fingerprint() or index.manifest.contents == fingerprint(contents)


def _cached(corpus: Corpus, kind: Kind | None) -> Path:
    build = partial(fill, source=corpus, kind=kind)
    return cached_build(kind or "passages", FORMAT, corpus.fingerprint(), build, resumes=True)[0]


@shared(keep=8)
def _gathering(index: Index) -> Retriever:
    return Batcher(index, linger=GATHERING_SECONDS)


def _remote(url: str) -> Retriever:
    from arlenvs.retrieval.remote import Remote  # on demand: httpx is slow to load

    return Remote(url)


def _instance(found: Any) -> Any:
    return found() if isinstance(found, type) else found


class _Own(Retriever):
    """A user's function or object."""

    def __init__(self, source: Any) -> None:
        self._function = getattr(source, "search", source)
        self._named = source if hasattr(source, "__qualname__") else type(source)
        if not callable(self._function):
            raise OptionError(f"{source!r:.60} is not a retriever: that is a path, a URL or has search(query, top_k).")

    @property
    def identity(self) -> str:
        return f"{self._named.__module__}:{self._named.__qualname__}"

    def _search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        try:
            results = [self._function(query, top_k) for query in queries]
        except OSError as error:
            raise BackendError(f"The retriever {self.identity} failed: {error}") from error
        try:
            if any(isinstance(result, str | Mapping) for result in results):
                raise TypeError
            return [list(map(Passage.read, result))[:top_k] for result in results]
        except (TypeError, KeyError, AttributeError):
            raise OptionError(
                f"The retriever {self.identity} gave {results[0]!r:.80}. It must give a list of strings, of "
                "Passages, or of dicts with contents or text."
            ) from None
