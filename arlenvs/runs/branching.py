"""Going back to turns of recorded episodes, and playing on from each several times."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from arlenvs.core.errors import DataError, OptionError
from arlenvs.core.hashing import fingerprint, stable_hash
from arlenvs.datasets.writing import write_table
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.policies import Policy, as_policy
from arlenvs.rollout.runner import Situation, continue_episode
from arlenvs.runs.departures import departures
from arlenvs.runs.evaluate import check_counts, run_folder
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.plan import provenance
from arlenvs.runs.playing import Job, Record, play_into
from arlenvs.runs.rebuild import rebuild_chat, rebuilt_envs
from arlenvs.runs.run import Run, as_run
from arlenvs.runs.values import Values
from arlenvs.runs.writer import RunWriter

# A continuation's sample number holds its origin and turn, so that it stays the same when k is raised.
_MOST_CONTINUATIONS = 1000
_VALUE_COLUMNS = {"env": str, "task_id": str, "sample": int, "turn": int, "continuations": int, "value": float}


def branch(
    run: Run | str | Path,
    policy: Any,
    *,
    k: int = 4,
    turns: Sequence[int] | None = None,
    per_episode: int | None = None,
    out: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    protocol: str | Path | None = None,
    seed: int = 0,
    concurrency: int = 32,
    progress: bool = True,
) -> Run:
    """Play `k` continuations from before each turn of each episode, into a new run with `values.jsonl`.

    `turns` keeps some turns (0 is the first, -1 the last), and `per_episode` a seeded choice of so many.
    """
    check_counts(k=k, per_episode=per_episode, concurrency=concurrency)
    source, player = as_run(run), as_policy(policy)
    if k > _MOST_CONTINUATIONS:
        raise OptionError(f"k is at most {_MOST_CONTINUATIONS}, not {k}.")
    if source.manifest.branched_from:
        raise OptionError(f"{source.path} is itself a run of branches. Branch from the run that it came from.")
    choose = partial(_chosen_turns, turns, per_episode, seed)
    points = Counter(episode.env for episode in source.episodes() for _ in choose(episode))
    if not points:
        raise DataError(f"{source.path} has no finished episode with such a turn.")
    with rebuilt_envs(source, options) as envs:
        chats = {env_id: rebuild_chat(source, envs[env_id], protocol) for env_id in points}
        choice = {"turns": turns and sorted(turns), "per_episode": per_episode}
        manifest, folder = _manifest(source, chats, points, player, choice, seed, k), run_folder(out)

        def jobs(writer: RunWriter) -> Iterator[Job]:
            for episode in source.episodes():
                for turn in choose(episode):
                    yield from _continuations(chats[episode.env], episode, turn, player, writer)

        play_into(folder, manifest, jobs, player, concurrency, progress)
    with closing(Values([Run(folder)])) as values:
        write_table(folder / "values.jsonl", values.rows(), _VALUE_COLUMNS, overwrite=True)
    return Run(folder)


def _chosen_turns(turns: Sequence[int] | None, limit: int | None, seed: int, episode: Episode) -> list[int]:
    count = len(episode.turns)
    allowed = {turn % count for turn in turns if -count <= turn < count} if turns else range(count)
    return sorted(sorted(allowed, key=partial(stable_hash, seed, episode.task_id, episode.sample))[:limit])


def _manifest(
    source: Run,
    chats: Mapping[str, Chat],
    points: Mapping[str, int],
    policy: Policy,
    choice: dict[str, Any],
    seed: int,
    k: int,
) -> Manifest:
    was, records = source.manifest, {}
    for env_id, chat in chats.items():
        settings = policy.settings(chat)
        changes = {"policy": settings, "departures": departures(chat, settings), "episodes": points[env_id] * k}
        records[env_id] = was.environments[env_id].model_copy(update=changes)
    return Manifest(
        **provenance(),
        policy=policy.name,
        protocol=was.protocol,
        seed=seed,
        samples=k,
        environments=records,
        branched_from={"run": fingerprint([was.created, was.policy, was.seed]), "policy": was.policy, **choice},
    )


def _continuations(chat: Chat, origin: Episode, turn: int, policy: Policy, writer: RunWriter) -> Iterator[Job]:
    # Gone back to once, by whichever continuation comes first: all of them fork the very same state.
    gone_back = cache(lambda: asyncio.ensure_future(_go_back(chat.fork(), origin, turn)))

    async def play(sample: int, record: Record) -> None:
        there, at, so_far = await gone_back()
        await record(continue_episode(there, at, policy, so_far, seed=writer.manifest.seed, sample=sample))

    first = (origin.sample * chat.unwrapped.max_turns + turn) * _MOST_CONTINUATIONS
    for sample in range(first, first + writer.manifest.samples):
        if not writer.tallies[origin.env].has(origin.task_id, sample):
            yield partial(play, sample)


async def _go_back(chat: Chat, origin: Episode, turn: int) -> tuple[Chat, Situation, Episode]:
    """A tool may print something else this time, so the earlier turns are given as they are now."""
    messages, info = await chat.areset(**origin.reset)
    turns, seen = [], 0
    for past in origin.turns[:turn]:
        turns.append(replace(past, observation=info["observation"], messages=messages[seen:], parts={}))
        seen = len(messages) if origin.appends else 0
        messages, _, _, _, info = await chat.astep(past.reply)
        if "stop_reason" in info:
            break
    if "stop_reason" in info or not (
        chat.unwrapped.calls_tools or info["observation"] == origin.turns[turn].observation
    ):
        raise DataError(f"{origin.task_id}, sample {origin.sample}, does not play as recorded. See 'arlenvs replay'.")
    return chat, (messages, info), replace(origin, turns=turns)
