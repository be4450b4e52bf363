"""BFCL as an environment."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from pydantic import Field, field_validator

from arlenvs._support.hashing import fingerprint
from arlenvs.core.calls import calls_command, calls_in
from arlenvs.core.env import Options
from arlenvs.core.tasks import Tasks
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.envs.bfcl import wheel
from arlenvs.envs.bfcl.attempts import Attempt, MultiTurn, SingleTurn, text_of
from arlenvs.envs.bfcl.benchmark import SPLITS, Benchmark, Doc, Entry, as_tool, split_of
from arlenvs.envs.bfcl.builtin import builtin_benchmark
from arlenvs.envs.bfcl.pool import FromPool, library_of
from arlenvs.envs.bfcl.prompt import BfclPrompt
from arlenvs.errors import OptionError, unknown
from arlenvs.tools.env import Frozen, ToolEnv

# The longest task has 8 turns of up to 21 replies, so this limit ends no episode before the original would.
_MOST_REPLIES = 200
_MOST_REPLIES_IN_POOL = 8


class BfclOptions(Options):
    categories: tuple[str, ...] = Field((), description="keep only these, as in parallel,multi_turn_base")
    pool: bool = Field(False, description="hide the functions in a library that the model must search")
    strict_waiting: bool = Field(False, description="check the turns in which the model should wait; for training")

    @field_validator("categories", mode="before")
    @classmethod
    def _listed(cls, categories: Any) -> Any:
        return [name.strip().lower() for name in categories.split(",")] if isinstance(categories, str) else categories


class State(NamedTuple):
    commands: tuple[str, ...] = ()  # all else follows from these; a plain reply stands as an empty string


class BfclEnv(ToolEnv[State]):
    """Call the right functions with the right arguments, as the Berkeley Function Calling Leaderboard judges it."""

    options_type = BfclOptions
    options: BfclOptions
    prompt = BfclPrompt

    def __init__(self, **options: Any) -> None:
        self._live: tuple[State, Attempt] | None = None
        super().__init__(**options)

    def default_max_turns(self) -> int:
        return _MOST_REPLIES_IN_POOL if self.options.pool else _MOST_REPLIES

    def list_splits(self) -> Sequence[str]:
        return (*SPLITS, "all")

    def load_tasks(self, split: str) -> Sequence[Task]:
        known = self._benchmark.categories
        for category in self.options.categories:
            if category not in known:
                raise OptionError(unknown("category", category, known))
            if self.options.pool and ("relevance" in category or "multi_turn" in category):
                raise OptionError(f"A pool has only the single-turn tasks that need a call, and so no {category}.")
        return _tasks(self._benchmark, split, self.options.categories, self.options.pool)

    def find_task(self, task_id: str) -> Task | None:
        """Where no split was asked for, any of the benchmark's ids will do."""
        return super().find_task(task_id) or (None if self.options.split else self._tasks_of("all").find(task_id))

    def data_fingerprint(self) -> str:
        return fingerprint([self._benchmark.fingerprint, self.options.pool])

    def start(self, task: Task) -> Start[State]:
        self._entry: Entry = task.data
        self._live = None
        text = text_of(self._attempt_at(State()).said)
        return Start(State(), text, text)

    def transition(self, state: State, command: str) -> Step[State]:
        attempt = self._attempt_at(state)
        self._live = None  # in case it is interrupted
        observation = attempt.play(command)
        state = State((*state.commands, _stored(command)))
        self._live = (state, attempt)
        is_won = attempt.is_done and not attempt.error_type
        return Step(state, observation, float(is_won), done=attempt.is_done, success=is_won, valid=attempt.is_valid)

    def metrics(self) -> Mapping[str, float]:
        return self._attempt_at(self.state).metrics()

    def solve(self) -> list[str] | None:
        attempt = self._attempt_at(self.state)
        if attempt.is_done:
            return None if attempt.error_type else []
        return attempt.plan()

    def distance(self) -> float | None:
        return math.inf if self._attempt_at(self.state).error_type else super().distance()

    def expert(self) -> Advice | None:
        """The published answer, which is meant to follow from the request. In a pool, it first searches by that."""
        attempt = self._attempt_at(self.state)
        plan = None if "stop_reason" in self.info else attempt.plan()
        if plan and isinstance(attempt, FromPool):
            if search := attempt.own_search():
                return Advice(search, "I must find a tool for this first.")
            plan = plan if len(plan) == 1 else None  # the rest of the way goes by names that it has not seen
        if not plan:
            return None
        names = ", ".join(dict.fromkeys(call["name"] for call in calls_in(plan[0])))
        return Advice(plan[0], f"The request calls for {names}." if names else "No call is needed now.")

    def fork(self) -> Self:
        twin = super().fork()
        twin._live = self._live and (self._live[0], self._live[1].fork())
        return twin

    @cached_property
    def _benchmark(self) -> Benchmark:
        return builtin_benchmark() if self.data == "builtin" else wheel.published(self.data)

    def _attempt_at(self, state: State) -> Attempt:
        """After a restore, it is made again from the commands."""
        if self._live is None or self._live[0] != state:
            attempt = self._new_attempt()
            for command in state.commands:
                attempt.play(command)
            self._live = (state, attempt)
        return self._live[1]

    def _new_attempt(self) -> Attempt:
        if self.options.pool:
            return FromPool(self._entry, library_of(self._benchmark))
        if self._entry.is_multi_turn:
            return MultiTurn(self._entry, self._benchmark, strict_waiting=self.options.strict_waiting)
        return SingleTurn(self._entry, self._entry.functions)

    def _step_info(self, step: Step[State], *, has_ended: bool) -> Mapping[str, Any]:
        attempt = self._attempt_at(step.state)
        if has_ended:
            return {"tools": [], "error_type": attempt.error_type}
        info = {"tools": _frozen(_Docs(attempt.functions), True).copy(), "request": attempt.request}
        if attempt.said:
            info["messages"] = [dict(message) for message in attempt.said]
        if attempt.new_functions:
            info["new_functions"] = _frozen(_Docs(attempt.new_functions), False).copy()
        if not step.state.commands:
            info["system_prompt"] = self._benchmark.wording.system_prompt
        return info

    def _fork_to_reset(self) -> Self:
        twin = super().fork()
        twin._live = None
        return twin


def _stored(command: str) -> str:
    """A lone surrogate, which a snapshot cannot hold, stands as its JSON escape."""
    calls = calls_in(command)
    return calls_command(calls).encode(errors="backslashreplace").decode() if calls else ""


@lru_cache(16)
def _tasks(benchmark: Benchmark, split: str, categories: tuple[str, ...], pool: bool) -> Tasks:
    scenarios = benchmark.scenarios
    splits = library_of(benchmark).splits if pool else {key: split_of(name) for key, name in scenarios.items()}
    tasks = []
    for entry in benchmark.entries:
        is_in_split = entry.id in splits and split in ("all", splits[entry.id])
        if is_in_split and (not categories or entry.category in categories):
            tags = {"category": entry.category, "cluster": scenarios[entry.id]}
            seen = {"tools": "unseen" if splits[entry.id] == "test" else "seen"} if pool else {}
            tasks.append(Task(entry.id, tags | seen, entry))
    return Tasks.of(tasks)


class _Docs(tuple[Doc, ...]):
    """A key for a cache. It hashes by which functions it holds, which is far quicker than by their content."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))


@lru_cache(1024)
def _frozen(docs: _Docs, as_tools: bool) -> Frozen:
    return Frozen(list(map(as_tool, docs)) if as_tools else list(docs))
