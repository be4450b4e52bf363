"""The Berkeley Function Calling Leaderboard."""

from arlenvs.envs.bfcl.env import BfclEnv

__all__ = ["BfclEnv"]
