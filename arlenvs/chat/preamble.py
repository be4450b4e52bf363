"""What a prompt study puts before a task's own messages: a system prompt, and examples."""

import heapq
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs._support.hashing import fingerprint, stable_hash
from arlenvs._support.threads import shared
from arlenvs.chat.messages import turn_messages
from arlenvs.chat.protocol import ChatOptions
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.prompt import Prompt, View
from arlenvs.core.tags import split_reasoning
from arlenvs.core.types import Advice, Episode, Message
from arlenvs.datasets.files import existing, open_files, read_text, stamp
from arlenvs.datasets.tables import Row, read_rows
from arlenvs.errors import DataError

_ROLES = ("system", "user", "assistant", "tool")
_MESSAGE_KEYS = ("role", "content", "tool_calls", "tool_call_id")
_MOST_MESSAGES = 2000
_CALL_IDS_APART = 10_000  # some providers refuse a conversation in which a call's id stands twice


class _Example(NamedTuple):
    messages: list[Message]
    task_id: str | None = None  # None where it is no episode's
    text: str = ""  # that holds its task's instruction and first observation

    def is_of(self, task_id: str, opening: tuple[str, str]) -> bool:
        """Another split or file may hold the same task under another id."""
        return self.task_id is not None and (self.task_id == task_id or all(part in self.text for part in opening))


class Preamble:
    """The system prompt and the examples of one chat. Their files are read at once, so a fault is named before play."""

    def __init__(self, options: ChatOptions, env_id: str, prompt: Prompt) -> None:
        self._system = read_text(options.system_file).strip() if options.system_file else options.system
        if options.system_file and not self._system:
            raise DataError(f"The system prompt {options.system_file} is empty.")
        self._shots = options.shots
        self._examples: list[_Example] = []
        if options.examples is None:
            return
        path = existing(options.examples)
        if path.is_dir():
            wins = _wins(path.resolve(), env_id, options.shots, stamp(path))
            self._examples = [_shown(episode, prompt, number) for number, episode in enumerate(wins, 1)]
        else:
            self._examples = _read_examples(path, env_id, options.shots)

    def content(self) -> list[Any]:
        """All that it can show, for a fingerprint. It is empty where neither option is set."""
        shown = [example.messages for example in self._examples]
        return [self._system, fingerprint(shown), self._shots] if self._system or shown else []

    def before(self, messages: Sequence[Message], task_id: str, opening: tuple[str, str]) -> tuple[Message, ...]:
        """A prompt's `messages`, after the system prompt and the examples of other tasks than this one."""
        if not (self._system or self._examples):
            return tuple(messages)
        others = [example for example in self._examples if not example.is_of(task_id, opening)]
        listed = [*(message for example in others[: self._shots] for message in example.messages), *messages]
        # Many chat templates take one system message, and only at the start.
        texts = [self._system, *(message["content"] for message in listed if message["role"] == "system")]
        system = "\n\n".join(filter(None, texts))
        rest = (message for message in listed if message["role"] != "system")
        return (*([{"role": "system", "content": system}] if system else []), *rest)


def _read_examples(path: Path, env_id: str, shots: int) -> list[_Example]:
    """All of a file's messages as one example. Of an export, the last row of each of its first tasks, with a spare."""
    messages: list[Message] = []
    exported: dict[str, list[Message]] = {}
    for row in read_rows(path, ("role", "content")):
        own, task_id = [_checked(message, row) for message in _messages_in(row.values)], row.values.get("task_id")
        if task_id is None or "role" in row.values:
            messages += own
        elif row.values.get("env", env_id) == env_id and (str(task_id) in exported or len(exported) <= shots):
            exported[str(task_id)] = own
        if len(messages) > _MOST_MESSAGES:
            raise DataError(f"{path} has over {_MOST_MESSAGES:,} messages, and every prompt would hold them all.")
    if bool(messages) == bool(exported):
        raise DataError(f"{path} must hold either messages, or the rows of an export of {env_id}.")
    examples = [_Example(own, task, "\n".join(each["content"] for each in own)) for task, own in exported.items()]
    return examples or [_Example(messages)]


def _messages_in(row: dict[str, Any]) -> list[Any]:
    """A row is one message, or a conversation as `arlenvs export` writes it."""
    parts = [row[name] for name in ("messages", "prompt", "completion") if isinstance(row.get(name), list)]
    return [message for part in parts for message in part] if parts else [row]


def _checked(message: Any, row: Row) -> Message:
    fields = message if isinstance(message, dict) else {}
    role, content = str(fields.get("role")).strip().lower(), fields.get("content")
    may_be_empty = role == "tool" or fields.get("tool_calls")
    if role not in _ROLES or not isinstance(content, str | None) or not (content or may_be_empty):
        raise DataError(f"{row.where}: a message has text as its content, and one of the roles {', '.join(_ROLES)}.")
    return {key: fields[key] for key in _MESSAGE_KEYS if fields.get(key)} | {"role": role, "content": content or ""}


@shared(keep=8)
def _wins(folder: Path, env_id: str, shots: int, _stamp: object) -> list[Episode]:
    """The shortest win of each of a few tasks, with one to spare. Their order does not depend on the run's."""
    logs = sorted(folder.glob("episodes.jsonl*"))
    if not logs:
        raise DataError(f"{folder} is not a run folder. Examples come from a run, or from a file of messages.")

    def won() -> Iterator[dict[str, Any]]:
        for line in (line for log in logs for file in open_files(log) for line in file.stream):
            with suppress(ValueError, LookupError, TypeError):  # a killed run's last line may be torn
                record = json.loads(line)
                if record["env"] == env_id and record["success"] and record["turns"]:
                    yield record

    def rank(record: dict[str, Any]) -> tuple[int, int]:
        return len(record["turns"]), record["sample"]

    chosen = heapq.nsmallest(shots + 1, {record["task_id"] for record in won()}, key=stable_hash)
    if len(chosen) < shots:
        raise DataError(
            f"{folder} has won {len(chosen)} tasks of {env_id}, and {shots} examples are asked for. "
            "Use a run with more wins, or lower the chat option shots."
        )
    records = [record for record in won() if record["task_id"] in chosen]
    return [Episode.from_json(min((r for r in records if r["task_id"] == task), key=rank)) for task in chosen]


def _shown(episode: Episode, prompt: Prompt, number: int) -> _Example:
    """A win as a conversation in this chat's own format, whatever its run's was. Invalid turns are left out."""
    instruction, first = episode.info["instruction"], episode.turns[0].observation
    seen = prompt.format_observation(first, episode.info | {"turn": 0, "command": ""})
    task = seen if instruction in seen else f"{instruction}\n\n{seen}"
    messages: list[Message] = [{"role": "user", "content": f"An example. {task}"}]
    results = [*(turn.observation for turn in episode.turns[1:]), episode.observation]
    for played, (turn, result) in enumerate(zip(episode.turns, results, strict=True), 1):
        if not turn.valid:
            continue
        reason = turn.reply.reasoning or split_reasoning(turn.reply.text)[0]
        reply = prompt.write(Advice(turn.command, reason), number * _CALL_IDS_APART + played)
        info = episode.info | {"turn": played, "command": turn.command, "format_valid": True}
        outputs, answer = None, prompt.format_observation(result, info)
        if isinstance(prompt, ToolPrompt):
            outputs, answer = prompt.answer(reply, View(answer, info, ()), prompt)
        messages += turn_messages(reply, text=reply.text, answer=answer, turn=played, results=outputs)
    if messages[-1]["role"] == "user":  # the next task is the user's next message
        messages.pop()
    return _Example(messages, episode.task_id, f"{instruction}\n{first}")
