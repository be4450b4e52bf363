"""Policies that need no model: the expert, with mistakes mixed in to show how to recover, and chance."""

import random
import re
from dataclasses import replace
from typing import Any

from arlenvs._support.threads import in_thread
from arlenvs.chat.chat import Chat
from arlenvs.core.env import Env
from arlenvs.core.prompt import Prompt
from arlenvs.core.types import Advice, Message, Reply
from arlenvs.errors import OptionError
from arlenvs.policies.base import Player, Policy

MISTAKE = "mistake"  # the player of such a turn

_TRIES = 4
_WORD = re.compile(r"\w+")


class Expert(Policy):
    """Plays `env.expert()`, in well-formed replies that give its reasons.

    With `noise`, that share of turns is a mistake from which the expert can still win, where there is one.
    """

    name = "expert"

    def __init__(self, noise: float = 0.0) -> None:
        if not 0 <= noise <= 1:
            raise OptionError(f"noise is a share of turns, from 0 to 1, not {noise}.")
        self._noise = noise

    def settings(self, chat: Chat) -> dict[str, Any]:
        if not chat.unwrapped.has("expert"):
            raise OptionError(
                f"{chat.unwrapped.id} has no expert() here. Choose another policy. A server needs --reveal for it."
            )
        return {"noise": self._noise} if self._noise else {}

    def start(self, chat: Chat, seed: int) -> Player:
        self.settings(chat)
        env = chat.unwrapped
        rng = random.Random(seed)

        def reply() -> Reply:
            advice = Advice(*(env.expert() or ("", "I see no way to win from here.")))
            mistake = _recoverable_mistake(chat, advice.command, rng) if rng.random() < self._noise else None
            return mistake or chat.prompt.write(advice, env.info["turn"])

        return lambda messages: in_thread(reply, waits=env.blocks, if_cancelled=env.release_episode)


class Random(Policy):
    """Picks among the admissible commands. Where none are listed, it makes up one of the right form."""

    name = "random"

    def start(self, chat: Chat, seed: int) -> Player:
        rng = random.Random(seed)

        async def play(messages: list[Message]) -> Reply:
            info = chat.unwrapped.info
            # A run of the first release goes on as it began, with letters where no command is listed.
            kind = Prompt if chat.prompt.style.wording == "classic" else type(chat.prompt)
            command = kind._random_command(chat.prompt, info, rng)
            return chat.prompt.write(Advice(command, "I pick at random."), info["turn"])

        return play


def _recoverable_mistake(chat: Chat, right: str, rng: random.Random) -> Reply | None:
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
    try:
        if "stop_reason" in env.step(mistake)[-1]:
            return False
        while "stop_reason" not in env.info and (advice := env.expert()):
            env.step(advice[0])
        return bool(env.info["success"])
    finally:
        env.release_episode()
