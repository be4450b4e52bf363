"""The ids behind an episode's conversations, and the rows that a trainer makes of them."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from arlenvs.chat.messages import image_urls
from arlenvs.core.types import Episode, Message, calls_of
from arlenvs.errors import OptionError
from arlenvs.policies.families import Tools
from arlenvs.policies.histories import Histories
from arlenvs.policies.samplers import Ids, TokenRow
from arlenvs.policies.tokenizer import ChatTokenizer


class Entry(NamedTuple):
    """What the ledger knows of one conversation."""

    ids: Ids  # once it is entered, they end in a reply as it was sampled
    tools: Tools  # that the ids show
    opening: int  # how many messages came before the first reply that is in the ids as sampled


class TokenLedger:
    """A prompt that extends a known conversation keeps its ids, so no reply is encoded again. Any other is new.

    A chat template lists the tools at the start. So when they change, that start is written anew and the rest is kept,
    and the turn begins a new row. With `is_one_row` the start stays, and the new tools join the latest message.
    """

    def __init__(self, tokenizer: ChatTokenizer, *, is_one_row: bool = False) -> None:
        self._tokenizer = tokenizer
        self._is_one_row = is_one_row
        self._known = Histories[Entry]()

    def enter(self, history: Sequence[Message], entry: Entry) -> None:
        """Note the ids of `history`, whose last message is a reply."""
        self._known.add(history, entry)

    def prompt(self, messages: list[Message], tools: Tools, note: str = "") -> Entry:
        """The ids that ask for the reply to `messages`. The model sees a `note` at the end of the last one."""
        length, known = max(self._known.prefixes(messages[:-1]), key=lambda found: found[0], default=(0, None))
        if known and tools != known.tools and self._is_one_row:
            new = (json.dumps(tool, ensure_ascii=False) for tool in tools or () if tool not in (known.tools or ()))
            note = "\n".join(("You now also have these tools:", *new))
        elif known and tools != known.tools:
            known = self._with_new_start(known, messages, tools)
        shown = [*messages[:-1], _with_note(messages[-1], note)] if note else messages
        if known is None:
            return Entry(self._tokenizer.prompt(shown, tools), tools, opening=len(messages))
        ids = self._tokenizer.extend(known.ids, shown[length:], tools, after=messages[length - 1])
        return known._replace(ids=ids, tools=tools)

    def _with_new_start(self, known: Entry, messages: list[Message], tools: Tools) -> Entry | None:
        """None, if the ids do not begin as the opening messages do, as after a turn that another model played."""
        opening = messages[: known.opening]
        old = self._tokenizer.prompt(opening, known.tools)
        if known.ids[: len(old)] != old:
            return None
        return known._replace(ids=self._tokenizer.prompt(opening, tools) + known.ids[len(old) :])


def _with_note(message: Message, note: str) -> Message:
    content = message["content"]
    noted = f"{content}\n\n{note}" if isinstance(content, str) else [*content, {"type": "text", "text": note}]
    return message | {"content": noted}


def token_rows(episode: Episode, *, merge: bool = True) -> list[TokenRow]:
    """The rows in which each sampled token of an episode stands once, after the very ids that it was sampled after.

    Args:
        episode: One that was played with a `TokenPolicy`, or with `tokens=True`.
        merge: Where a prompt begins with a whole earlier row, it extends that row. Without this, and with a window of
            history, each model call has a row of its own.

    Raises:
        OptionError: A reply has no ids or log-probs.
    """
    may_merge = merge and (episode.appends or bool(episode.agent))
    rows: list[TokenRow] = []
    for call in calls_of(episode):
        prompt = call.reply.prompt_ids
        sampled = call.reply.token_ids
        if prompt is None or sampled is None or call.reply.logprobs is None:
            raise OptionError(
                f"Turn {call.turn} of {episode.task_id} has no token ids. "
                "Play it with a TokenPolicy, and store a run with tokens=True."
            )
        extended = (at for at, row in enumerate(rows if may_merge else ()) if prompt[: len(row.ids)] == row.ids)
        at = max(extended, key=lambda at: len(rows[at].ids), default=len(rows))
        if at == len(rows):
            rows.append(TokenRow(ids=(), mask=(), logprobs=(), policy_versions=(), turns=range(call.turn, call.turn)))
        so_far = rows[at]
        given = len(prompt) - len(so_far.ids)
        rows[at] = TokenRow(
            ids=prompt + sampled,
            mask=so_far.mask + (0,) * given + (1,) * len(sampled),
            logprobs=so_far.logprobs + (0.0,) * given + call.reply.logprobs,
            policy_versions=so_far.policy_versions
            + (-1,) * given
            + (call.reply.policy_versions or (0,) * len(sampled)),
            turns=range(so_far.turns.start, min(call.turn + 1, len(episode.turns))),
            images=image_urls(call.messages),
        )
    return rows
