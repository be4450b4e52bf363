"""Evaluating a policy into a run folder."""

import gc
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from arlenvs.core import registry
from arlenvs.core.errors import BackendError, FatalBackendError, OptionError
from arlenvs.core.threads import run_to_end
from arlenvs.rollout.policies import Policy, as_policy
from arlenvs.rollout.protocol import Protocol
from arlenvs.rollout.runner import run_concurrently, run_episode
from arlenvs.rollout.settings import ChatOptions
from arlenvs.runs.plan import EnvPlan, manifest_of, plan_env, resolve_all, share_out
from arlenvs.runs.progress import episode_bar
from arlenvs.runs.run import Run
from arlenvs.runs.writer import RunWriter, open_run

# With this many errors in a row beyond those in flight, the backend is gone and the rest would only wait.
_ERRORS_IN_A_ROW = 50
_OBJECTS_PER_COLLECTION = 50_000


def evaluate(
    env: str | type | Sequence[str | type],
    policy: Any,
    *,
    out: str | Path | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    tasks: int | None = None,
    samples: int = 1,
    where: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    chat: Mapping[str, Any] | None = None,
    protocol: str | Path | None = None,
    seed: int = 0,
    concurrency: int = 32,
    progress: bool = True,
) -> Run:
    """Play `policy` on one or more environments, as `arlenvs eval` does. It also works in a notebook.

    The same call resumes a run in `out`, and a higher `tasks` or `samples` extends it. Without `out`
    the run goes to a new temporary folder. `options` go to the environments and `chat` to `Chat`.
    `where` maps a tag to the value, or list of values, to keep.
    """
    for name, value in (("tasks", tasks), ("samples", samples), ("concurrency", concurrency)):
        if value is not None and value < 1:
            raise OptionError(f"{name} must be at least 1, not {value}.")
    player, rules = as_policy(policy), Protocol.load(protocol)
    env_ids = resolve_all(env if isinstance(env, list | tuple) else [env], rules)
    given = {key: value for key, value in (("data", data), ("split", split)) if value is not None}
    known = {env_id: list(registry.env_class(env_id).options_type.model_fields) for env_id in env_ids}
    env_options = share_out({**(options or {}), **given}, known, "option")
    chat_options = share_out(chat or {}, dict.fromkeys(env_ids, tuple(ChatOptions.model_fields)), "chat option")
    tags = {tag: list(map(str, v if isinstance(v, list | tuple | set) else [v])) for tag, v in (where or {}).items()}
    plans = {
        env_id: plan_env(env_id, player, rules, env_options[env_id], chat_options[env_id], tags, tasks)
        for env_id in env_ids
    }
    folder = Path(out or tempfile.mkdtemp(prefix="arlenvs-run-")).expanduser()
    planned = sum(len(plan.task_indices) for plan in plans.values()) * samples
    with (
        open_run(folder, manifest_of(plans, player, rules, seed, samples)) as writer,
        episode_bar(writer.tallies, planned, progress) as show,
        _fewer_collections(),
        ExitStack() as environments,
    ):
        for plan in plans.values():
            environments.callback(plan.chat.close)
        run_to_end(_play(_unfinished(plans, samples, writer), player, seed, concurrency, writer, show))
    return Run(folder)


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Objects that live for one request outlast the default threshold, and set off long full collections."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_PER_COLLECTION), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _unfinished(plans: Mapping[str, EnvPlan], samples: int, writer: RunWriter) -> Iterator[tuple[EnvPlan, str, int]]:
    """A task's samples go together, so that a server's prefix cache serves them all."""
    for env_id, plan in plans.items():
        for index in plan.task_indices:
            task_id = plan.chat.tasks[index].id
            yield from ((plan, task_id, n) for n in range(samples) if not writer.tallies[env_id].has(task_id, n))


async def _play(
    jobs: Iterator[tuple[EnvPlan, str, int]],
    policy: Policy,
    seed: int,
    concurrency: int,
    writer: RunWriter,
    show: Callable[[], None],
) -> None:
    errors_in_a_row = 0

    async def play(job: tuple[EnvPlan, str, int]) -> None:
        nonlocal errors_in_a_row
        plan, task_id, sample = job
        try:
            episode = await run_episode(plan.chat.fork(), policy, task_id, seed=seed, sample=sample)
            errors_in_a_row = 0
        except FatalBackendError:
            raise
        except BackendError as error:
            episode = error.episode
            errors_in_a_row += 1
        writer.add(episode)
        show()
        if errors_in_a_row >= concurrency + _ERRORS_IN_A_ROW:
            raise BackendError(f"Stopped after {errors_in_a_row} errors in a row. The last: {episode.error}")

    try:
        await run_concurrently(jobs, play, concurrency)
    finally:
        await policy.aclose()
