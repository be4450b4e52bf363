"""Loaded data is shared by all the environments of a process."""

import os
import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def shared(keep: int) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Cache the last `keep` results of a slow loader. Threads that ask together load once."""

    def decorate(load: Callable[P, T]) -> Callable[P, T]:
        cached: Callable[..., T] = lru_cache(keep)(load)
        lock = threading.RLock()

        def renew_lock() -> None:
            # The thread that held it at the fork does not exist in the child.
            nonlocal lock
            lock = threading.RLock()

        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=renew_lock)

        @wraps(load)
        def get(*args: Any, **kwargs: Any) -> T:
            with lock:
                return cached(*args, **kwargs)

        return get

    return decorate
