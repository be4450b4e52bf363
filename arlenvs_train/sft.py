"""Supervised fine-tuning (SFT): cloning the replies in exports, and in other people's conversations."""

import json
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import compress, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import arlenvs
from arlenvs import DataError, Message
from arlenvs.datasets.catalogue import CONVERSATIONS, names_for
from arlenvs.rollout.tokens import ChatTokenizer, TokenRow
from arlenvs_train.algorithms import Likelihood, weights
from arlenvs_train.config.recipe import Recipe, Sft
from arlenvs_train.evaluation import run_paths
from arlenvs_train.folder import Counters, StageFolder
from arlenvs_train.learner.local import Learner, Learners
from arlenvs_train.learner.log_probs import sampled_mask
from arlenvs_train.metrics import Metrics


class Example(NamedTuple):
    """Messages of which the last is the reply to learn. A stage's identity follows from this class's `repr`."""

    messages: list[Message]
    tools: list[dict[str, Any]] | None


class Conversation(Example):
    """Messages in which every reply is to be learnt."""


def train_sft(settings: Sft, rows: Sequence[TokenRow], learner: Learner, folder: StageFolder) -> None:
    steps = steps_of(settings, len(rows))
    size = min(settings.batch_rows, len(rows))
    counters = folder.resume(Learners(learner))
    with Metrics("Cloning", folder.path, settings, steps=steps, done=counters.step) as metrics:
        for step in range(counters.step + 1, steps + 1):
            epoch, at = divmod(step - 1, math.ceil(len(rows) / size))
            order = np.random.default_rng([settings.seed, epoch]).permutation(len(rows))
            batch = [rows[number] for number in order[at * size : (at + 1) * size]]
            update = learner.update(batch, Likelihood(weights(sampled_mask(batch), "token-mean")), settings.lr_at(step))
            counters = Counters(step)
            values = {
                "loss/total": update.terms["total"],
                "update/grad_norm": update.grad_norm,
                "update/skipped": int(not math.isfinite(update.grad_norm)),
            }
            metrics.log(counters, values)
            if step % settings.save_every == 0:
                folder.save(Learners(learner), counters)
    folder.save(Learners(learner), counters)


def steps_of(settings: Sft, rows: int) -> int:
    return (
        math.ceil(settings.epochs * math.ceil(rows / settings.batch_rows)) if settings.steps is None else settings.steps
    )


def expert_files(recipe: Recipe, tasks: int, folder: Path) -> Iterator[Path]:
    for entry, path in zip(recipe.env, run_paths(recipe, folder / "expert"), strict=True):
        run = arlenvs.collect(
            entry.name,
            "expert",
            out=path,
            protocol=recipe.protocol_of(entry),
            options=entry.all_options,
            chat=entry.chat,
            task_file=entry.task_file,
            tasks=tasks,
        )
        if not any(episode.success for episode in run.episodes()):
            raise DataError(
                f"The expert won no task of {entry.name}, so there is nothing to clone. It plays with the options of "
                f"the next RL stage: raise its max_turns, or expert_tasks. Its episodes are in {path}."
            )
        arlenvs.export(run, path / "sft.jsonl", success=True, overwrite=True)
        yield path / "sft.jsonl"


def located(data: str | Path) -> str | Path:
    """The files of a stage's `data`, which are downloaded if it is a catalogue name."""
    dataset = names_for(CONVERSATIONS).get(str(data))
    return dataset.fetch() if dataset else data


def read_examples(files: Sequence[str | Path]) -> list[Example]:
    """In an order that follows from their content, since a run's episodes stand in the order in which they ended."""
    examples = []
    for file in files:
        for number, row in enumerate(arlenvs.read_table(located(file)), 1):
            try:
                examples.append(_example(row))
            except (KeyError, TypeError, ValueError, IndexError, AttributeError, StopIteration):
                raise DataError(
                    f"{file}, row {number}: this is not a row of 'arlenvs export --format sft', nor a conversation. "
                    "It needs prompt and completion, or messages in OpenAI's form with a reply of the assistant."
                ) from None
    if not examples:
        raise DataError(f"There are no rows in {', '.join(map(str, files))}.")
    return sorted(examples, key=json.dumps)


def encode(examples: Sequence[Example], tokenizer: ChatTokenizer, context_length: int) -> list[TokenRow]:
    """The tokens of each example that can be learnt. A warning counts the others."""
    rows = []
    for example in examples:
        messages, tools = example
        tokenizer.check(
            tools, any("image_url" in part for m in messages if isinstance(m["content"], list) for part in m["content"])
        )
        with suppress(json.JSONDecodeError):  # a teacher's broken tool call is nothing to learn
            is_whole = isinstance(example, Conversation)
            rows.append(_with_every_reply(example, tokenizer) if is_whole else tokenizer.example(messages, tools))
    if not rows:
        raise DataError("Every row has a tool call whose arguments are not JSON.")
    fitting = [row for row in rows if len(row.ids) <= context_length and any(row.mask)]
    if not fitting:
        raise DataError(
            f"No row fits in {context_length} tokens. The shortest has {min(len(row.ids) for row in rows)}."
        )
    if len(fitting) < len(examples):
        warnings.warn(
            f"{len(examples) - len(fitting)} of {len(examples)} rows are left out: empty, over {context_length} "
            "tokens, or with a tool call whose arguments are not JSON.",
            stacklevel=2,
        )
    return fitting


def _with_every_reply(example: Example, tokenizer: ChatTokenizer) -> TokenRow:
    """The tokens of `tokenizer.example`, with all replies in the mask."""
    messages, tools = example
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    ids, mask, *_ = tokenizer.example(messages[: replies[0] + 1], tools)
    for before, at in pairwise(replies):
        # A reply's tokens do not depend on its prompt, and a short prompt keeps the work linear.
        alone = tokenizer.example([{"role": "user", "content": "."}, messages[at]], tools)
        reply = tuple(compress(alone.ids, alone.mask))
        prompt = tokenizer.extend(ids, messages[before + 1 : at], tools)
        mask += (0,) * (len(prompt) - len(ids)) + (1,) * len(reply)
        ids = prompt + reply
    return tokenizer.example(messages, tools)._replace(mask=mask)


def _example(row: dict[str, Any]) -> Example:
    images = iter(row.get("images") or ())
    stored = _decoded(row.get("messages")) or row["prompt"] + row["completion"]
    messages = [_message(_decoded(message), images) for message in stored]
    tools = [_decoded(tool) for tool in _decoded(row.get("tools")) or ()] or None
    # An export has a row for each turn, so its earlier replies have rows of their own, or were filtered out.
    is_turn = not row.get("messages") or {"task_id", "turn"} <= row.keys()
    if not is_turn:
        messages = _as_turns(messages)
    if messages[-1]["role"] != "assistant" or messages[0]["role"] == "assistant":
        raise ValueError
    replies = sum(message["role"] == "assistant" for message in messages)
    return Example(messages, tools) if is_turn or replies == 1 else Conversation(messages, tools)


def _message(stored: Message, images: Iterator[str]) -> Message:
    """As a policy is given it: with its pictures in place, and the arguments of its calls as text."""
    written = stored.get("content") or ""
    parts: list[Any] = written if isinstance(written, list) else [{"type": "text", "text": written}]
    content: list[Any] = [
        {"type": "image_url", "image_url": {"url": next(images)}} if part["type"] == "image" else part for part in parts
    ]
    is_text = all(part["type"] == "text" for part in content)
    message = stored | {"content": "".join(part["text"] for part in content) if is_text else content}
    if calls := _decoded(stored.get("tool_calls")):
        return message | {"tool_calls": [_call(_decoded(call)) for call in calls]}
    return {key: value for key, value in message.items() if key != "tool_calls"}


def _call(call: dict[str, Any]) -> dict[str, Any]:
    arguments = call["function"].get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return call | {"function": call["function"] | {"arguments": text}}


def _as_turns(messages: list[Message]) -> list[Message]:
    """Up to the last reply. Some agent frameworks store a reply's text and its calls apart, so those are joined."""
    turns: list[Message] = []
    for message in messages:
        if turns and turns[-1]["role"] == message["role"] == "assistant":
            first = turns.pop()
            calls = first.get("tool_calls", []) + message.get("tool_calls", [])
            text = "\n".join(filter(None, [first["content"], message["content"]]))
            message = first | {"content": text} | ({"tool_calls": calls} if calls else {})
        turns.append(message)
    while turns[-1]["role"] != "assistant":
        turns.pop()
    return turns


def _decoded(cell: Any) -> Any:
    """A value that a table holds as JSON text, or as a struct."""
    return json.loads(cell) if cell and isinstance(cell, str) else _without_nulls(cell)


def _without_nulls(value: Any) -> Any:
    """A struct has the keys of all rows, and a chat template would take the null ones for present."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
