"""From a run to why it failed: its episodes are played again under the solver's eye."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from itertools import accumulate, chain, islice, pairwise
from math import inf
from pathlib import Path
from typing import Any

from arlenvs._support.files import dumps, locked, write_bytes, write_json, writing_to
from arlenvs._support.progress import progress_bar
from arlenvs._support.settings import check_counts
from arlenvs.core.env import Env
from arlenvs.core.types import Episode, Message
from arlenvs.errors import BackendError, DataError, OptionError
from arlenvs.policies.endpoint import Endpoint
from arlenvs.rewards.shaping import states
from arlenvs.runs.findings import DIAGNOSIS, FORMAT, Finding
from arlenvs.runs.questions import ask_of_episodes
from arlenvs.runs.rebuild import own_options, recorded_spec
from arlenvs.runs.run import Run, as_run
from arlenvs.runs.storage import read_lines

_THREADS = 16
_EPISODES_AT_ONCE = 256
_EXAMPLES = 3


def diagnose(
    run: Run | str | Path,
    *,
    model: Endpoint | Callable[[list[Message]], Any] | None = None,
    question: str | None = None,
    limit: int = 200,
    concurrency: int = 8,
    options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Find the turn at which each episode was lost, and the turns that it wasted, as `arlenvs diagnose` does.

    The findings go into the run's folder, where `Run.frame` and the viewer read them.

    Args:
        run: A run or its folder.
        model: An `Endpoint`, or a function from messages to a reply, which is also asked about the episodes.
        question: What it is asked of every episode. Without one, it is asked why each failed episode failed.
        limit: The most episodes to ask it about. They are chosen by a hash, which knows nothing of their outcomes.
        concurrency: How many to ask at a time.
        options: Where the run's data or a service is now.

    Returns:
        `environments`, which gives for each its `failures` by cause and, where it has a solver, `wasted_turns`,
        `fatal_turns` and some `examples`. Turns are counted from 0. One whose data or service is gone has a
        `problem` in their place. With a model, `answers` has its groups.

    Raises:
        OptionError: There is a question, but no model.
        DataError: The folder cannot be read or written, or an episode does not play as it is recorded.
        BackendError: The model failed. The same call goes on after the last answer.
    """
    check_counts(limit=limit, concurrency=concurrency)
    if question is not None and model is None:
        raise OptionError("A question needs a model to answer it. Give --model.")
    run = as_run(run)
    with writing_to(run.path), locked(run.path):
        found = {env_id: _examine(run, env_id, own) for env_id, own in own_options(run, options).items()}
        # What an earlier try found stays, where this one could not play.
        skipped = {env_id for env_id, own in found.items() if own.problem}
        earlier = (line for _, line in read_lines(run.path / DIAGNOSIS, lambda place: None))
        kept = [dumps(line) for line in earlier if isinstance(line, dict) and line.get("env") in skipped]
        lines = chain(kept, *(own.lines for own in found.values()))
        write_bytes(run.path / DIAGNOSIS, "".join(f"{line}\n" for line in lines).encode())
        write_json(run.path / "summary.json", summary := run.summary())
        environments = {
            env_id: {"finished": env["finished"], "failures": env["failures"]} | found[env_id].to_json()
            for env_id, env in summary["environments"].items()
        }
        answers = ask_of_episodes(run, model, question, limit=limit, concurrency=concurrency) if model else None
    return {"run": str(run.path), "environments": environments, "answers": answers}


def _examine(run: Run, env_id: str, options: Mapping[str, Any]) -> "_Totals":
    """One whose data or service is gone must not cost the findings of the others."""
    totals = _Totals()
    try:
        spec = recorded_spec(run, env_id, options)
    except (DataError, BackendError) as error:
        return _Totals(problem=str(error))
    episodes = (episode for episode in run.episodes() if episode.env == env_id and spec.env.has("distance"))
    # Threads help only an environment that waits.
    pool = ThreadPoolExecutor(_THREADS if spec.env.blocks else 1)
    with closing(spec), pool, progress_bar(f"asking the solver of {env_id}", counts=True) as progress:
        try:
            while batch := list(islice(episodes, _EPISODES_AT_ONCE)):
                for episode, finding in zip(batch, pool.map(partial(_finding, spec.env), batch), strict=True):
                    totals.add(episode, finding)
                progress(len(totals.lines), None)
        except BackendError as error:
            return _Totals(problem=str(error))
    return totals


def _finding(env: Env[Any], episode: Episode) -> Finding:
    distances: list[float | None] = []
    seen = [*(turn.observation for turn in episode.turns), episode.observation]
    for state, recorded in zip(states(env, episode), seen, strict=True):
        # A program may print something else this time, but another state would give another's verdict.
        if not env.calls_tools and state._last_step().observation != recorded:
            raise DataError(
                f"{episode.task_id}, sample {episode.sample}, does not play as recorded. See 'arlenvs replay'."
            )
        distances.append(0 if state.info["success"] else state.distance())
    # Where tools only bring knowledge, the solver has it from the start, and would call every call a waste.
    wasted = None if env.calls_tools else _wasted(distances)
    if episode.success:
        return Finding(wasted_turns=wasted)
    is_dead_end = episode.stop_reason == "max_turns" and distances[-1] == inf and distances[0] != inf
    return Finding(_fatal(distances, env.max_turns), wasted, is_dead_end)


def _fatal(distances: Sequence[float | None], max_turns: int) -> int | None:
    """The last turn before which the solver saw a win in the turns left, if it is sure of the state after it."""
    could_win = [None if far is None else far <= max_turns - played for played, far in enumerate(distances)]
    last = next((turn for turn in reversed(range(len(could_win))) if could_win[turn]), None)
    return last if last is not None and could_win[last + 1 : last + 2] == [False] else None


def _wasted(distances: Sequence[float | None]) -> int | None:
    known = [distance for distance in distances if distance is not None]
    if len(known) < len(distances):
        return None
    return sum(after >= before for before, after in pairwise(accumulate(known, min)))


class _Totals:
    """The findings of one environment."""

    def __init__(self, problem: str | None = None) -> None:
        self.problem = problem  # why it could not be played again
        self.lines: list[str] = []  # as they are stored
        self._turns = self._wasted = self._without_fatal = 0
        self._fatal: Counter[int] = Counter()
        self._examples: list[dict[str, Any]] = []

    def add(self, episode: Episode, finding: Finding) -> None:
        which = {"task_id": episode.task_id, "sample": episode.sample}
        self.lines.append(dumps({"format": FORMAT, "env": episode.env, **which, **finding._asdict()}))
        if finding.wasted_turns is not None:
            self._turns += len(episode.turns)
            self._wasted += finding.wasted_turns
        if (turn := finding.fatal_turn) is None:
            self._without_fatal += not episode.success
            return
        self._fatal[turn] += 1
        if len(self._examples) < _EXAMPLES:
            self._examples.append(which | {"turn": turn, "command": episode.turns[turn].command})

    def to_json(self) -> dict[str, Any]:
        if not self.lines:
            return {"problem": self.problem} if self.problem else {}
        return {
            "judged_turns": self._turns,
            "wasted_turns": self._wasted,
            "fatal_turns": {str(turn): count for turn, count in sorted(self._fatal.items())},
            "without_fatal_turn": self._without_fatal,
            "examples": self._examples,
        }
