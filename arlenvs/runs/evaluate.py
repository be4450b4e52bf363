"""Evaluating a policy into a run folder."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from arlenvs.core.errors import OptionError
from arlenvs.core.hashing import stable_hash
from arlenvs.rewards.specs import displaced, parse
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.policies import Policy, as_policy
from arlenvs.rollout.protocol import Protocol
from arlenvs.rollout.runner import run_episode
from arlenvs.rollout.settings import ChatOptions
from arlenvs.runs.plan import EnvPlan, manifest_of, plan_env, resolve_all, share_options, share_out
from arlenvs.runs.playing import Job, Record, play_into
from arlenvs.runs.run import Run
from arlenvs.runs.scoring import score_with
from arlenvs.runs.selection import Selection
from arlenvs.runs.task_file import TaskFile
from arlenvs.runs.writer import RunWriter


class _Collecting(NamedTuple):
    until_success: bool
    token_budget: int | None


def evaluate(
    env: str | type | Sequence[str | type],
    policy: Any,
    *,
    out: str | Path | None = None,
    data: str | Path | None = None,
    split: str | None = None,
    tasks: int | None = None,
    task_file: str | Path | None = None,
    samples: int = 1,
    where: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    chat: Mapping[str, Any] | None = None,
    protocol: str | Path | None = None,
    rewards: Any = (),
    seed: int = 0,
    concurrency: int = 32,
    progress: bool = True,
    _collecting: _Collecting | None = None,
) -> Run:
    """Play `policy` on one or more environments, as `arlenvs eval` does. It also works in a notebook.

    The same call resumes a run in `out`, and a higher `tasks` or `samples` extends it. Without `out`
    the run goes to a new temporary folder. `options` go to the environments and `chat` to `Chat`.
    `where` maps a tag to the value, or list of values, to keep.
    """
    check_counts(tasks=tasks, samples=samples, concurrency=concurrency)
    default_split, (until_success, token_budget) = "train" if _collecting else "test", _collecting or (False, None)
    player, rules, chosen = as_policy(policy), Protocol.load(protocol), parse(rewards)
    env_ids = resolve_all(env if isinstance(env, list | tuple) else [env], rules)
    given = {key: value for key, value in (("data", data), ("split", split)) if value is not None}
    env_options = share_options({**(options or {}), **given}, env_ids)
    chat_options = share_out(chat or {}, dict.fromkeys(env_ids, tuple(ChatOptions.model_fields)), "chat option")
    tags = {tag: list(map(str, v if isinstance(v, list | tuple | set) else [v])) for tag, v in (where or {}).items()}
    selection = Selection(tags, tasks, TaskFile(task_file) if task_file else None)
    with ExitStack() as opened:
        plans = {}
        for env_id in env_ids:
            plans[env_id] = plan = plan_env(
                env_id, player, rules, env_options[env_id], chat_options[env_id], selection, default_split
            )
            opened.callback(plan.chat.close)
            for reward in chosen:
                reward.check(plan.chat.unwrapped)
        manifest = manifest_of(plans, player, rules, seed, samples).model_copy(update={"until_success": until_success})
        folder = run_folder(out)
        play_into(folder, manifest, partial(_unfinished, plans, player, token_budget), player, concurrency, progress)
        envs = {env_id: plan.chat.unwrapped for env_id, plan in plans.items()}
        return score_with(folder, chosen, envs, concurrency, displaced(rewards)) if chosen else Run(folder)


def collect(
    env: str | type | Sequence[str | type],
    policy: Any,
    *,
    until_success: int | None = None,
    token_budget: int | None = None,
    **more: Any,
) -> Run:
    """`evaluate` for making data: on the train split, with up to `until_success` tries of each task.

    With `token_budget`, no episode starts once the run has used that many prompt and reply tokens.
    """
    check_counts(until_success=until_success, token_budget=token_budget)
    if until_success is not None:
        if more.get("samples", 1) != 1:
            raise OptionError("Give either samples or until_success: both say how often a task is played.")
        more["samples"] = until_success
    return evaluate(env, policy, **more, _collecting=_Collecting(until_success is not None, token_budget))


def check_counts(**counts: int | None) -> None:
    for name, value in counts.items():
        if value is not None and value < 1:
            raise OptionError(f"{name} must be at least 1, not {value}.")


def run_folder(out: str | Path | None) -> Path:
    return Path(out or tempfile.mkdtemp(prefix="arlenvs-run-")).expanduser()


def _unfinished(plans: Mapping[str, EnvPlan], policy: Policy, budget: int | None, writer: RunWriter) -> Iterator[Job]:
    """A task's samples go together, so that a server's prefix cache serves them all."""
    manifest = writer.manifest

    async def play(chat: Chat, task_id: str, samples: Sequence[int], record: Record) -> None:
        for sample in samples:
            if _is_spent(budget, writer):
                return
            episode = await record(run_episode(chat.fork(), policy, task_id, seed=manifest.seed, sample=sample))
            if episode.success is not False:  # after an error, the same try comes first on resume
                return

    for env_id, plan in plans.items():
        tally = writer.tallies[env_id]
        solved = set(tally.solved.tolist() if manifest.until_success else ())
        for task_id in (plan.chat.tasks[index].id for index in plan.task_indices):
            left = [sample for sample in range(manifest.samples) if not tally.has(task_id, sample)]
            if _is_spent(budget, writer):
                return
            if not manifest.until_success:
                yield from (partial(play, plan.chat, task_id, [sample]) for sample in left)
            elif stable_hash(task_id) not in solved:
                yield partial(play, plan.chat, task_id, left)


def _is_spent(budget: int | None, writer: RunWriter) -> bool:
    if budget is None:
        return False
    totals = [tally.totals for tally in writer.tallies.values()]
    if any(total["turns"] and not total["with_usage"] for total in totals):
        raise OptionError(f"The policy {writer.manifest.policy} reports no token counts, so it cannot have a budget.")
    return sum(total["prompt_tokens"] + total["completion_tokens"] for total in totals) >= budget
