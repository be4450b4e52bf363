"""Mistakes to mix into an expert's play, so that its data shows how to recover."""

import random
import re
from dataclasses import replace
from typing import Any

from arlenvs.core.env import Env
from arlenvs.core.messages import Reply
from arlenvs.core.steps import Advice
from arlenvs.rollout.chat import Chat

MISTAKE = "mistake"  # the player of such a turn

_TRIES = 4
_WORD = re.compile(r"\w+")


def recoverable_mistake(chat: Chat, right: str, rng: random.Random) -> Reply | None:
    """A reply with another command than `right`, after which the expert still wins in the turns left."""
    env = chat.unwrapped
    # Where no other command is listed, a slip is the right one with a word left out.
    wrong = [action for action in env.info.get("actions", ()) if action != right] or [
        right[: word.start()] + right[word.end() :] for word in _WORD.finditer(right)
    ]
    for command in rng.sample(wrong, min(_TRIES, len(wrong))):
        reply = chat.prompt.write(Advice(command, "I will try this."), env.info["turn"])
        parsed = chat.prompt.parse(reply)
        if parsed.format_valid and _expert_recovers(env.fork(), parsed.command):
            return replace(reply, player=MISTAKE)
    return None


def _expert_recovers(env: Env[Any], mistake: str) -> bool:
    if "stop_reason" in env.step(mistake)[-1]:
        return False
    while "stop_reason" not in env.info and (advice := env.expert()):
        env.step(advice[0])
    return bool(env.info["success"])
