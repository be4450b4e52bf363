"""Search's prompts: our own, and the `arlarena` protocol's. Both read `<search>` and `<answer>` tags."""

import json
import re

from arlenvs.core.arlarena import as_written
from arlenvs.core.messages import Reply
from arlenvs.core.prompt import Exchange, Parsed, Prompt, View
from arlenvs.core.steps import Info
from arlenvs.core.tags import first_block, split_reasoning
from arlenvs.core.tools import Tool
from arlenvs.envs.search.results import NOTHING_FOUND, read_results

_COMMAND = re.compile(r"(search|answer)\[(.*)\]", re.DOTALL)
_OPENING_TAG = re.compile(r"<(search|answer)>", re.IGNORECASE)


class SearchPrompt(Prompt):
    template = (
        "Answer this question. You can search a collection of passages first, and you have {max_turns} turns in "
        "all, the answer's included. Answer in as few words as you can.\n\n"
        "Question: {task_description}\n\n"
        "Your latest turns:\n{memory_context}"
    )
    follow_up_template = "{current_observation}\n\n{last_call}"
    history = "all"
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
        block = first_block(answer, "search", "answer")
        return f"{block.tag}[{block.content}]" if block else ""

    def echo(self, reply: Reply, command: str) -> str:
        """Without what followed the first block, which is mostly invented results."""
        answer = split_reasoning(reply.text)[1]
        block = first_block(answer, "search", "answer")
        return reply.text.removesuffix(answer[block.end :]) if block else reply.text

    def write_command(self, command: str) -> str:
        parts = _COMMAND.fullmatch(command)
        return f"<{parts[1]}>{parts[2]}</{parts[1]}>" if parts else command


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
