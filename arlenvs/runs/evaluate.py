"""Evaluating a policy into a run folder: specs, then jobs, then the executor's results into the writer."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from arlenvs._support.hashing import stable_hash
from arlenvs._support.settings import check_counts, given
from arlenvs._support.threads import run_to_end
from arlenvs.errors import OptionError
from arlenvs.policies.named import PolicyLike, as_policy, reference_of
from arlenvs.rewards.specs import RewardsLike, displaced, parse
from arlenvs.rollout.executor import Assignment, Executor
from arlenvs.rollout.spec import Job
from arlenvs.runs.plan import Plan, plan_run, specs_for
from arlenvs.runs.playing import live_run, open_workers, run_folder
from arlenvs.runs.run import Run
from arlenvs.runs.score import score_run
from arlenvs.runs.writer import RunWriter


@dataclass(frozen=True)
class _Mode:
    """All in which `collect` differs from `evaluate`."""

    purpose: Literal["collect", "test"] = "test"
    until_success: bool = False
    token_budget: int | None = None


_EVALUATING = _Mode()


def evaluate(
    env: str | type | Sequence[str | type],
    policy: PolicyLike,
    *,
    out: str | Path | None = None,
    data: str | Path | Sequence[Mapping[str, Any]] | None = None,
    split: str | None = None,
    tasks: int | None = None,
    task_file: str | Path | None = None,
    samples: int = 1,
    where: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    chat: Mapping[str, Any] | None = None,
    protocol: str | Path | None = None,
    rewards: RewardsLike = (),
    seed: int = 0,
    concurrency: int = 32,
    progress: bool = True,
    workers: int | None = None,
    ray: str | None = None,
    keep_going: bool = False,
    tokens: bool = False,
    _mode: _Mode = _EVALUATING,
) -> Run:
    """Play `policy` on one or more environments, as `arlenvs eval` does. It also works in a notebook.

    The same call resumes a run in `out`, with any number of workers, and a higher `tasks` or `samples` extends it.

    Args:
        env: A name from `arlenvs list`, `module:Id`, a class, a server's URL, "all", or a list of these.
        policy: A `Policy`, a function from messages to a reply, "expert", "random" or "module:name".
        out: The run folder. By default it is a new temporary one.
        data: "builtin", a catalogue name or a path. Tools also takes a list of rows.
        split: Which tasks. By default they are those of the protocol's split, or else of `test`.
        tasks: Play only this many tasks, the first of a fixed order.
        task_file: Play the tasks that this file lists, in its order.
        samples: Episodes for each task.
        where: Maps a tag to the value, or list of values, that a task must have.
        options: Options of the environments. The key `sokoban.size` is for that one alone.
        chat: Options of `Chat`, whose keys can name an environment in the same way.
        protocol: A protocol's name or file.
        rewards: Rewards to record beside the environment's, in any form that `rewards.parse` takes.
        seed: The seed from which each episode's own follows.
        concurrency: Episodes at a time, over all workers together.
        progress: Show a progress bar on a terminal or in a notebook.
        workers: Play in this many processes, on Ray. This process stays the only writer.
        ray: The address of a Ray cluster to play on, by default with a worker for each of its CPUs.
        keep_going: Record an exception of the policy as that episode's error, and go on with the others.
        tokens: Store the ids and log-probs of each reply. An `Endpoint` asks vLLM or SGLang for them.

    Returns:
        The run. An episode that ended in an error is not scored, and `summary()["errors"]` counts those.

    Raises:
        OptionError: A name or an option is wrong, or the workers cannot be started.
        DataError: A file cannot be read or written, or `out` holds a run with other settings.
        BackendError: A backend fails for every episode. What has finished is kept.
    """
    check_counts(tasks=tasks, samples=samples, concurrency=concurrency, workers=workers)
    player = as_policy(policy)._with_tokens() if tokens else as_policy(policy)
    parsed_rewards = parse(rewards)
    specs = specs_for(
        env if isinstance(env, Sequence) and not isinstance(env, str) else [env],
        protocol=protocol,
        options={**(options or {}), **given(data=data, split=split)},
        chat_options=chat or {},
        folder=run_folder(out) if out else None,
        rewards=parsed_rewards,
        task_file=task_file,
        purpose=_mode.purpose,
    )
    with ExitStack() as opened:
        for spec in specs:
            opened.enter_context(closing(spec))
        plan = plan_run(
            specs,
            player,
            tasks=tasks,
            where=where,
            samples=samples,
            seed=seed,
            until_success=_mode.until_success,
            tokens=tokens,
        )
        pool = opened.enter_context(open_workers(workers, ray))
        assignment = Assignment(
            specs,
            player,
            policy_reference=reference_of(policy),
            concurrency=concurrency,
            keep_going=keep_going,
            tokens=tokens,
            finds_dead_ends=True,
        )
        folder = run_folder(out)
        run_to_end(
            play_run(plan, pool.executor(assignment), folder, progress=progress, token_budget=_mode.token_budget)
        )
        if parsed_rewards:
            score_run(folder, pool.executor(Assignment(specs, concurrency=concurrency)), drop=displaced(rewards))
    return Run(folder)


def collect(
    env: str | type | Sequence[str | type],
    policy: PolicyLike,
    *,
    until_success: int | None = None,
    token_budget: int | None = None,
    **more: Any,
) -> Run:
    """`evaluate` for making data: it plays the train split, unless another is given.

    Args:
        env: As for `evaluate`.
        policy: As for `evaluate`.
        until_success: Try each task until it is won, at most this many times. It takes the place of `samples`.
        token_budget: Start no episode once the run has used this many prompt and reply tokens.
        **more: The other arguments of `evaluate`, whose result and errors these are too.
    """
    check_counts(until_success=until_success, token_budget=token_budget)
    if until_success is not None:
        if more.get("samples", 1) != 1:
            raise OptionError("Give either samples or until_success: both say how often a task is played.")
        more["samples"] = until_success
    return evaluate(env, policy, **more, _mode=_Mode("collect", until_success is not None, token_budget))


async def play_run(
    plan: Plan, executor: Executor, folder: Path, *, progress: bool, token_budget: int | None = None
) -> None:
    """Play the episodes of `plan` that `folder` does not hold yet, and write each as it ends."""
    async with executor, live_run(folder, plan.manifest, executor, progress) as writer:
        async for result in executor.results(_unfinished_jobs(plan, writer, token_budget)):
            writer.add(result)
            # After an error there is no next try: the one that failed comes first when the run is resumed.
            was_lost = result.episode is not None and not result.episode.success
            if plan.manifest.until_success and was_lost and not _is_spent(token_budget, writer):
                tries_left = writer.missing(result.job, range(result.job.sample + 1, plan.manifest.samples))
                if next_try := next(tries_left, None):
                    executor.submit(next_try)


def _unfinished_jobs(plan: Plan, writer: RunWriter, token_budget: int | None) -> Iterator[Job]:
    """A task's samples go together, so that a server's prefix cache serves them all."""
    manifest = plan.manifest
    for spec, indices in plan.task_indices.items():
        solved = set(writer.tallies[spec.source.id].solved.tolist() if manifest.until_success else ())
        for task_id in (spec.env.tasks[index].id for index in indices):
            if solved and stable_hash(task_id) in solved:
                continue
            for job in writer.missing(Job(spec, task_id, seed=manifest.seed), range(manifest.samples)):
                if _is_spent(token_budget, writer):
                    return
                yield job
                if manifest.until_success:  # the next try waits for this one's outcome
                    break


def _is_spent(token_budget: int | None, writer: RunWriter) -> bool:
    if token_budget is None:
        return False
    totals = [tally.totals for tally in writer.tallies.values()]
    if any(total["replies"] and not total["with_usage"] for total in totals):
        raise OptionError(f"The policy {writer.manifest.policy} reports no token counts, so it cannot have a budget.")
    return sum(total["prompt_tokens"] + total["completion_tokens"] for total in totals) >= token_budget
