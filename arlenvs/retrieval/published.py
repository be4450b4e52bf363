"""Vectors that were made elsewhere: a FAISS file, or a folder with the parts of one."""

from pathlib import Path
from typing import Any

from arlenvs.datasets.catalogue import CORPUS, names_for
from arlenvs.errors import DataError, OptionError
from arlenvs.retrieval.dense import read_faiss
from arlenvs.retrieval.flat import FlatVectors, GpuScan, Scan, parts_in

_FAISS_SUFFIXES = (".index", ".faiss")


def needs_corpus(source: Any) -> bool:
    """Whether `source` names vectors alone, whose passages must be given too."""
    if not isinstance(source, str | Path) or own_corpus(source):
        return False
    return str(source).lower().endswith(_FAISS_SUFFIXES) or is_published(Path(source).expanduser())


def own_corpus(source: str | Path) -> str | None:
    """The catalogue name of the passages that go with the catalogue's vectors."""
    dataset = names_for(CORPUS).get(str(source))
    return dataset.corpus if dataset else None


def is_published(path: Path) -> bool:
    """Whether it is a FAISS file, or a folder of parts."""
    try:
        return bool(parts_in(path)) if path.is_dir() else path.suffix.lower() in _FAISS_SUFFIXES and path.is_file()
    except OSError:  # a URL may be too long for a path
        return False


def exact_vectors(path: Path) -> FlatVectors:
    """The vectors of a flat index, which are left on disk."""
    if not is_published(path):
        raise DataError(f"{path} is neither a .index or .faiss file, nor a folder with part_aa and the other parts.")
    if (vectors := _flat(path)) is None:
        raise DataError(
            f"{path} is not a flat FAISS index of inner products. One of another form is searched as it is, "
            "once any parts are joined."
        )
    return vectors


def open_published(path: Path, gpu: bool | None) -> Any:
    """What searches these vectors. With `gpu=None`, flat ones go to the GPUs if FAISS sees any."""
    import faiss

    if gpu and not faiss.get_num_gpus():
        raise OptionError("FAISS sees no GPU. The package faiss-cpu never does: install faiss-gpu in its place.")
    if gpu or (gpu is None and faiss.get_num_gpus() and _flat(path) is not None):
        return GpuScan(exact_vectors(path))
    return Scan(exact_vectors(path)) if path.is_dir() else read_faiss(path)


def _flat(path: Path) -> FlatVectors | None:
    return FlatVectors.published(parts_in(path) if path.is_dir() else [path])
