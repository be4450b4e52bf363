"""Search over a corpus: BM25, dense or both, in this process or behind a server."""

from arlenvs.retrieval.building import build_index
from arlenvs.retrieval.interface import Passage, Retriever
from arlenvs.retrieval.opening import open_retriever

__all__ = ["Passage", "Retriever", "build_index", "open_retriever"]
