"""Monte Carlo values of states, from runs of branches."""

from collections.abc import Iterator, Sequence
from typing import Any

from arlenvs.core.hashing import stable_hash
from arlenvs.rollout.episode import Episode
from arlenvs.runs.run import Run
from arlenvs.runs.scratch import scratch_database


class Values:
    """The mean score of the continuations from each state. A state is a task and the commands so far."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._table = scratch_database(
            "create table ends (state, env, task_id, sample, turn, score); create index by_state on ends (state)"
        )
        for run in runs:
            for episode in run.episodes() if run.manifest.branched_from else ():
                if not episode.branch:
                    continue
                sample, turn = episode.branch["sample"], episode.branch["turn"]
                row = _state(run, episode, turn), episode.env, episode.task_id, sample, turn, episode.score
                self._table.execute("insert into ends values (?, ?, ?, ?, ?, ?)", row)

    def before(self, run: Run, episode: Episode, turn: int) -> float | None:
        """The value before `turn`. After the last turn it is the episode's own score."""
        if turn == len(episode.turns):
            return episode.score
        found = self._table.execute("select avg(score) from ends where state = ?", (_state(run, episode, turn),))
        return found.fetchone()[0]  # type: ignore[no-any-return]

    def rows(self) -> Iterator[dict[str, Any]]:
        """One for each turn that was gone back to."""
        point = "env, task_id, sample, turn"
        columns = f"{point}, count(*) as continuations, avg(score) as value"
        found = self._table.execute(f"select {columns} from ends group by {point} order by {point}")
        names = [column[0] for column in found.description]
        return (dict(zip(names, row, strict=True)) for row in found)

    def close(self) -> None:
        self._table.close()


def _state(run: Run, episode: Episode, turn: int) -> int:
    return stable_hash(task_key(run, episode), [past.command for past in episode.turns[:turn]])


def task_key(run: Run, episode: Episode) -> int:
    """Equal for the same task in any run. An id alone is not enough: other data or options reuse it."""
    record = run.manifest.environments[episode.env]
    return stable_hash(episode.env, record.fingerprint, record.options, episode.task_id)
