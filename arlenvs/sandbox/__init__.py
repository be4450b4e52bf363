"""Running Python that nobody has read, and choosing a backend by name."""

from functools import partial

from arlenvs._support.threads import shared
from arlenvs.errors import OptionError, unknown
from arlenvs.sandbox.interface import Limits, Result, Sandbox
from arlenvs.sandbox.pool import LocalWorker, Pool

__all__ = ["Limits", "Result", "Sandbox", "open_sandbox"]

_WARM_UP = """
import numpy, numpy.random, numpy.linalg, sympy
import cmath, collections, datetime, decimal, fractions, functools, heapq, itertools, math, random, statistics
x = sympy.Symbol("x")
sympy.simplify(sympy.solve(x**2 - 2, x)[0] + sympy.integrate(x, (x, 0, 1)))  # loads what sympy imports late
"""


@shared(keep=16)
def open_sandbox(name: str = "local") -> Sandbox:
    """A sandbox, which the whole process shares.

    Args:
        name: `local`, `docker`, `docker:IMAGE`, `unsafe`, or the URL of a Sandbox Fusion server.

    Raises:
        OptionError: The name is none of these.
    """
    if name.startswith(("http://", "https://")):
        from arlenvs.sandbox.remote import Remote

        return Remote(name)
    if name in ("local", "unsafe"):
        return Pool(LocalWorker, "required" if name == "local" else "none", _WARM_UP)
    if name.partition(":")[0] == "docker":
        from arlenvs.sandbox.docker import IMAGE, DockerWorker

        return Pool(partial(DockerWorker, name.partition(":")[2] or IMAGE), "container", _WARM_UP)
    raise OptionError(unknown("sandbox", name, ["local", "docker", "docker:IMAGE", "http://HOST:PORT", "unsafe"]))
