"""Playing episodes: one, or many at once."""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import replace
from time import perf_counter
from typing import Any, TypeVar

from arlenvs.core.errors import BackendError, ContextOverflowError
from arlenvs.core.hashing import stable_hash
from arlenvs.core.messages import Message, Reply
from arlenvs.core.steps import Info
from arlenvs.core.tasks import Task
from arlenvs.rollout.chat import Chat
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.policies import Policy, as_policy
from arlenvs.rollout.recorder import Recorder, blank_episode

Job = TypeVar("Job")
Situation = tuple[list[Message], Info]  # what a chat's last reset or step gave

_in_play: dict[int, object] = {}  # by the id of each environment that is in an episode


async def run_episode(
    chat: Chat, policy: Any, task: int | str | Task | None = None, *, seed: int = 0, sample: int = 0, step: int = 0
) -> Episode:
    """Play one task to its end: on `chat` itself, or on a fork of it if it is playing another episode.

    `task` is an index or an id; with none, `seed` picks. The policy's seed follows from `seed`, the
    environment, the task, `sample` and the training `step`. A broken backend raises `BackendError`,
    whose `episode` holds the turns so far.
    """
    if not isinstance(chat, Chat):
        raise TypeError(f"run_episode takes an arlenvs.Chat, not {type(chat).__name__}. Put wrappers inside the Chat.")
    env, claim = chat.unwrapped, object()
    chosen = env.tasks[stable_hash(seed) % len(env.tasks)] if task is None else env.choose_task({"task": task})
    begun, own_seed = blank_episode(chat, chosen, seed, sample, step)
    is_free = _in_play.setdefault(id(env), claim) is claim
    try:
        player = as_policy(policy)
        with player.in_play():
            return await _play(chat if is_free else chat.fork(), player, begun, own_seed)
    finally:
        if is_free:
            del _in_play[id(env)]


async def continue_episode(
    chat: Chat, at: Situation, policy: Policy, so_far: Episode, *, seed: int, sample: int
) -> Episode:
    """Play on from a fork of `chat`, which has played the turns of `so_far`."""
    own_seed = stable_hash(seed, so_far.env, so_far.task_id, sample)
    begun = replace(so_far, sample=sample, branch={"sample": so_far.sample, "turn": len(so_far.turns)}, roles={})
    with policy.in_play():
        return await _play(chat.fork(), policy, begun, own_seed, copy.deepcopy(at))


async def _play(chat: Chat, policy: Policy, begun: Episode, own_seed: int, at: Situation | None = None) -> Episode:
    recorder = Recorder(begun)
    try:
        messages, info = at or await chat.areset(**begun.reset)
        recorder.see(messages, info)
        play = policy.start(chat, own_seed)
        while True:
            asked = perf_counter()
            reply = Reply.of(await play(messages), f"The policy {policy.name}")
            answered = perf_counter()
            messages, _, terminated, truncated, info = result = await chat.astep(reply)
            recorder.add(reply, policy.name, result, round(answered - asked, 6), round(perf_counter() - answered, 6))
            if terminated or truncated:
                return recorder.episode(info.get("stop_reason", "max_turns"))
    except ContextOverflowError as error:
        return recorder.episode("context", str(error))
    except BackendError as error:
        error.episode = recorder.episode("error", str(error))
        raise


async def run_concurrently(
    jobs: Iterable[Job], work: Callable[[Job], Coroutine[Any, Any, None]], concurrency: int
) -> None:
    """Keep `concurrency` jobs going, each at its own pace. The first exception cancels the rest."""
    slots = asyncio.Semaphore(concurrency)
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                await slots.acquire()
                group.create_task(work(job)).add_done_callback(lambda _: slots.release())
    except ExceptionGroup as failures:
        first = failures.exceptions[0]
    else:
        return
    raise first
