"""From text to unit vectors, through sentence-transformers. It uses a GPU where there is one."""

import re
import threading
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from arlenvs.core.errors import DataError, MissingExtraError
from arlenvs.core.shared import shared

DEFAULT_ENCODER = "intfloat/e5-base-v2"

Matrix = NDArray[np.float32]

_MOST_TOKENS = 256  # as the published wiki-18 index was made
_E5 = re.compile(r"(?<![a-z0-9])e5(?![a-z0-9])", re.IGNORECASE)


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
