"""How an environment is put to a model through templates with `{placeholders}`, and how the model's reply is read."""

import ast
import re
import string
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import ClassVar, Literal, NamedTuple

from arlenvs.core.tags import Block, first_block, meant_block, split_reasoning, with_block_closed
from arlenvs.core.types import Advice, Edition, Info, Reply, Tool
from arlenvs.errors import DataError, unknown

# Stands where the picture goes, until the text becomes a message.
IMAGE_MARK = "\ufffc"

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_FORMAT_TOKEN = re.compile(r"\{\{|\}\}|\{([A-Za-z_]\w*)\}")
# Braces after a LaTeX command, as in \boxed{answer}, are the author's own.
_LATEX_GROUP = re.compile(r"\\[A-Za-z]+(\{\w*\})+")
_CONSTANT_ROLES = {"_VISUAL_TEMPLATE": "visual", "_TEMPLATE_NO_HIS": "first", "_TEMPLATE": "main"}
History = int | Literal["all"]
_QUOTED_COMMAND_CHARS = 300
_CACHED_TEMPLATES = 256


@dataclass(frozen=True, slots=True)
class Templates:
    """The text of a prompt, with its variants for a turn without history and for pictures."""

    main: str
    first: str | None = None
    visual: str | None = None

    @classmethod
    def from_python(cls, source: str, origin: str) -> "Templates":
        """Read the string constants of a prompt file in ARLArena's form. The file is never executed."""
        try:
            statements = ast.parse(source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise DataError(f"{origin} is not valid Python: {error}") from None
        found: dict[str, str] = {}
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(text))):
                    roles = (role for suffix, role in _CONSTANT_ROLES.items() if name.endswith(suffix))
                    if role := next(roles, None):
                        found.setdefault(role, text)
        if "main" not in found:
            raise DataError(f"{origin} has no string constant named <NAME>_TEMPLATE.")
        return cls(**found)

    def check(self, known: Collection[str], origin: str) -> None:
        for text in (self.main, self.first or "", self.visual or ""):
            for name in _FORMAT_TOKEN.findall(_LATEX_GROUP.sub("", text)):
                if name and name not in known:
                    problem = unknown("placeholder", name, known)
                    raise DataError(f"{origin}: {problem} For plain braces, write {{{{{name}}}}}.")


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Fill a template as `str.format` would. One that has stray braces, as JSON does, keeps them all."""
    return "".join([fields.get(name, text) for text, name in _pieces(template)])


def fill_paragraphs(template: str, fields: Mapping[str, str]) -> str:
    """Fill a template, leaving out each paragraph that has an empty field."""
    empty = frozenset([name for name, value in fields.items() if value == ""])
    return fill(_without_paragraphs(template, empty), fields)


@lru_cache(_CACHED_TEMPLATES)
def _without_paragraphs(template: str, empty: frozenset[str]) -> str:
    paragraphs = template.split("\n\n")
    return "\n\n".join(paragraph for paragraph in paragraphs if empty.isdisjoint(_PLACEHOLDER.findall(paragraph)))


@lru_cache(_CACHED_TEMPLATES)
def _pieces(template: str) -> list[tuple[str, str]]:
    """Each piece of text, with the name of the field that takes its place, if it is a placeholder."""
    has_stray_braces = re.search("[{}]", _FORMAT_TOKEN.sub("", template))
    pieces = []
    end = 0
    for token in (_PLACEHOLDER if has_stray_braces else _FORMAT_TOKEN).finditer(template):
        pieces += [(template[end : token.start()], ""), (token[0], token[1]) if token[1] else (token[0][0], "")]
        end = token.end()
    return [*pieces, (template[end:], "")]


class Exchange(NamedTuple):
    """A past turn: what the model saw, and the command that it gave."""

    observation: str
    command: str


class View(NamedTuple):
    """All that a prompt may read. None of it is hidden state, so it also serves a remote environment."""

    observation: str
    info: Info
    past: Sequence[Exchange]  # the turns to show, oldest first


class Parsed(NamedTuple):
    """What a `Prompt` has read out of a reply."""

    command: str  # empty if the reply has none
    format_valid: bool


@dataclass(frozen=True, slots=True)
class Style:
    """The choices made in `Chat(...)` that a prompt follows."""

    think_required: bool = False
    use_tools: bool = False
    images: bool = False
    show_actions: bool = True
    templates: Templates | None = None  # a user's or a protocol's text, in place of `Prompt.template`
    wording: Edition = "current"
    reading: Edition = "current"


class Prompt:
    """The default prompt, which suits any environment. Subclass it to change the words or the parsing.

    Args:
        style: What the options of `Chat` ask of the prompt. `Chat` makes the prompt, and passes this.

    Attributes:
        template: The text of a whole prompt. A paragraph with an empty field is left out, and the instructions on
            how to reply are added at the end.
        follow_up_template: The text of each later message, where turns are appended to one conversation.
        history: The default of the chat option `history`.
        command_tags: The tags that hold a command in a reply.
        tools: The tools that give commands when the chat option `actions` is "tools".
        placeholders: The fields that a template may use.
    """

    template: ClassVar[str] = (
        "You are carrying out a task by giving one command at a time.\n\n"
        "Task: {task_description}\n\n"
        "Your latest turns:\n{action_history}\n\n"
        "Turn {current_step}. You see:\n{current_observation}\n\n"
        "Commands you can give now:\n{admissible_actions}"
    )
    follow_up_template: ClassVar[str] = "{current_observation}\n\nCommands you can give now:\n{admissible_actions}"
    history: ClassVar[History] = 2
    command_tags: ClassVar[tuple[str, ...]] = ("action",)
    tools: ClassVar[tuple[Tool, ...]] = (Tool("act", "Give one command.", "command"),)
    placeholders: ClassVar[tuple[str, ...]] = (
        "task_description",
        "step_count",
        "history_length",
        "action_history",
        "current_step",
        "current_observation",
        "admissible_actions",
        "available_actions",
    )

    def __init__(self, style: Style) -> None:
        self.style = style

    @classmethod
    def read_templates(cls, text: str, origin: str) -> Templates:
        """Read a template file: plain text, or Python constants in ARLArena's form.

        Args:
            text: The file's content.
            origin: Its name, which says which of the two it is.

        Raises:
            DataError: It is empty, or has a placeholder that is not among `placeholders`.
        """
        if not text.strip():
            raise DataError(f"The template {origin} is empty.")
        is_python = origin.lower().endswith(".py")
        templates = Templates.from_python(text, origin) if is_python else Templates(text.rstrip())
        templates.check(cls.placeholders, origin)
        return templates

    def render(self, view: View) -> str:
        """The whole text of a prompt for `view`, with the task, the past turns and the observation."""
        fields = self.fields(view)
        templates = self.style.templates
        if templates is None:
            return f"{fill_paragraphs(self.template, fields)}\n\n{self._reminder(view)}".rstrip()
        text = templates.main if view.past else templates.first or templates.main
        if self.style.images:
            text = templates.visual or text
            if "<image>" in text:
                text = text.replace("<image>", IMAGE_MARK)
                fields = fields | {"current_observation": ""}
        return fill(text, fields)

    def follow_up(self, view: View) -> str:
        """The next message for `view` where turns are appended. It shows only what the last command brought."""
        text = fill_paragraphs(self.follow_up_template, self.fields(view))
        return text if view.info["format_valid"] else f"{text}\n\n{self._reminder(view)}"

    def fields(self, view: View) -> dict[str, str]:
        """The text of each placeholder for this turn. A subclass adds its own, and lists them in `placeholders`."""
        turn = view.info["turn"]
        actions = self.format_actions(view.info.get("actions", ())) if self.style.show_actions else ""
        first = turn - len(view.past) + 1
        return {
            "task_description": view.info["instruction"],
            "step_count": str(turn),
            "history_length": str(len(view.past)),
            "action_history": "\n".join(self.format_turn(n, past) for n, past in enumerate(view.past, first)),
            "current_step": str(turn + 1),
            "current_observation": IMAGE_MARK if self.style.images else view.observation,
            "admissible_actions": actions,
            "available_actions": actions,
        }

    def format_observation(self, observation: str, info: Info) -> str:
        """An observation as the model is shown it, now and in later history."""
        return observation

    def format_actions(self, actions: Sequence[str]) -> str:
        """The admissible commands as the prompt lists them."""
        return "\n".join(actions)

    def format_turn(self, number: int, past: Exchange) -> str:
        """A `past` turn as a window of history shows it. The first turn has the `number` 1."""
        command = past.command[:_QUOTED_COMMAND_CHARS].replace(IMAGE_MARK, "") or "(your reply had no command)"
        if self.style.images:
            return f"Turn {number} command: {command}"
        return f"Turn {number} observation:\n{past.observation}\nTurn {number} command: {command}"

    def how_to_reply(self) -> str:
        """The sentences that tell the model the form of a reply."""
        think = "First reason" if self.style.think_required else "You may first reason"
        act = "call one tool" if self.style.use_tools else "give one command between <action> and </action>"
        return f"{think} between <think> and </think>. Then {act}."

    def parse(self, reply: Reply) -> Parsed:
        """The command of a reply, and whether the reply has the form that was asked for."""
        reasoning, answer = split_reasoning(reply.text)
        command = self._read_call(reply) if self.style.use_tools else self.read_command(answer)
        # A reply that a limit cut short may have lost a part of its command too.
        if not (command or self.style.use_tools or reply.cut_short or self.style.reading == "classic"):
            return Parsed(self.clean(self.read_command(self.complete_command(answer))), False)
        reasoned = bool(reasoning or (reply.reasoning or "").strip())
        return Parsed(self.clean(command), bool(command) and (reasoned or not self.style.think_required))

    def read_command(self, answer: str) -> str:
        """The command in a reply whose reasoning has been dropped, or an empty string."""
        block = self._block(answer)
        return block.content if block else ""

    def complete_command(self, answer: str) -> str:
        """Add the closing tag that `answer` may lack. It is tried on a reply in which no command was found."""
        return with_block_closed(answer, *self.command_tags)

    def format_error(self, reply: Reply, parsed: Parsed) -> str:
        """A sentence that tells the model what was wrong with `reply`, which `parse` read as `parsed`."""
        reasoning, answer = split_reasoning(reply.text)
        if reply.too_long:
            return "Your last reply was too long to be read."
        if parsed.command:
            if self.style.think_required and not (reasoning or reply.reasoning):
                return "Your last reply had no reasoning."
            if self.complete_command(answer) != answer:
                return "Your last reply did not close its command."
            return "Your last reply did not have the form that is asked for."
        if reply.cut_short:
            return "Your last reply was cut off before its command, so keep the next one shorter."
        if self.style.use_tools:
            tools = " and ".join(f"{tool.name}({tool.parameter})" for tool in self.tools)
            return f"Your last reply had no {'valid ' if reply.tool_calls else ''}tool call. You can call {tools}."
        if self.read_command(reasoning):
            return "Your last reply had its command inside <think>, where it is not read."
        return "Your last reply had no command in the form that is asked for, so nothing was done."

    def clean(self, command: str) -> str:
        """A command as the environment spells it."""
        return command

    def is_valid(self, command: str, info: Info) -> bool:
        """Whether the turn that played `command` counts as valid. `info` is that of its step."""
        return bool(command and info["valid"])

    def echo(self, reply: Reply, command: str) -> str:
        """The text by which later prompts show `reply`, from which `command` was read. By default it is all of it."""
        return reply.text

    def write(self, advice: Advice, turn: int) -> Reply:
        """The reply that a model would write for the command and reason in `advice`. `turn` numbers its tool call."""
        thought = f"<think>{advice.reason}</think>" if advice.reason else ""
        if not advice.command:
            return Reply(thought, finish_reason="stop")
        if not self.style.use_tools:
            return Reply(thought + self.write_command(advice.command), finish_reason="stop")
        calls = filter(None, (tool.write(advice.command, f"call_{turn}") for tool in self.tools))
        return Reply(thought, tool_calls=tuple(calls)[:1], finish_reason="tool_calls")

    def write_command(self, command: str) -> str:
        """A command as it stands in a reply. It is the reverse of `read_command`."""
        return f"<action>{command}</action>"

    def specimen(self) -> list[str]:
        """The prompt's texts, rendered for made-up turns. A resumed run compares them, to notice a changed prompt."""
        words = [self.template, self.follow_up_template, repr(self.style.templates)]
        info = {"task_id": "", "instruction": "task", "turn": 1, "actions": ["a", "b"], "format_valid": False}
        view = View("now", info, [Exchange("before", "a")])
        with suppress(Exception):  # a user's prompt may need its own environment's real observations
            words += [self.render(view._replace(past=())), self.render(view), self.follow_up(view)]
        return words

    def _random_command(self, info: Info, rng: Random) -> str:
        """For the policy that plays by chance."""
        command: str = rng.choice(info.get("actions") or string.ascii_lowercase)
        return command

    def _random_words(self, info: Info, rng: Random, most: int) -> str:
        words = re.findall(r"\w+", info["instruction"]) or ["anything"]
        return " ".join(rng.sample(words, rng.randint(1, min(most, len(words)))))

    def _reminder(self, view: View) -> str:
        return " ".join(filter(None, (view.info.get("format_error"), self.how_to_reply())))

    def _block(self, answer: str) -> Block | None:
        return (first_block if self.style.reading == "classic" else meant_block)(answer, *self.command_tags)

    def _read_call(self, reply: Reply) -> str:
        commands = (tool.read(call) for call in reply.tool_calls[:1] for tool in self.tools)
        return next(filter(None, commands), "")
