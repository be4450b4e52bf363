"""Sokoban: push every box onto a target."""

from arlenvs.envs.sokoban.env import SokobanEnv

__all__ = ["SokobanEnv"]
