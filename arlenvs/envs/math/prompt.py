"""Math's prompt. The command is the whole reply after the reasoning."""

import textwrap
from random import Random

from arlenvs.core.prompt import Parsed, Prompt, View
from arlenvs.core.tags import split_reasoning
from arlenvs.core.types import Info, Reply, Tool, arguments_of
from arlenvs.envs.math import replies

# A small model that is told of Python first writes a program for everything, and does far worse than by reasoning.
_CODE = "For a calculation that is too hard to do by hand, you may {how} to see what it prints. {memory}"
_MEMORY = {
    "fresh": "It has numpy and sympy, and starts afresh each time.",
    "stateful": "It has numpy and sympy. Variables are kept from one program to the next.",
}
_ENDING = "End with the line: The answer is \\boxed{...}"
_GO_ON = "Once you know the answer, end with the line: The answer is \\boxed{...}"

_CLASSIC_CODE = (
    "You can run Python, with numpy and sympy. {how} Print what you want to see. {memory} "
    "A program can finish by calling final_answer(x). "
)
_CLASSIC_MEMORY = {
    "fresh": "Each program starts afresh.",
    "stateful": "Variables are kept from one program to the next.",
}
_CLASSIC_ENDING = "Write your final answer, and only that, in \\boxed{}."


class MathPrompt(Prompt):
    template = (
        "Solve this problem. {rules}\n\n{task_description}\n\nYour latest turns:\n{action_history}\n\n{latest_result}"
    )
    follow_up_template = "{current_observation}"
    history = "all"
    tools = (
        Tool("python", "Run a complete Python program and see what it prints.", "code", "```python\n{}\n```"),
        Tool("answer", "Give the final answer.", "answer", "\\boxed{{}}"),
    )

    def fields(self, view: View) -> dict[str, str]:
        interpreter = view.info.get("interpreter", "none")
        return super().fields(view) | {
            "rules": self._classic_rules(interpreter) if self.style.wording == "classic" else self._rules(interpreter),
            "latest_result": view.observation.strip() if view.info["turn"] else "",
        }

    def follow_up(self, view: View) -> str:
        """After a program's output, a small model forgets the box unless it is told again."""
        text = super().follow_up(view)
        is_reminded = self.style.wording == "classic" or self.style.use_tools or not view.info["format_valid"]
        return text if is_reminded else f"{text.rstrip()}\n\n{_GO_ON}"

    def how_to_reply(self) -> str:
        if self.style.wording == "classic":
            return "First reason between <think> and </think>." if self.style.think_required else ""
        where = "between <think> and </think>" if self.style.think_required else "in words"
        return f"Explain your reasoning step by step {where}. {_ENDING}"

    def parse(self, reply: Reply) -> Parsed:
        command, is_well_formed = super().parse(reply)
        is_text = not (self.style.use_tools and reply.tool_calls)
        if self.style.use_tools and is_text:  # the answer may come as text
            command = split_reasoning(reply.text)[1].strip()
            is_well_formed = replies.boxed_answer(command, classic=self.style.reading == "classic") is not None
        _, code, answer = self._read(command)
        if code is None and not answer and is_text and self.style.reading == "current":
            return Parsed(command if reply.cut_short else self.complete_command(command), False)
        return Parsed(command, is_well_formed and (code is not None or answer is not None))

    def read_command(self, answer: str) -> str:
        return answer.strip()

    def complete_command(self, answer: str) -> str:
        return replies.completed(answer)

    def echo(self, reply: Reply, command: str) -> str:
        """Without what followed the first block, which is mostly an invented result."""
        dropped = command[len(self._read(command).kept) :]
        return reply.text.rstrip().removesuffix(dropped) if dropped else reply.text

    def write_command(self, command: str) -> str:
        return command

    def _random_command(self, info: Info, rng: Random) -> str:
        return f"\\boxed{{{rng.randrange(100)}}}"

    def _rules(self, interpreter: str) -> str:
        if interpreter not in _MEMORY:
            return "No code can be run."
        how = "call the python tool" if self.style.use_tools else "put one program in a ```python block and stop there,"
        return _CODE.format(how=how, memory=_MEMORY[interpreter])

    def _classic_rules(self, interpreter: str) -> str:
        if interpreter not in _CLASSIC_MEMORY:
            return _CLASSIC_ENDING
        in_a_block = "Put one program in a ```python block, and stop there."
        how = "Call the python tool." if self.style.use_tools else in_a_block
        return _CLASSIC_CODE.format(how=how, memory=_CLASSIC_MEMORY[interpreter]) + _CLASSIC_ENDING

    def _read(self, command: str) -> replies.Reading:
        return replies.read(command, classic=self.style.reading == "classic")

    def _read_call(self, reply: Reply) -> str:
        """The code of a call may be indented as a whole, or may bring a fence of its own."""
        command = super()._read_call(reply)
        if self.style.reading == "classic" or not command.startswith("```"):
            return command
        code = str((arguments_of(reply.tool_calls[0]) or {})["code"])
        if code.lstrip().startswith("```"):
            code = replies.read(replies.completed(code)).code or ""
        fence = "````" if "```" in code else "```"
        return f"{fence}python\n{textwrap.dedent(code).strip()}\n{fence}"
