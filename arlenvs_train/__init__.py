"""A thin trainer over arlenvs. `loop.py` is the whole of a training step."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from arlenvs_train.sizing import check as check
    from arlenvs_train.stages import clone as clone
    from arlenvs_train.stages import train as train
    from arlenvs_train.study import compare as compare

_HOMES = {"check": "sizing", "clone": "stages", "compare": "study", "train": "stages"}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'arlenvs_train' has no attribute {name!r}")
    return getattr(import_module(f"arlenvs_train.{_HOMES[name]}"), name)
