"""Running Python that nobody has read."""

from arlenvs.sandbox.backends import open_sandbox
from arlenvs.sandbox.interface import Limits, Result, Sandbox

__all__ = ["Limits", "Result", "Sandbox", "open_sandbox"]
