"""Repairing repositories and writing programs, in a shell that forks."""

from arlenvs.envs.code.env import CodeEnv

__all__ = ["CodeEnv"]
