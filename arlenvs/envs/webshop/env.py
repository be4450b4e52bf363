"""WebShop as an environment."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

from arlenvs._support.hashing import stable_hash
from arlenvs._support.settings import Location
from arlenvs._support.threads import shared
from arlenvs.core.env import Env, Hook, Options, Pixels
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.datasets.catalogue import locate
from arlenvs.datasets.files import stamp
from arlenvs.envs.webshop import react, rules
from arlenvs.envs.webshop.expert import advise
from arlenvs.envs.webshop.generator import builtin_source
from arlenvs.envs.webshop.goals import reward
from arlenvs.envs.webshop.nouns import Method, spacy_model
from arlenvs.envs.webshop.prompt import WebshopPrompt
from arlenvs.envs.webshop.rules import State
from arlenvs.envs.webshop.shop import SPLITS, Shop, Split, World
from arlenvs.envs.webshop.solver import solve
from arlenvs.envs.webshop.sources import files_source
from arlenvs.errors import DataError, MissingExtraError

if TYPE_CHECKING:
    from arlenvs.envs.webshop.site.browser import Browser

# Up to here a search takes well under a millisecond, which is less than the trip to a thread.
_QUICK_CATALOGUE = 20_000


class WebshopOptions(Options):
    goals: Literal["synthetic", "human"] = Field("synthetic", description="synthetic or human instructions")
    world_seed: int = Field(0, ge=0, description="draws the hidden prices and the price caps")
    split_by: Literal["index", "product"] | None = Field(None, description="index, as published, or product")
    winnable_only: bool = Field(False, description="leave out goals that their own product cannot win")
    nouns: Method = Field("table", description="how a title's nouns are found: table, rule or spacy")
    pages: Literal["text", "react"] = Field("text", description="text, or react for ReAct's pages and commands")
    browser: bool = Field(False, description="play the site in Chromium, with screenshots")
    chromium: Location | None = Field(None, description="the browser's path, if it is not on PATH")

    neutral = local = ("browser", "chromium")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.render_mode == "rgb_array" and not self.browser:
            raise ValueError("render_mode='rgb_array' gives screenshots, so it needs browser=True")
        if self.pages == "react" and self.browser:
            raise ValueError("pages='react' is a form of text, and does not go with browser=True")
        if self.split_by == "index" and self.data in (None, "builtin"):
            raise ValueError("the built-in goals are always split by product")
        return self


class WebshopEnv(Env[State]):
    """Search a shop, read its pages, and buy the product that an instruction describes."""

    metadata = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012
    options_type = WebshopOptions
    options: WebshopOptions
    prompt = WebshopPrompt
    stands_in = reads_data = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.shop = self._world.shop
        self.blocks = self.options.browser or self.options.nouns == "spacy" or len(self.shop) > _QUICK_CATALOGUE
        self._in_browser = self.options.browser
        if self.options.nouns == "spacy":
            spacy_model()
        if self._in_browser:
            self._browser()
        else:
            self.metadata = self.metadata | {"render_modes": ["ansi"]}

    @cached_property
    def _world(self) -> World:
        path = None if self.data == "builtin" else locate("webshop", self.data)[0]
        world = _load_world(_load_shop(path, path and _stamp(path)), self.options.goals, self.options.world_seed)
        if not len(world):
            needed = "items_human_ins.json" if self.options.goals == "human" else "items_ins_v2.json"
            raise DataError(
                f"{self.data} has no {self.options.goals} instructions for its products. They come in {needed}."
            )
        return world

    @property
    def _pages(self) -> ModuleType:
        return react if self.options.pages == "react" else rules

    @property
    def _by_product(self) -> bool:
        return self.data == "builtin" or self.options.split_by == "product"

    def _split(self, name: str) -> Split:
        prefix = "builtin/" if self.data == "builtin" else "goal/"
        return _load_split(self._world, name, self._by_product, self.options.winnable_only, prefix)

    def default_max_turns(self) -> int:
        return 15

    def list_splits(self) -> Sequence[str]:
        return [name for name in SPLITS if name == "all" or self._split(name).tasks]

    def load_tasks(self, split: str) -> Sequence[Task]:
        return self._split(split).tasks

    def skipped(self) -> Mapping[str, int]:
        left_out = self._split(self.split).unwinnable_left_out
        return dict(self._world.shop.facts["skipped"]) | ({"goal that cannot be won": left_out} if left_out else {})

    def data_fingerprint(self) -> str:
        return str(self.shop.facts["goals"][self.options.goals]["fingerprint"])

    def rule_options(self) -> dict[str, Any]:
        """With the source that the nouns really come from, since it can change a reward."""
        nouns, in_table = self.options.nouns, self.shop.facts["titles_in_table"]
        source = (
            "rule" if nouns == "rule" or not in_table else "table" if in_table == len(self.shop) else "table and rule"
        )
        if nouns == "spacy":
            source = f"en_core_web_sm {spacy_model().meta['version']}"
        options = super().rule_options()
        if self.options.pages == "text":  # as the first release recorded it
            del options["pages"]
        return options | {"split_by": "product" if self._by_product else "index", "noun_source": source}

    def choose_task(self, options: Mapping[str, Any]) -> Task:
        if options.get("task") is None and options.keys() <= {"task"}:
            return self._split(self.split).draw(self.np_random.random())
        return super().choose_task(options)

    def start(self, task: Task) -> Start[State]:
        self._goal = self._world.goal(task.data)
        state, instruction = State(draw=stable_hash(task.id) % 2**32), self._goal.instruction.strip()
        observation = self._pages.page_text(self.shop, state, instruction, 0)
        return Start(state, observation, instruction, self._pages.admissible(self.shop, state))

    def transition(self, state: State, command: str) -> Step[State]:
        move = react.read(self.shop, state, command) if self._pages is react else react.Move(command)
        after = None if move.command is None else rules.follow(self.shop, state, move.command)
        if after is not None and self._in_browser:
            after = self._browser().play(self.in_text(), command)
        state = after or state
        done = state.page == "done"
        score = self._reward(state)[0] if done else 0.0
        observation = move.answer or self._pages.page_text(self.shop, state, self._goal.instruction, score)
        valid = move.valid if move.command is None else after is not None
        bought = self.shop.product(state.product).asin if done else None
        actions = self._pages.admissible(self.shop, state)
        return Step(state, observation, score, done, score == 1, score, valid, actions, bought)

    def metrics(self) -> Mapping[str, float]:
        return {"bought": 1, **self._reward(self.state)[1]} if self.state.page == "done" else {"bought": 0}

    def solve(self) -> list[str] | None:
        if self.state.page == "done":
            return [] if self.info["success"] else None
        plan_from = partial(solve, self.shop, self._goal, reward_of=lambda state: self._reward(state)[0])
        return react.shortest(self.shop, self.state, plan_from) if self._pages is react else plan_from(self.state)

    def _is_dead_end(self) -> bool:
        """Its `distance` is infinite only once the episode is done."""
        return False

    def distance(self) -> float | None:
        return math.inf if self.state.page == "done" and not self.info["success"] else super().distance()

    def expert(self) -> Advice | None:
        info = self.info
        if self.state.page == "done":
            return None
        advice = advise(self.shop, self.state, info["instruction"], self.max_turns - info["turn"])
        if advice is None or self._pages is rules:
            return advice
        actions = react.spell(self.shop, self.state, [advice.command])
        return advice._replace(command=actions[0]) if actions else None

    def has(self, hook: Hook) -> bool:
        return self._in_browser if hook == "picture" else super().has(hook)

    def picture(self) -> Pixels | None:
        return self._browser().screenshot(self.in_text()) if self._in_browser else None

    def in_text(self) -> Self:
        """A fork that plays without the browser, which is what the site itself runs."""
        twin = self.fork()
        twin._in_browser = False
        return twin

    def _reward(self, state: State) -> tuple[float, dict[str, float]]:
        product, price = self.shop.product(state.product), float(self._world.prices[state.product])
        return reward(self._goal, product, [value for _, value in state.selected], price, self.options.nouns)

    def _browser(self) -> "Browser":
        try:
            from arlenvs.envs.webshop.site.browser import shared_browser
        except ImportError:
            raise MissingExtraError("browser=True", "browser") from None
        return shared_browser(self.options.chromium)


def _stamp(path: Path) -> object:
    """A products file stands for its neighbours too."""
    return (
        stamp(path)
        if path.is_dir()
        else tuple(stamp(file) for file in sorted(path.parent.glob("items_*")) if file.is_file())
    )


@shared(keep=4)
def _load_shop(path: Path | None, _stamp: object) -> Shop:
    return Shop(builtin_source() if path is None else files_source(path))


_load_world = shared(keep=8)(World)
_load_split = shared(keep=64)(Split)
