"""Search by vectors, in a FAISS file of ours or a published one. The encoder uses a GPU where there is one."""

import re
import threading
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from arlenvs._support.threads import shared
from arlenvs.errors import DataError, MissingExtraError
from arlenvs.retrieval.arrays import Records
from arlenvs.retrieval.bm25 import Hit
from arlenvs.retrieval.flat import Matrix, Scan

DEFAULT_ENCODER = "intfloat/e5-base-v2"
FAISS_FILE = "dense.faiss"
VECTORS_FILE = "vectors.f32"

_MOST_TOKENS = 256  # as the published wiki-18 index was made
_E5 = re.compile(r"(?<![a-z0-9])e5(?![a-z0-9])", re.IGNORECASE)
# Fixed, so that a short list of results is always the start of a long one.
_HNSW_BREADTH = 256
_LISTS_PROBED = 64
_PROBES = 7
_OWN_VECTOR_SCORE = 0.7  # a compressed copy still scores above it, and another model's far below


class Encoder:
    def __init__(self, name: str) -> None:
        if not (find_spec("faiss") and find_spec("sentence_transformers")):
            raise MissingExtraError("Dense retrieval", "dense")
        from sentence_transformers import SentenceTransformer

        self.name = name
        # e5 was trained with these prefixes, and its files do not say so.
        prompts = {"query": "query: ", "document": "passage: "} if _E5.search(Path(name).name) else None
        try:
            self._model = SentenceTransformer(name, prompts=prompts)
        except (OSError, ValueError) as error:
            raise DataError(f"Cannot load the encoder {name}: {str(error).splitlines()[0]}") from None
        self._model.max_seq_length = min(self._model.max_seq_length or _MOST_TOKENS, _MOST_TOKENS)
        self._batch_size = 32 if self._model.device.type == "cpu" else 256
        self._lock = threading.Lock()  # a tokenizer is not safe from threads

    def queries(self, texts: Sequence[str]) -> Matrix:
        return self._encode("encode_query", texts)

    def passages(self, texts: Sequence[str]) -> Matrix:
        return self._encode("encode_document", texts)

    def _encode(self, method: str, texts: Sequence[str]) -> Matrix:
        clean = [text.encode(errors="replace").decode() for text in texts]  # a tokenizer refuses lone surrogates
        with self._lock:
            vectors = getattr(self._model, method)(
                clean, batch_size=self._batch_size, normalize_embeddings=True, show_progress_bar=False
            )
        return np.ascontiguousarray(vectors, np.float32)


def load_encoder(name: str) -> Encoder:
    local = Path(name).expanduser()
    return _load(str(local.resolve()) if local.is_dir() else name)


_load = shared(keep=2)(Encoder)


def read_faiss(path: Path) -> Any:
    """A FAISS file, memory-mapped and ready to search."""
    import faiss

    try:
        index = faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
    except RuntimeError:
        raise DataError(
            f"{path} is not a whole FAISS index. If it comes in parts, name the folder that holds them all."
        ) from None
    for name, value in (("efSearch", _HNSW_BREADTH), ("nprobe", _LISTS_PROBED)):
        with suppress(RuntimeError):  # it is an index of another form
            faiss.ParameterSpace().set_index_parameter(index, name, value)
    return index


class Dense:
    """`index` is FAISS's, or searches as those do. Messages call it `path`."""

    def __init__(self, index: Any, path: Path, encoder: Encoder, passages: Records, corpus: str) -> None:
        import faiss

        self._index, self._encoder = index, encoder
        self._is_distance = getattr(index, "metric_type", None) == faiss.METRIC_L2
        self.is_approximate = not isinstance(index, faiss.IndexFlat | Scan)
        self._check(path, passages, corpus)

    def search(self, queries: Sequence[str], count: int) -> list[list[Hit]]:
        return self._nearest(self._encoder.queries(queries), count)

    def _nearest(self, vectors: Matrix, count: int) -> list[list[Hit]]:
        scores, rows = self._index.search(vectors, count)
        cosines = 1 - scores / 2 if self._is_distance else scores
        # FAISS pads a short result with -1.
        return [
            sorted((hit for hit in map(Hit, *pair) if hit.document >= 0), key=lambda hit: (-hit.score, hit.document))
            for pair in zip(rows.tolist(), cosines.tolist(), strict=True)
        ]

    def _check(self, path: Path, passages: Records, corpus: str) -> None:
        """With the right encoder and corpus, a passage finds its own row."""
        if self._index.ntotal != len(passages):
            raise DataError(
                f"{path} holds {self._index.ntotal:,} vectors, and {corpus} {len(passages):,} passages. "
                "It was made from another corpus."
            )
        texts = [passages[number][1] for number in np.linspace(0, len(passages) - 1, _PROBES, dtype=np.int64)]
        vectors = self._encoder.passages(texts)
        wrong_encoder = f"{path} was not made by the encoder {self._encoder.name}"
        if vectors.shape[1] != self._index.d:
            raise DataError(f"{wrong_encoder}: its vectors have {self._index.d} numbers, not {vectors.shape[1]}.")
        found = [[hit for hit in hits if hit.score > _OWN_VECTOR_SCORE] for hits in self._nearest(vectors, 1)]
        if 2 * sum(map(len, found)) < _PROBES:
            raise DataError(f"{wrong_encoder}: none of its vectors is like those of the passages.")
        own = (passages[hit.document][1] == text for text, hits in zip(texts, found, strict=True) for hit in hits)
        if 2 * sum(own) < _PROBES:
            raise DataError(f"The rows of {path} are not the passages of {corpus}: its order or its encoder differs.")
