"""WebShop's prompts: our own, and those of the `arlarena` and `react` protocols."""

import ast
import json
from collections.abc import Sequence
from random import Random

from arlenvs.core.prompt import Parsed, Prompt, Templates, View
from arlenvs.core.types import Advice, Info, Reply, Tool
from arlenvs.envs.arlarena import ArlarenaPrompt
from arlenvs.envs.webshop.rules import SEARCH_ACTION, SEPARATOR
from arlenvs.errors import DataError

_LONGEST_ARLARENA_PROMPT = 13_000
_LONGEST_REACT_PROMPT = 6400


class WebshopPrompt(Prompt):
    template = (
        "You are in an online shop, and must buy the product that best fits a request. search[words] lists "
        "products, and click[name] presses a button, opens a product or picks an option. Pick the options "
        "before click[buy now], which ends the visit. A page's text does not show which are picked.\n\n"
        "Request: {task_description}\n\n"
        "Your latest turns:\n{action_history}\n\n"
        "Turn {current_step}. The page:\n{current_observation}\n\n"
        "Commands you can give now:\n{admissible_actions}"
    )
    tools = (
        Tool("search", "Search the shop.", "query", "search[{}]"),
        Tool("click", "Click a button, a product or an option.", "name", "click[{}]"),
    )

    def format_observation(self, observation: str, info: Info) -> str:
        """The page after the instruction, with each part in quotes, as ARLArena shortens it."""
        parts = observation.split(SEPARATOR)
        if info["instruction"] not in parts:
            return observation
        return SEPARATOR.join(f"'{part}'" for part in parts[parts.index(info["instruction"]) + 1 :])

    def _random_command(self, info: Info, rng: Random) -> str:
        command = super()._random_command(info, rng)
        return f"search[{self._random_words(info, rng, most=4)}]" if command == SEARCH_ACTION else command


class ArlarenaWebshopPrompt(ArlarenaPrompt, WebshopPrompt):
    def format_actions(self, actions: Sequence[str]) -> str:
        # It also lists the start page's search button, though a click on that does nothing.
        listed = [*actions, "click[search]"] if actions and actions[0].startswith("search[") else actions
        return "\n".join(f"'{action}'," for action in listed)

    def render(self, view: View) -> str:
        text = super().render(view)
        return text if len(text) <= _LONGEST_ARLARENA_PROMPT else super().render(view._replace(past=()))


class ReactWebshopPrompt(WebshopPrompt):
    """ReAct's example and then the end of the transcript, for a model to continue. It goes with `pages="react"`."""

    history = 14

    @classmethod
    def read_templates(cls, text: str, origin: str) -> Templates:
        """The example is `prompt1` of ReAct's notebook, which is never run. Any other file is itself the example."""
        if not origin.lower().endswith(".ipynb"):
            return Templates(text)
        try:
            cells = ("".join(cell["source"]) for cell in json.loads(text)["cells"])
            (statement,) = ast.parse(next(cell for cell in cells if "\nprompt1 = " in f"\n{cell}")).body
            return Templates(statement.value.value + "")  # type: ignore[attr-defined]
        except (ValueError, LookupError, TypeError, AttributeError, StopIteration, SyntaxError, RecursionError):
            raise DataError(f"{origin} is not ReAct's WebShop.ipynb, which has a cell that sets prompt1.") from None

    def render(self, view: View) -> str:
        example = self.style.templates.main if self.style.templates else ""
        first, *results = *(past.observation for past in view.past), view.observation
        turns = (f" {past.command}{self._answered(result)}" for past, result in zip(view.past, results, strict=True))
        transcript = f"{first}\n\nAction:{''.join(turns)}"
        room = _LONGEST_REACT_PROMPT - len(example)
        return example + (transcript[-room:] if room > 0 else transcript)

    def follow_up(self, view: View) -> str:
        return self._answered(view.observation)

    def format_observation(self, observation: str, info: Info) -> str:
        return observation

    def parse(self, reply: Reply) -> Parsed:
        command = reply.text.lstrip(" ").partition("\n")[0]
        return Parsed(command, bool(command))

    def echo(self, reply: Reply, command: str) -> str:
        return f" {command}"

    def write(self, advice: Advice, turn: int) -> Reply:
        return Reply(f" {advice.command}", finish_reason="stop")

    def _answered(self, observation: str) -> str:
        return f"\nObservation: {observation}\n\nAction:"
