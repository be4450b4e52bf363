"""Search's text: its results in Search-R1's form, our own prompt, and the `arlarena` protocol's.

Both prompts read `<search>` and `<answer>` tags.
"""

import json
import re
from collections.abc import Iterator, Sequence
from random import Random

from arlenvs.core.prompt import Exchange, Parsed, Prompt, View
from arlenvs.core.tags import first_block, split_reasoning
from arlenvs.core.types import Info, Reply, Tool
from arlenvs.envs.arlarena import as_written
from arlenvs.retrieval import Passage

NOTHING_FOUND = "No passage matches that query."

_LINE = re.compile(r'^Doc \d+\(Title: "(.*?)"\) ?(.*)$', re.MULTILINE)
_TAG = re.compile(r"<( ?/? ?(?:[^\W\d]|[|\uff5c])[^<>]{0,80})>")
_TITLE_CHARS = 200
_COMMAND = re.compile(r"(search|answer)\[(.*)\]", re.DOTALL)
_OPENING_TAG = re.compile(r"<(search|answer)>", re.IGNORECASE)


def write_results(passages: Sequence[Passage], passage_chars: int) -> str:
    lines = (
        f'Doc {number}(Title: "{_shown(passage.title, _TITLE_CHARS)}") {_shown(passage.text, passage_chars)}'
        for number, passage in enumerate(passages, 1)
    )
    return "\n".join(lines) or NOTHING_FOUND


def read_results(observation: str) -> Iterator[tuple[str, str]]:
    """The title and text of each passage."""
    return ((line[1], line[2]) for line in _LINE.finditer(observation))


def _shown(text: str, limit: int) -> str:
    """On one line, with tags and chat markers made harmless, and cut between words."""
    flat = _TAG.sub("\u2039\\1\u203a", " ".join(text.split()))
    if len(flat) <= limit:
        return flat
    kept = flat[: limit + 1].rpartition(" ")[0]
    kept = kept if 2 * len(kept) > limit else flat[:limit]
    opened = kept.rfind("\u2039", max(len(kept) - 84, 0))
    return f"{kept[:opened].rstrip() if opened > kept.rfind(chr(0x203A)) else kept} ..."


class SearchPrompt(Prompt):
    template = (
        "Answer this question. You can search a collection of passages first, and you have {max_turns} turns in "
        "all, the answer's included. Answer in as few words as you can.\n\n"
        "Question: {task_description}\n\n"
        "Your latest turns:\n{memory_context}"
    )
    follow_up_template = "{current_observation}\n\n{last_call}"
    history = "all"
    command_tags = ("search", "answer")
    tools = (
        Tool("search", "Search the passages.", "query", "search[{}]"),
        Tool("answer", "Give the final answer, in a few words.", "answer", "answer[{}]"),
    )
    placeholders = (*Prompt.placeholders, "memory_context")

    def fields(self, view: View) -> dict[str, str]:
        turn, limit = view.info["turn"], view.info.get("max_turns")
        # A search is shown with what it found, which is the observation of the turn after it.
        results = [*(past.observation for past in view.past), view.observation][1:]
        steps = enumerate(zip(view.past, results, strict=True), turn - len(view.past) + 1)
        return super().fields(view) | {
            "memory_context": "\n".join(
                self.format_step(n, Exchange(found, past.command)) for n, (past, found) in steps
            ),
            "max_turns": str(limit),
            "last_call": "This is your last turn, so answer now." if turn + 1 == limit else "",
        }

    def format_step(self, number: int, step: Exchange) -> str:
        return f"Turn {number}: {self.write_command(step.command) or '(no command)'}\n{step.observation}"

    def format_observation(self, observation: str, info: Info) -> str:
        is_result = info["turn"] and (observation == NOTHING_FOUND or any(read_results(observation)))
        return f"<information>{self.format_results(observation)}</information>" if is_result else observation

    def format_results(self, results: str) -> str:
        return results

    def how_to_reply(self) -> str:
        if self.style.use_tools:
            return super().how_to_reply()
        return (
            f"{super().how_to_reply().partition(' Then ')[0]} Then give either a query between <search> and "
            "</search>, whose results come in <information>, or the answer between <answer> and </answer>."
        )

    def read_command(self, answer: str) -> str:
        block = self._block(answer)
        return f"{block.tag}[{block.content}]" if block else ""

    def echo(self, reply: Reply, command: str) -> str:
        """Without what followed the first block, which is mostly invented results."""
        answer = split_reasoning(reply.text)[1]
        block = self._block(answer)
        return reply.text.removesuffix(answer[block.end :]) if block else reply.text

    def write_command(self, command: str) -> str:
        parts = _COMMAND.fullmatch(command)
        return f"<{parts[1]}>{parts[2]}</{parts[1]}>" if parts else command

    def _random_command(self, info: Info, rng: Random) -> str:
        return f"{rng.choice(self.command_tags)}[{self._random_words(info, rng, most=3)}]"


class ArlarenaSearchPrompt(SearchPrompt):
    def parse(self, reply: Reply) -> Parsed:
        """A search wins over an answer. A reply with two blocks is badly formed, and still runs."""
        if self.style.use_tools:
            return super().parse(reply)
        text = as_written(reply)
        block = first_block(text, "search") or first_block(text, "answer")
        reasoned = bool(split_reasoning(text)[0]) or not self.style.think_required
        command = f"{block.tag}[{block.content}]" if block else ""
        return Parsed(command, bool(block) and reasoned and len(_OPENING_TAG.findall(text)) == 1)

    def format_step(self, number: int, step: Exchange) -> str:
        return f"Step {number}:{self.write_command(step.command)} {step.observation}\n"

    def format_results(self, results: str) -> str:
        found = enumerate(read_results(results), 1)
        lines = "".join(f'Doc {number}: "{title}"\n{text}\n' for number, (title, text) in found)
        return json.dumps({"result": lines or results}, ensure_ascii=False)
