"""ALFWorld: household tasks in text."""

from arlenvs.envs.alfworld.env import AlfworldEnv

__all__ = ["AlfworldEnv"]
