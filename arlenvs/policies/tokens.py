"""A policy that keeps the ids that it saw and sampled."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import count, takewhile
from typing import Any

from arlenvs.chat.chat import Chat
from arlenvs.chat.messages import image_urls, message_of
from arlenvs.chat.protocol import Sampling
from arlenvs.core.types import Message, Reply, Tool, Usage
from arlenvs.errors import ContextOverflowError, DataError, OptionError
from arlenvs.policies.base import Answerer, Player, Policy, Query, QueryError, before_stop, sampling_for
from arlenvs.policies.ledger import Entry, TokenLedger
from arlenvs.policies.samplers import Ids, Measured, Request, Sampled, Sampler
from arlenvs.policies.tokenizer import ChatTokenizer

_DEFAULTS: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "max_tokens": 512, "stop": ()}
_ANY_TOOLS = [Tool("act", "Give one command.", "command").schema()]
_TURN_BITS = 16


class TokenPolicy(Policy):
    """A policy that samples tokens, and whose replies keep their ids and log-probs for training.

    Args:
        sampler: What draws the tokens.
        tokenizer: What turns messages into tokens.
        name: What a run calls the policy.
        weights: Any name for the content of the weights. A run refuses to resume with another.
        **sampling: `temperature`, `top_p`, `top_k`, `max_tokens` and `stop`.

    Raises:
        OptionError: A sampling setting is unknown, or has a wrong value.
    """

    _is_one_row = False

    def __init__(
        self, sampler: Sampler, tokenizer: ChatTokenizer, *, name: str = "model", weights: str = "", **sampling: Any
    ) -> None:
        self._sampler = sampler
        self._tokenizer = tokenizer
        self._name = name
        self._weights = weights
        self._sampling = Sampling.parse(sampling, "TokenPolicy").given()

    @property
    def name(self) -> str:
        return self._name

    def settings(self, chat: Chat) -> dict[str, Any]:
        check_chat(self._tokenizer, chat)
        return self._settings_for_agent(chat)

    def in_play(self) -> AbstractContextManager[None]:
        return self._sampler.in_play()

    def start(self, chat: Chat, seed: int) -> Player:
        check_chat(self._tokenizer, chat)
        sampling = _DEFAULTS | chat.sampling | self._sampling
        ledger = TokenLedger(self._tokenizer, is_one_row=self._is_one_row)
        turns = count()
        last: Entry | None = None

        async def play(messages: list[Message]) -> Reply:
            nonlocal last
            turn = next(turns)
            if chat.history == "all" and (last := last or self._inherited(chat)):
                # Only now is it known how the chat has put the last reply into its history.
                ledger.enter(_up_to_last_reply(messages), last)
            prompt = ledger.prompt(messages, chat.tools)
            sampled = await self._sample(prompt.ids, messages, sampling, seed=seed, number=turn)
            last = prompt._replace(ids=prompt.ids + sampled.token_ids)
            reply = self._tokenizer._read(prompt.ids, sampled.token_ids, _tools_to_read(chat, prompt.tools), turn)
            return _with_tokens(reply, prompt.ids, sampled)

        return play

    def _settings_for_agent(self, chat: Chat) -> dict[str, Any]:
        settings: dict[str, Any] = chat.sampling | self._sampling
        if settings.get("api") == "completions":
            raise OptionError("Raw completions need an endpoint: a token-level policy uses the chat template.")
        return settings | ({"weights": self._weights} if self._weights else {})

    def _answerer(self, chat: Chat, seed: int) -> Answerer:
        ledger = TokenLedger(self._tokenizer)
        numbers = count()

        async def answer(query: Query) -> Reply:
            number = next(numbers)
            sampling = _DEFAULTS | sampling_for(query, protocol=chat.sampling, own=self._sampling)
            messages = _with_one_system_message(query.messages)
            self._tokenizer._check_playing(query.tools, bool(image_urls(messages)))
            prompt, begun = self._prompt_for(query._replace(messages=messages), ledger)
            sampled = await self._sample(prompt.ids + begun, messages, sampling, seed=seed, number=number)
            tools = None if query.settings.get("tool_choice") == "none" else query.tools
            reply = self._tokenizer._read(prompt.ids, begun + sampled.token_ids, tools, number)
            reply = self._tokenizer._with_reasoning_apart(reply)
            most_calls = 1 if query.settings.get("parallel_tool_calls") is False else None
            reply = replace(reply, text=before_stop(reply.text, query), tool_calls=reply.tool_calls[:most_calls])
            ledger.enter([*messages, message_of(reply)], prompt._replace(ids=prompt.ids + begun + sampled.token_ids))
            return _with_tokens(reply, prompt.ids + begun, sampled)

        return answer

    def _prompt_for(self, query: Query, ledger: TokenLedger) -> tuple[Entry, Ids]:
        """Also gives the start of the reply, where the agent forces its form. That start is given, and not sampled."""
        from jinja2 import TemplateError

        form = query.settings.get("response_format") or {}
        note = "Reply with one JSON object and nothing else." if form.get("type", "text") != "text" else ""
        if note and (schema := form.get("json_schema", {}).get("schema")):
            note += f" It must fit this schema: {json.dumps(schema, ensure_ascii=False)}"
        try:
            prompt = ledger.prompt(query.messages, query.tools, note)
        except (TemplateError, TypeError, DataError, RecursionError) as error:
            raise QueryError(f"The model's chat template cannot show these messages: {error}") from None
        choice = query.settings.get("tool_choice")
        if query.tools and (choice == "required" or isinstance(choice, dict)):
            name = choice["function"]["name"] if isinstance(choice, dict) else None
            return prompt, self._tokenizer._begun_call(prompt.ids, name)
        return prompt, self._tokenizer._begun_object(prompt.ids) if note and not query.tools else ()

    async def _sample(
        self, prompt: Ids, messages: list[Message], sampling: Mapping[str, Any], *, seed: int, number: int
    ) -> Sampled:
        """The reply with this `number` in the episode with this `seed`."""
        room = min(sampling["max_tokens"], self._sampler.context_length - len(prompt))
        request = Request(
            prompt_ids=prompt,
            max_tokens=room,
            seed=(seed << _TURN_BITS) % 2**63 + number,
            episode=seed,
            temperature=sampling["temperature"],
            top_p=sampling["top_p"],
            top_k=sampling["top_k"],
            stop=tuple(sampling["stop"]),
            images=image_urls(messages),
        )
        sampled = await self._sampler.sample(request) if room > 0 else None
        # A reply that the context cut short would be punished as badly formed.
        if sampled is None or (room < sampling["max_tokens"] and sampled.finish_reason == "length"):
            raise ContextOverflowError(
                f"A prompt of {len(prompt)} tokens leaves no room for the reply in {self._sampler.context_length}."
            )
        return sampled

    def _inherited(self, chat: Chat) -> Entry | None:
        """A fork goes on from the ids of its last turn, unless another tokenizer's model sampled them."""
        turns = chat.memory.turns
        last = turns[-1].reply if turns else Reply()
        if not (last.prompt_ids and last.token_ids):
            return None
        read = self._tokenizer._read(last.prompt_ids, last.token_ids, _tools_to_read(chat, turns[-1].tools), 0)
        is_ours = (read.text, read.reasoning) == (last.text, last.reasoning)
        return Entry(last.prompt_ids + last.token_ids, turns[-1].tools, len(turns[0].messages)) if is_ours else None


class OneRowPolicy(TokenPolicy):
    """For a trainer that takes one token sequence an episode. Tools that arrive later are listed in a message."""

    _is_one_row = True


def check_chat(tokenizer: ChatTokenizer, chat: Chat) -> None:
    """Refuse a chat whose tools or images the model cannot be shown, also where only a reset will tell its tools."""
    tokenizer._check_playing(_tools_to_read(chat, None), chat.options.images)


def _tools_to_read(chat: Chat, offered: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
    """A model may also call a tool in a turn that offers none."""
    return (offered or _ANY_TOOLS) if chat.options.actions == "tools" else None


def _up_to_last_reply(messages: list[Message]) -> list[Message]:
    return messages[: max((at for at, message in enumerate(messages, 1) if message["role"] == "assistant"), default=0)]


def _with_tokens(reply: Reply, prompt: Ids, sampled: Sampled) -> Reply:
    return Reply(
        reply.text,
        reasoning=reply.reasoning,
        tool_calls=reply.tool_calls,
        finish_reason=sampled.finish_reason,
        usage=Usage(len(prompt), len(sampled.token_ids)),
        prompt_ids=prompt,
        token_ids=sampled.token_ids,
        logprobs=sampled.logprobs,
        policy_versions=sampled.policy_versions,
        opening_entropy=sum(sampled.entropies) if isinstance(sampled, Measured) else None,
    )


def _with_one_system_message(messages: Sequence[Message]) -> list[Message]:
    """Many templates take only one, at the start. So the first ones are joined, and later ones become the user's."""
    first = list(takewhile(lambda each: each["role"] == "system" and isinstance(each["content"], str), messages))
    system = [{"role": "system", "content": "\n\n".join(each["content"] for each in first)}] if first else []
    return system + [each | {"role": "user"} if each["role"] == "system" else each for each in messages[len(first) :]]
