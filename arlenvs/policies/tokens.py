"""A policy that keeps the ids that it saw and sampled, and the rows that a trainer makes of them."""

import json
import re
from contextlib import AbstractContextManager, suppress
from itertools import count
from typing import Any

from arlenvs.chat.chat import Chat
from arlenvs.chat.messages import image_urls
from arlenvs.chat.protocol import Sampling
from arlenvs.core.types import Episode, Message, Reply, Tool, ToolCall, Usage
from arlenvs.errors import ContextOverflowError, OptionError
from arlenvs.policies.base import Player, Policy
from arlenvs.policies.samplers import Ids, Request, Sampler, TokenRow
from arlenvs.policies.tokenizer import ChatTokenizer, Tools

_DEFAULTS: dict[str, Any] = {"temperature": 1.0, "top_p": 1.0, "top_k": -1, "max_tokens": 512, "stop": ()}
_TOOL_CALL = re.compile(r"<tool_call>((?:(?!<tool_call>).)*?)</tool_call>", re.DOTALL)
_TURN_BITS = 16


class TokenPolicy(Policy):
    """Plays a `Sampler`. `sampling` is as for `Endpoint`, and `weights` is any name for their content."""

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
        settings: dict[str, Any] = chat.sampling | self._sampling
        if settings.get("api") == "completions":
            raise OptionError("Raw completions need an endpoint: a token-level policy uses the chat template.")
        return settings | ({"weights": self._weights} if self._weights else {})

    def in_play(self) -> AbstractContextManager[None]:
        return self._sampler.in_play()

    def start(self, chat: Chat, seed: int) -> Player:
        sampling = _DEFAULTS | chat.sampling | self._sampling
        ledger = TokenLedger(self._tokenizer, chat, is_one_row=self._is_one_row)
        turns = count()

        async def play(messages: list[Message]) -> Reply:
            turn = next(turns)
            prompt = ledger.prompt(messages)
            room = min(sampling["max_tokens"], self._sampler.context_length - len(prompt))
            request = Request(
                prompt_ids=prompt,
                max_tokens=room,
                seed=(seed << _TURN_BITS) % 2**63 + turn,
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
            text, calls = ledger.read(sampled.token_ids, turn)
            ledger.enter(prompt + sampled.token_ids, messages)
            return Reply(
                text,
                tool_calls=calls,
                finish_reason=sampled.finish_reason,
                usage=Usage(len(prompt), len(sampled.token_ids)),
                prompt_ids=prompt,
                token_ids=sampled.token_ids,
                logprobs=sampled.logprobs,
                policy_versions=sampled.policy_versions,
            )

        return play


class OneRowPolicy(TokenPolicy):
    """For a trainer that takes one token sequence an episode. Tools that arrive later are listed in a message."""

    _is_one_row = True


def check_chat(tokenizer: ChatTokenizer, chat: Chat) -> None:
    """Refuse a chat whose tools or images the model cannot be shown, also where only a reset will tell its tools."""
    any_tools = [Tool("act", "Give one command.", "command").schema()] if chat.options.actions == "tools" else None
    tokenizer.check(chat.tools or any_tools, chat.options.images)


class TokenLedger:
    """The ids of one conversation so far. A prompt that extends it keeps them, so no reply is encoded again.

    A chat template lists the tools at the start. So when they change, that start is written anew and the rest is kept,
    and the turn begins a new row. With `is_one_row` the start stays, and the new tools join the latest message.
    """

    def __init__(self, tokenizer: ChatTokenizer, chat: Chat, *, is_one_row: bool = False) -> None:
        self._tokenizer = tokenizer
        self._chat = chat
        self._is_one_row = is_one_row
        self._tools = chat.tools  # that `_ids` show
        self._ids: Ids = ()  # they end in a reply, as it was sampled
        self._reply_at = 0  # that reply's place among the messages

    def prompt(self, messages: list[Message]) -> Ids:
        """The ids that ask for the reply to `messages`."""
        tools = self._chat.tools
        ids = self._ids if self._chat.history == "all" and (self._ids or self._inherit(messages)) else ()
        new = messages[self._reply_at + 1 :]
        if ids and tools != self._tools:
            if self._is_one_row:
                new = _announcing(new, [tool for tool in tools or () if tool not in (self._tools or ())])
            else:
                ids = self._with_new_start(messages, tools)
        self._tools = tools
        return self._tokenizer.extend(ids, new, tools) if ids else self._tokenizer.prompt(messages, tools)

    def read(self, reply: Ids, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
        """The text and the tool calls of a sampled reply."""
        text = self._tokenizer.decode(reply)
        return _split_calls(text, turn) if self._chat.options.actions == "tools" else (text, ())

    def enter(self, ids: Ids, messages: list[Message]) -> None:
        """Note that `ids` stand for `messages` and the reply to them."""
        self._ids = ids
        self._reply_at = len(messages)

    def _with_new_start(self, messages: list[Message], tools: Tools) -> Ids:
        """Nothing, if the ids do not begin as the opening messages do, as after a turn that another model played."""
        opening = messages[: len(self._chat.memory.turns[0].messages)]
        old = self._tokenizer.prompt(opening, self._tools)
        return self._tokenizer.prompt(opening, tools) + self._ids[len(old) :] if self._ids[: len(old)] == old else ()

    def _inherit(self, messages: list[Message]) -> bool:
        """A fork goes on from the ids of its last turn, unless another tokenizer's model sampled them."""
        replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
        turns = self._chat.memory.turns
        last = turns[-1].reply if turns else Reply()
        if replies and last.prompt_ids and last.token_ids and self.read(last.token_ids, 0)[0] == last.text:
            self.enter(last.prompt_ids + last.token_ids, messages[: replies[-1]])
            self._tools = turns[-1].tools
        return bool(self._ids)


def _announcing(messages: list[Message], tools: list[dict[str, Any]]) -> list[Message]:
    *earlier, last = messages
    listed = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    return [*earlier, last | {"content": f"{last['content']}\n\nYou now also have these tools:\n{listed}"}]


def _split_calls(text: str, turn: int) -> tuple[str, tuple[ToolCall, ...]]:
    """Calls in the form of Hermes and Qwen, or a list of them in one block. What cannot be read stays in the text."""
    calls: list[ToolCall] = []

    def take(block: re.Match[str]) -> str:
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            written = json.loads(block[1])
            listed = written if isinstance(written, list) and written else [written]
            for name, arguments in [(str(call["name"]), json.dumps(call["arguments"])) for call in listed]:
                calls.append(ToolCall(f"call_{turn}_{len(calls)}", name, arguments))
            return ""
        return block[0]

    thought, closer, answer = text.rpartition("</think>")
    return thought + closer + _TOOL_CALL.sub(take, answer), tuple(calls)


def token_rows(episode: Episode, *, merge: bool = True) -> list[TokenRow]:
    """A row for each turn. Where history appends, turns are merged for as long as each prompt extends the last row."""
    rows: list[TokenRow] = []
    for number, turn in enumerate(episode.turns):
        prompt = turn.reply.prompt_ids
        sampled = turn.reply.token_ids
        if prompt is None or sampled is None or turn.reply.logprobs is None:
            raise OptionError(f"Turn {number} of {episode.task_id} has no token ids. Play it with a TokenPolicy.")
        extends = merge and episode.appends and bool(rows) and prompt[: len(rows[-1].ids)] == rows[-1].ids
        so_far = (
            rows.pop()
            if extends
            else TokenRow(ids=(), mask=(), logprobs=(), policy_versions=(), turns=range(number, number))
        )
        given = len(prompt) - len(so_far.ids)
        rows.append(
            TokenRow(
                ids=prompt + sampled,
                mask=so_far.mask + (0,) * given + (1,) * len(sampled),
                logprobs=so_far.logprobs + (0.0,) * given + turn.reply.logprobs,
                policy_versions=so_far.policy_versions
                + (-1,) * given
                + (turn.reply.policy_versions or (0,) * len(sampled)),
                turns=range(so_far.turns.start, number + 1),
                images=image_urls(episode.prompt(number)),
            )
        )
    return rows
