"""One try at a task: a single reply that is matched, or a conversation whose calls are run."""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Self

from arlenvs.core.calls import Call, calls_command, results_observation
from arlenvs.core.types import Message
from arlenvs.envs.bfcl import matching
from arlenvs.envs.bfcl.benchmark import Benchmark, Doc, Entry
from arlenvs.envs.bfcl.python_calls import decoded, is_nested_call
from arlenvs.envs.bfcl.world import FAILED, World
from arlenvs.tools.time_limit import Runner, TimeLimitError

NOTED = "The call was noted."

# The original lets this many replies of one turn make calls, and then one more, which ends the episode.
_MOST_STEPS = 20
_REPLY_SECONDS = 30
_NOTHING_FITS = "None of these functions can do that."
_DONE = "That is done."
_WAITING = "I cannot do that yet, since something that it needs is missing."


class Attempt(ABC):
    """Its attributes are replaced and never changed, so that a shallow copy is a fork.

    Attributes:
        functions: Those that the model has now.
        new_functions: Those of them that have just arrived.
        said: The messages with which the user has just spoken, if they have.
        request: The last thing that the user asked for.
        is_done: Whether it has ended.
        is_valid: Whether the last command was understood.
        error_type: The first thing that went wrong, by the original's name for it.
    """

    def __init__(self, entry: Entry, functions: Sequence[Doc]) -> None:
        self.entry = entry
        self.functions = functions
        self.new_functions = functions
        self.said = entry.turns[0]
        self.request = text_of(self.said)
        self.is_done = False
        self.is_valid = True
        self.error_type: str | None = None
        self._calls = 0
        self._failed_calls = 0

    def play(self, command: str) -> str:
        """Take a reply, and give the observation."""
        self.new_functions = []
        self.said = []
        calls = self._read(command)
        self.is_valid = not any(call["name"] not in self._names for call in calls)
        self._calls += len(calls)
        return self._answer(calls)

    @abstractmethod
    def plan(self) -> list[str] | None:
        """Commands that win from here, made from the published answer, or None if those do not."""

    def fork(self) -> Self:
        """An independent copy."""
        return copy.copy(self)

    def metrics(self) -> dict[str, float]:
        """Named numbers for the report."""
        return {"calls": self._calls, "failed_calls": self._failed_calls}

    @property
    def _names(self) -> list[str]:
        return [doc["name"] for doc in self.functions]

    def _read(self, command: str) -> list[Call]:
        return decoded(command)

    @abstractmethod
    def _answer(self, calls: list[Call]) -> str: ...


class SingleTurn(Attempt):
    """The first reply is matched with the accepted answers. Nothing is run."""

    def plan(self) -> list[str] | None:
        calls = matching.right_calls(self.entry)
        return None if calls is None else [calls_command(calls) if calls else _NOTHING_FITS]

    def _answer(self, calls: list[Call]) -> str:
        self._judge(calls)
        self._failed_calls += sum(call["name"] not in self._names for call in calls)
        return results_observation([NOTED] * len(calls)) if calls else ""

    def _judge(self, calls: list[Call]) -> None:
        self.is_done = True
        self.error_type = matching.error_in(self.entry, calls)


class MultiTurn(Attempt):
    """Each turn of the user's goes on until a reply has no calls. Then it is checked against a twin that ran the gold.

    With `strict_waiting`, a turn whose gold is empty is checked too: nothing may change in it, what it reads counts
    for no later turn, and a function that is held back does not run.
    """

    def __init__(self, entry: Entry, benchmark: Benchmark, *, strict_waiting: bool) -> None:
        held_back = {name for names in entry.held_back.values() for name in names}
        super().__init__(entry, [doc for doc in entry.functions if doc["name"] not in held_back])
        self._more_functions = benchmark.wording.more_functions
        self._is_strict = strict_waiting
        self._world = World(entry, benchmark.backends)
        self._twin = World(entry, benchmark.backends)
        self._turn = 0
        self._steps = 0  # replies with calls, in this turn
        self._results: tuple[str, ...] = ()  # of all turns
        self._may_not_end = False

    def fork(self) -> Self:
        twin = super().fork()
        twin._world = self._world.fork()
        twin._twin = self._twin.fork()
        return twin

    def plan(self) -> list[str] | None:
        """Some of this turn's gold may have been called already, so each of its endings is tried, shortest first."""
        golds = [list(map(self._twin.read_gold, turn)) for turn in self.entry.gold[self._turn :]]
        later = [command for gold in golds[1:] for command in _commands_for(gold)]
        starts = range(len(golds[0]), -1, -1) if self._steps else [0]
        for start in () if self.error_type else starts:
            commands = [*(_commands_for(golds[0][start:]) if golds[0][start:] or not start else [_DONE]), *later]
            trial = self.fork()
            for played, command in enumerate(commands, 1):
                trial.play(command)
                if trial.error_type:
                    break
                if trial.is_done:
                    return commands[:played]
        return None

    def _read(self, command: str) -> list[Call]:
        """In the prompted form the original fails on an empty dict, and so takes the reply for one without calls."""
        calls = decoded(command)
        values = (value for call in calls if "literal" in call for value in call["arguments"].values())
        return [] if any(map(_holds_empty_dict, values)) else calls

    def _answer(self, calls: list[Call]) -> str:
        if not calls:
            self._end_turn()
            return text_of(self.said)
        results = self._run(calls)
        self._failed_calls += sum(result.startswith((FAILED, '{"error"')) for result in results)
        if self.entry.gold[self._turn] or not self._is_strict:
            self._results = (*self._results, *results)
        self._steps += 1
        if self._steps > _MOST_STEPS and self._turn + 1 == len(self.entry.turns):
            self._end_turn()
        elif self._steps > _MOST_STEPS:
            self.is_done = True
            self.error_type = "multi_turn:force_terminated"
        return results_observation(results)

    def _run(self, calls: list[Call]) -> list[str]:
        """Folders can be copied into each other until a search of them never ends. Only then is a thread worth it."""
        self._may_not_end |= any(call["name"] in ("cp", "mv") for call in calls)
        results: list[str] = []
        run_all = partial(results.extend, map(self._result, calls))
        try:
            if self._may_not_end:
                Runner().run(run_all, _REPLY_SECONDS)
            else:
                run_all()
        except TimeLimitError:
            late = f"{FAILED}the calls of this reply did not finish within {_REPLY_SECONDS} s."
            results = [*results, *[late] * len(calls)][: len(calls)]
        return [result.encode(errors="replace").decode() for result in results]

    def _result(self, call: Call) -> str:
        """One published answer calls a function before it arrives, so that one runs."""
        is_hidden = (
            self._is_strict
            and any(call["name"] in names for turn, names in self.entry.held_back.items() if turn > self._turn)
            and not any(source.startswith(f"{call['name']}(") for source in self.entry.gold[self._turn])
        )
        return f"{FAILED}name {call['name']!r} is not defined" if is_hidden else self._world.run(call)

    def _end_turn(self) -> None:
        self.error_type = self.error_type or self._error_of_turn()
        self._turn += 1
        self._steps = 0
        self.is_done = self._turn == len(self.entry.turns)
        if self.is_done:
            return
        arriving = self.entry.held_back.get(self._turn, ())
        self.new_functions = [doc for name in arriving for doc in self.entry.functions if doc["name"] == name]
        self.functions = [*self.functions, *self.new_functions]
        self.said = [{"role": "user", "content": self._more_functions}] if arriving else self.entry.turns[self._turn]
        self.request = self.request if arriving else text_of(self.said)

    def _error_of_turn(self) -> str | None:
        gold = self.entry.gold[self._turn]
        if not gold:
            has_acted = self._is_strict and not self._world.equals(self._twin)
            return "multi_turn:irrelevance_error:decoder_success" if has_acted else None
        if not self._steps:
            return "multi_turn:empty_turn_model_response"
        expected = [self._twin.run(self._twin.read_gold(source)) for source in gold]
        if not self._world.equals(self._twin):
            return "multi_turn:instance_state_mismatch"
        return "multi_turn:execution_response_mismatch" if Counter(expected) - Counter(self._results) else None


def text_of(messages: Iterable[Message]) -> str:
    """Messages as one text."""
    return "\n\n".join(message["content"] for message in messages)


def _commands_for(gold: list[Call]) -> list[str]:
    return [calls_command(gold), _DONE] if gold else [_WAITING]


def _holds_empty_dict(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    inner: Mapping[Any, Any] = next(iter(value.values())) if value and is_nested_call(value) else value
    return not value or any(map(_holds_empty_dict, inner.values()))
