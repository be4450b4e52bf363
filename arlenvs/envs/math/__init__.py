"""Math problems, solved with a Python interpreter."""

from arlenvs.envs.math.env import MathEnv
from arlenvs.envs.math.grader import grade

__all__ = ["MathEnv", "grade"]
