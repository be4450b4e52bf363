"""Rewards beside the environment's: functions from a finished episode to a number for each turn."""

from arlenvs.rewards.base import Part, Reward, apply
from arlenvs.rewards.judge import Judge
from arlenvs.rewards.rules import Function, Invalid, Length, Metric, Outcome, Overlong, ToolCalls
from arlenvs.rewards.shaping import Barrier, Lyapunov, Progress
from arlenvs.rewards.specs import parse

__all__ = [
    "Barrier",
    "Function",
    "Invalid",
    "Judge",
    "Length",
    "Lyapunov",
    "Metric",
    "Outcome",
    "Overlong",
    "Part",
    "Progress",
    "Reward",
    "ToolCalls",
    "apply",
    "parse",
]
