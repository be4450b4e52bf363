"""Any tools and any questions, as an environment."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from pydantic import Field, field_validator

from arlenvs._support.hashing import fingerprint
from arlenvs.core.calls import Call, ToolSpec, calls_in, reply_command, reply_in, results_observation
from arlenvs.core.env import Hook, Options
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.envs.math.grader import VERSION
from arlenvs.envs.tools import checks, shop
from arlenvs.envs.tools.own_tools import OWN_TOOLS, SearchTool, sources_for
from arlenvs.envs.tools.questions import Question, QuestionSet, open_questions
from arlenvs.envs.tools.reasoning import PREFIX, Generator
from arlenvs.errors import OptionError
from arlenvs.tools.env import Frozen, ToolEnv
from arlenvs.tools.toolbox import PastCall, Session, Toolbox

_MOST_CALLS = 64  # in one reply
_NOT_RUN = f"Error: Not run, since a reply may make {_MOST_CALLS} calls."
_SUBMITTED_CHARS = 2000


class ToolsOptions(Options):
    data: Any = Field(None, description="'builtin', rows, a table, a catalogue name or reasoning-gym:NAME")
    tools: Any = Field((), description="functions, classes, python, search, module:name, or mcp: with a command or URL")
    check: Any = Field(None, description="exact, math, choice, gaia or a function; unset, the data's own or exact")
    time_limit: float = Field(30, gt=0, le=3600, description="seconds for a call")
    result_chars: int = Field(10_000, ge=100, description="where a result is cut")
    replay_mcp: bool = Field(False, description="let a fork repeat calls that changed an MCP server")
    sandbox: str = Field("local", description="for python: local, docker, a server's URL, or unsafe")
    retriever: Any = Field(None, description="for search: a corpus, an index, a server's URL or a Python object")
    difficulty: int | None = Field(None, ge=0, description="a level of a reasoning-gym generator, from 0")
    generator: dict[str, Any] = Field({}, description="other settings of a reasoning-gym generator")
    question_column: str | None = Field(None, description="where the usual names do not fit")
    answer_column: str | None = Field(None, description="where the usual names do not fit")
    encoding: str | None = Field(None, description="of the data's text, where the guess is wrong")

    # These name code to import or start, which only the user may do. A record has their names without secrets.
    local = ("tools", "check", "sandbox", "replay_mcp")
    neutral = (*local, "retriever", "question_column", "answer_column", "encoding")

    @field_validator("data")
    @classmethod
    def _name_or_rows(cls, data: Any) -> Any:
        if isinstance(data, str) and not data:
            raise ValueError("it is empty")
        if data is None or isinstance(data, str | os.PathLike):
            return data and os.fspath(data)
        rows = data.to_dict("records") if hasattr(data, "iterrows") else data  # a pandas frame
        if isinstance(rows, Mapping) or not hasattr(rows, "__iter__"):
            raise ValueError("give a list of rows, a path or a name")
        return tuple(rows)

    @field_validator("tools")
    @classmethod
    def _listed(cls, tools: Any) -> tuple[Any, ...]:
        if isinstance(tools, str):
            return tuple(filter(None, map(str.strip, tools.split(","))))
        return tuple(tools) if isinstance(tools, list | tuple) else () if tools is None else (tools,)

    @classmethod
    def _safe_to_rebuild(cls, rule_options: Mapping[str, Any]) -> dict[str, Any]:
        tools = [name for name in rule_options.get("tools", ()) if name in OWN_TOOLS]
        return {
            "tools": tools,
            "check": rule_options.get("check") if rule_options.get("check") in checks.NAMED else None,
        }

    def _data_name(self) -> str:
        return "rows" if isinstance(self.data, tuple) else super()._data_name()


class State(NamedTuple):
    calls: tuple[PastCall, ...] = ()


class ToolsEnv(ToolEnv[State]):
    """Answer a question or carry out a task with your own functions, classes and MCP servers."""

    options_type = ToolsOptions
    options: ToolsOptions
    grader_version = VERSION  # that of check="math"

    def __init__(self, **options: Any) -> None:
        self._session: Session | None = None
        super().__init__(**options)
        self._toolbox = self._open_toolbox()
        self._specs = Frozen(self._toolbox.specs)

    def default_max_turns(self) -> int:
        return 16

    def list_splits(self) -> Sequence[str]:
        return self._questions.splits

    def load_tasks(self, split: str) -> Sequence[Task]:
        return self._questions.table(split).tasks

    def skipped(self) -> Mapping[str, int]:
        return self._questions.table(self.split).skipped

    def data_fingerprint(self) -> str:
        """With the tools and the check, so that a trainer's rows are refused where those were not given again."""
        check = self._check and self._check.name.rpartition(":")[2]
        return fingerprint([self._questions.table(self.split).fingerprint, self._toolbox.specs, check])

    def rule_options(self) -> dict[str, Any]:
        given = self._toolbox.sources[len(self._questions.tools) :]
        search = self._toolbox.source_of.get("search")
        return {
            "tools": [source.name for source in given],
            "check": self._check and self._check.name,
            "tool_schemas": fingerprint(self._toolbox.specs),
            "retriever": search.identity if isinstance(search, SearchTool) else None,
            **super().rule_options(),
        }

    def check_services(self) -> None:
        for source in self._toolbox.sources:
            source.check()

    def _service_facts(self) -> dict[str, Any]:
        return next((source.facts() for source in self._toolbox.sources if isinstance(source, SearchTool)), {})

    def start(self, task: Task) -> Start[State]:
        self._question: Question = self._questions.question(task)
        self._session = Session(self._toolbox, self._question.row)
        return Start(State(), self._question.text, self._question.text)

    def transition(self, state: State, command: str) -> Step[State]:
        assert self._session
        try:
            calls = calls_in(command)
            return self._call(state, calls) if calls else self._answer(state, reply_in(command).strip())
        except BaseException:
            self._session.forget()
            raise

    def metrics(self) -> Mapping[str, float]:
        calls = self.state.calls
        uses = Counter(call.tool for call in calls)
        each = {f"calls/{name}": uses[name] for name in self._toolbox.source_of}
        return {"calls": len(calls), "failed_calls": sum(call.failed for call in calls), **each}

    def has(self, hook: Hook) -> bool:
        if hook == "picture":
            return False
        # The gold alone does not win where the check also looks at what the tools did.
        knows_a_win = self._questions.has_golds and not (self._check and self._check.reads_tools)
        return self.data == "builtin" or (knows_a_win and hook != "expert")

    def expert(self) -> Advice | None:
        can_play = self.has("expert") and "stop_reason" not in self.info
        return shop.advise(self._question.row["request"], self.state.calls) if can_play else None

    def solve(self) -> list[str] | None:
        if self._last_step().done:
            return [] if self.info["success"] else None
        if self.data == "builtin":
            return self._experts_plan()
        golds = self._question.golds if self.has("solve") else ()
        return next(([reply_command(gold)] for gold in golds if self._score(self.state, gold).score == 1), None)

    def _is_dead_end(self) -> bool:
        """Its `distance` is infinite only once the episode is done."""
        return False

    def distance(self) -> float | None:
        return math.inf if self._last_step().done and not self.info["success"] else super().distance()

    def fork(self) -> Self:
        """An independent copy, mid-episode, with a copy of each instance.

        Raises:
            OptionError: The episode has changed an MCP server, and `replay_mcp` is not set.
        """
        twin = super().fork()
        if self._session and self._last:
            self._toolbox.check_replay(self.state.calls)
            twin._session = self._session.fork()
        return twin

    def release_episode(self) -> None:
        if self._session:
            self._session.release()

    def close(self) -> None:
        self.release_episode()
        for source in self._toolbox.sources:
            source.close()

    @cached_property
    def _questions(self) -> QuestionSet:
        options = self.options
        if self.data.startswith(PREFIX):
            return Generator(self.data, difficulty=options.difficulty, settings=options.generator)
        if options.difficulty is not None or options.generator:
            raise OptionError(f"difficulty and generator go with data={PREFIX}NAME.")
        if self.data != "builtin":
            return open_questions(options, check=self._check)
        if options.tools and options.data is None:
            raise OptionError(
                "Your tools need questions: give data=, or data='builtin' to add them to our shop's tasks."
            )
        if options.check is not None:
            raise OptionError("The built-in tasks have their own check. Give your own data, or leave check out.")
        return shop.ShopTasks()

    @cached_property
    def _check(self) -> checks.Check | None:
        """The one that the user gave. Without it, each question has its own."""
        return None if self.options.check is None else checks.named(self.options.check)

    def _open_toolbox(self) -> Toolbox:
        options = self.options
        sources = sources_for(
            (*self._questions.tools, *options.tools),
            sandbox=options.sandbox,
            retriever=options.retriever,
            folder=Path(self.data).expanduser() if isinstance(options.data, str) and self.data != "builtin" else None,
            replay_mcp=options.replay_mcp,
        )
        return Toolbox(sources, seconds=options.time_limit, chars=options.result_chars)

    def _call(self, state: State, calls: list[Call]) -> Step[State]:
        assert self._session
        past = state.calls
        for call in calls[:_MOST_CALLS]:
            past = (*past, self._session.call(call, past))
        made = past[len(state.calls) :]
        results = [call.result for call in made] + [_NOT_RUN] * (len(calls) - len(made))
        is_valid = len(made) == len(calls) and all(call.valid for call in made)
        return Step(State(past), results_observation(results), valid=is_valid)

    def _answer(self, state: State, reply: str) -> Step[State]:
        if not reply:
            return Step(state, "That is neither a call nor an answer.", valid=False)
        score, answer = self._score(state, reply)
        submitted = answer[:_SUBMITTED_CHARS] or None
        return Step(state, "", reward=score, done=True, success=score == 1, score=score, submitted=submitted)

    def _score(self, state: State, reply: str) -> checks.Verdict:
        assert self._session
        check = self._check or self._question.check
        return check.judge(reply, checks.Case(self._question.golds, self._question.choices, self._session, state.calls))

    def _experts_plan(self) -> list[str] | None:
        twin = self.fork()
        twin.max_turns += self.default_max_turns()
        plan = []
        while advice := twin.expert():
            plan.append(advice.command)
            twin.step(advice.command)
        return plan if twin.info["success"] else None

    def _fixed_tools(self) -> list[ToolSpec]:
        specs: list[ToolSpec] = self._specs.copy()
        return specs

    def _step_info(self, step: Step[State], *, has_ended: bool) -> Mapping[str, Any]:
        return {"tools": [] if has_ended else self._specs.copy()}

    def _fork_to_reset(self) -> Self:
        twin = super().fork()
        twin._session = None
        twin._last = None
        return twin
