"""A policy that keeps the ids that it saw and sampled."""

import json
import re
from contextlib import AbstractContextManager, suppress
from itertools import count
from typing import Any

from arlenvs.core.errors import ContextOverflowError, OptionError
from arlenvs.core.messages import Message, Reply, ToolCall, Usage
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.pictures import urls_in
from arlenvs.rollout.policies import Player, Policy
from arlenvs.rollout.settings import Sampling
from arlenvs.rollout.tokens.sampler import Ids, Request, Sampler
from arlenvs.rollout.tokens.tokenizer import ChatTokenizer

_DEFAULTS: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "max_tokens": 512, "stop": ()}
_TOOL_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_TURN_BITS = 16


class TokenPolicy(Policy):
    """Plays a `Sampler`. `sampling` is as for `Endpoint`, and `weights` is any name for their content."""

    def __init__(
        self, sampler: Sampler, tokenizer: ChatTokenizer, *, name: str = "model", weights: str = "", **sampling: Any
    ) -> None:
        self._sampler, self._tokenizer, self._name, self._weights = sampler, tokenizer, name, weights
        self._sampling = Sampling.parse(sampling, "TokenPolicy").given()

    @property
    def name(self) -> str:
        return self._name

    def settings(self, chat: Chat) -> dict[str, Any]:
        self._tokenizer.check(chat.tools, chat.options.images)
        settings: dict[str, Any] = chat.sampling | self._sampling
        if settings.get("api") == "completions":
            raise OptionError("Raw completions need an endpoint: a token-level policy uses the chat template.")
        return settings | ({"weights": self._weights} if self._weights else {})

    def in_play(self) -> AbstractContextManager[None]:
        return self._sampler.in_play()

    def start(self, chat: Chat, seed: int) -> Player:
        chosen = _DEFAULTS | chat.sampling | self._sampling
        budget, stop, tools = chosen["max_tokens"], tuple(chosen["stop"]), chat.tools
        drawing = chosen["temperature"], chosen["top_p"], chosen["top_k"]
        so_far: Ids = ()
        seen, turns = 0, count()

        async def play(messages: list[Message]) -> Reply:
            nonlocal so_far, seen
            if so_far and chat.history == "all":
                prompt = self._tokenizer.extend(so_far, messages[seen + 1 :], tools)
            else:
                prompt = self._tokenizer.prompt(messages, tools)
            room, turn = min(budget, self._sampler.context_length - len(prompt)), next(turns)
            request = Request(
                prompt, room, (seed << _TURN_BITS) % 2**63 + turn, seed, *drawing, stop, urls_in(messages)
            )
            sampled = await self._sampler.sample(request) if room > 0 else None
            # A reply that the context cut short would be punished as badly formed.
            if sampled is None or (room < budget and sampled.finish_reason == "length"):
                raise ContextOverflowError(
                    f"A prompt of {len(prompt)} tokens leaves no room for the reply in {self._sampler.context_length}."
                )
            ids, logprobs, versions, reason = sampled
            so_far, seen = prompt + ids, len(messages)
            text = self._tokenizer.decode(ids)
            text, calls = _split_calls(text, turn) if tools else (text, ())
            return Reply(text, None, calls, reason, Usage(len(prompt), len(ids)), prompt, ids, logprobs, versions)

        return play


def _split_calls(text: str, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
    """Calls in the form of Hermes and Qwen. One that cannot be read stays in the text."""
    calls: list[ToolCall] = []

    def take(block: re.Match[str]) -> str:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            call = json.loads(block[1])
            calls.append(ToolCall(f"call_{turn}_{len(calls)}", str(call["name"]), json.dumps(call["arguments"])))
            return ""
        return block[0]

    thought, closer, answer = text.rpartition("</think>")
    return thought + closer + _TOOL_CALL.sub(take, answer), tuple(calls)
