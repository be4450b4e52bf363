"""A shell over a task's files, as an environment."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, Self

from pydantic import Field

from arlenvs._support.settings import Location
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core.calls import (
    Call,
    ToolSpec,
    call,
    calls_command,
    calls_in,
    reply_command,
    reply_in,
    results_observation,
)
from arlenvs.core.env import Hook, Options
from arlenvs.core.types import Advice, Start, Step, Task
from arlenvs.datasets.catalogue import locate
from arlenvs.datasets.files import existing
from arlenvs.envs.code import admission, builtin, expert
from arlenvs.envs.code.problem import GRADER_VERSION, Attempt, Problem, Setup, Verdict
from arlenvs.envs.code.programs import Program
from arlenvs.envs.code.session import Session, State
from arlenvs.envs.code.task_files import Stored, TaskSet, read_tasks
from arlenvs.envs.code.tools import LONGEST_COMMAND, Tools, signatures
from arlenvs.errors import OptionError
from arlenvs.tools.env import Frozen, ToolEnv
from arlenvs.workspaces.backends import Backend, Shell
from arlenvs.workspaces.interface import WorkspaceLimits

_MOST_CALLS = 64  # in one reply
_SUBMIT = calls_command([call("submit")])


class CodeOptions(Options):
    workspace: str = Field("local", description="local, docker, or module:Class for your own sandbox service")
    repos: Location | None = Field(None, description="a folder of clones or source archives; unset, GitHub")
    image: str | None = Field(None, description="a Docker image in place of each task's own; it may hold {instance_id}")
    one_turn: bool = Field(False, description="for tasks of one file: no tools, and one reply with the code")
    time_limit: float = Field(60, gt=0, le=86_400, description="seconds for a command")
    test_time_limit: float | None = Field(None, gt=0, description="seconds for the tests; unset, the benchmark's own")
    result_chars: int = Field(10_000, ge=100, description="of a result; a longer one loses its middle")
    memory_mb: int = Field(4096, ge=64, description="for all the processes of a workspace")
    processes: int = Field(512, ge=16, description="with their threads")
    disk_mb: int = Field(256, ge=1, description="for the files that an episode adds or changes")
    network: bool = Field(False, description="let Harbor tasks that ask for the network have it")
    encoding: str | None = Field(None, description="of the data's text, where the guess is wrong")

    local = ("workspace", "network")
    neutral = (*local, "repos", "encoding")


class CodePrompt(ToolPrompt):
    """Each task says how its work is handed in."""

    ending = ""

    def how_to_reply(self) -> str:
        if self.specs:
            return super().how_to_reply()
        return "First reason between <think> and </think>." if self.style.think_required else ""


class CodeEnv(ToolEnv[State]):
    """Repair a repository or write a program, with a shell and an editor."""

    options_type = CodeOptions
    options: CodeOptions
    prompt = CodePrompt
    grader_version = GRADER_VERSION
    _needs_programs = True

    def __init__(self, **options: Any) -> None:
        self._session: Session | None = None
        super().__init__(**options)
        kinds = {task.data.kind for task in self.tasks}
        if self.options.one_turn and not all(issubclass(kind, Program) for kind in kinds):
            raise OptionError("one_turn goes with tasks of one file, such as HumanEval's. A repository needs tools.")
        if self.options.network and not all(kind.replays for kind in kinds):
            raise OptionError(
                "network goes with Harbor tasks. In a repository task, it would let a model fetch the fix."
            )
        self._has_golds = all(kind.has_gold for kind in kinds)

    def default_max_turns(self) -> int:
        return 1 if self.options.one_turn else 20 if self.data == "builtin" else 100

    def list_splits(self) -> Sequence[str]:
        return list(self._tasks.splits)

    def load_tasks(self, split: str) -> Sequence[Task]:
        return [task for task in self._tasks.splits[split] if task.id not in self._refusals]

    def skipped(self) -> Mapping[str, int]:
        refused = (self._refusals.get(task.id) for task in self._tasks.splits[self.split])
        return dict(self._tasks.skipped + Counter(filter(None, refused)))

    def data_fingerprint(self) -> str:
        return self._tasks.fingerprint

    def check_services(self) -> None:
        self._setup.backend.check()

    def start(self, task: Task) -> Start[State]:
        problem = _problem(task.data, self._setup)
        problem.admit()
        self._session = Session(problem)
        text = problem.instruction
        if self.options.one_turn and isinstance(problem, Program):
            text = problem.one_turn_instruction
        return Start(State(problem.first_changes), text, text)

    def transition(self, state: State, command: str) -> Step[State]:
        try:
            calls = [] if self.options.one_turn else calls_in(command)
            return self._call(state, calls) if calls else self._reply(state, reply_in(command))
        except BaseException:
            self.release_episode()  # it may be ahead of the state
            raise

    def metrics(self) -> Mapping[str, float]:
        calls = self.state.calls
        uses = Counter(past.call["name"] for past in calls)
        each = {f"calls/{name}": uses[name] for name in signatures()}
        return {"calls": len(calls), "failed_calls": sum(past.failed for past in calls), **each}

    def has(self, hook: Hook) -> bool:
        return hook != "picture" and (self.data == "builtin" if hook == "expert" else self._has_golds)

    def expert(self) -> Advice | None:
        can_play = self.has("expert") and "stop_reason" not in self.info
        return expert.advise(self._problem, self.state.calls) if can_play else None

    def solve(self) -> list[str] | None:
        if self._last_step().done:
            return [] if self.info["success"] else None
        if self.options.one_turn and isinstance(self._problem, Program):
            return [reply_command(f"```python\n{self._problem.reference}\n```")] if self._problem.reference else None
        script = self._problem.gold_script(self.state.changes)
        if script is None or len(script.encode(errors="replace")) > LONGEST_COMMAND:
            return None
        mend = calls_command([call("bash", command=script)])
        if not self.state.calls:
            return [mend, _SUBMIT]
        # What was done so far may be enough, or may have broken what the gold needs.
        return next((plan for plan in ([_SUBMIT], [mend, _SUBMIT]) if self._wins(plan)), None)

    def _is_dead_end(self) -> bool:
        """Any file can be mended, and to be sure of that would mean running the tests."""
        return False

    def distance(self) -> float | None:
        return math.inf if self._last_step().done and not self.info["success"] else super().distance()

    def fork(self) -> Self:
        """An independent copy, mid-episode, with the same files. It has none of this one's running processes."""
        twin = super().fork()
        twin._session = self._session and Session(self._session.problem)
        return twin

    def release_episode(self) -> None:
        if self._session:
            self._session.release()

    def close(self) -> None:
        self.release_episode()

    @cached_property
    def _setup(self) -> Setup:
        return open_setup(self.options)

    @cached_property
    def _tasks(self) -> TaskSet:
        return open_tasks(self.options)

    @cached_property
    def _refusals(self) -> Mapping[str, str]:
        return admission.refusals(self._tasks.fingerprint, self._setup)

    @property
    def _problem(self) -> Problem:
        assert self._session
        return self._session.problem

    def _call(self, state: State, calls: list[Call]) -> Step[State]:
        tools = self._tools(state)
        results: list[str] = []
        is_valid = len(calls) <= _MOST_CALLS
        for each in calls[:_MOST_CALLS]:
            result, is_understood = tools.carry_out(each)
            results.append(result)
            is_valid &= is_understood
            if each["name"] == "submit" and is_understood:
                results += ["Not run, since the task had ended."] * (len(calls) - len(results))
                verdict = self._problem.grade(Attempt(tools.state.changes, partial(self._shell, tools.state)))
                return self._ended(tools.state, results_observation(results), verdict)
        results += [f"Error: Not run, since a reply may make {_MOST_CALLS} calls."] * (len(calls) - len(results))
        return Step(tools.state, results_observation(results), valid=is_valid)

    def _reply(self, state: State, reply: str) -> Step[State]:
        problem = self._problem
        if isinstance(problem, Program) and (self.options.one_turn or problem.is_answer(reply)):
            return self._ended(state, "", problem.grade_code(problem.code_in(reply)))
        return Step(state, "That is not a call. Go on with the tools, and call submit when you are done.", valid=False)

    def _ended(self, state: State, observation: str, verdict: Verdict) -> Step[State]:
        self.release_episode()
        score, submitted = verdict
        return Step(state, observation, reward=score, done=True, success=score == 1, score=score, submitted=submitted)

    def _tools(self, state: State) -> Tools:
        """Where the state is the calls, a new workspace first repeats them."""
        assert self._session
        new = partial(Tools, self._session, seconds=self.options.time_limit, chars=self.options.result_chars)
        if self._problem.replays and not self._session.has_shell:
            again = new(State())
            for past in state.calls:
                again.carry_out(past.call)
        return new(state)

    def _shell(self, state: State) -> Shell:
        assert self._session
        self._tools(state)
        return self._session.shell(state.changes)

    def _wins(self, plan: list[str]) -> bool:
        twin = self.fork()
        twin.max_turns += len(plan)
        try:
            return bool([twin.step(command) for command in plan][-1][-1]["success"])
        finally:
            twin.release_episode()

    def _fixed_tools(self) -> list[ToolSpec]:
        specs: list[ToolSpec] = [] if self.options.one_turn else _specs().copy()
        return specs

    def _step_info(self, step: Step[State], *, has_ended: bool) -> Mapping[str, Any]:
        return {"tools": [] if has_ended else self._fixed_tools()}


def open_setup(options: CodeOptions) -> Setup:
    sizes = {name: getattr(options, name) for name in ("memory_mb", "processes", "disk_mb", "network")}
    return Setup(
        backend=Backend(options.workspace, WorkspaceLimits(**sizes)),
        repos=existing(options.repos).absolute() if options.repos else None,
        image=options.image,
        test_seconds=options.test_time_limit,
    )


def open_tasks(options: CodeOptions) -> TaskSet:
    if options.data in (None, "builtin"):
        return builtin.tasks()
    return read_tasks(locate("code", str(options.data))[0], options.encoding)


@lru_cache(256)
def _problem(stored: Stored, setup: Setup) -> Problem:
    """Shared by all episodes of a task, with what it has found out."""
    return stored.problem(setup)


@cache
def _specs() -> Frozen:
    return Frozen([signature.spec for signature in signatures().values()])
