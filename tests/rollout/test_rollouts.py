"""The life of one episode: what it holds, how it goes on from a fork, and what its faults become."""

import asyncio
import itertools
import logging
import math
import subprocess
import sys
import threading
import time

import gymnasium as gym
import pytest
from gymnasium.error import ResetNeeded

import arlenvs
from arlenvs import Start, Step, Task
from arlenvs.conformance.checks import CHECKS, Subject
from arlenvs.rollout.spec import EnvSource

from support import ARLENVS, ROOT, cli, completion, read_jsonl, say, sokoban, wait_until


@pytest.fixture(autouse=True)
def _own_registry():
    before = dict(gym.registry)
    yield
    gym.registry.clear()
    gym.registry.update(before)


@pytest.fixture
def lodger():
    """An environment whose every episode takes a room, and the set of rooms that are taken."""
    taken = set()
    rooms = itertools.count()

    class Lodger(arlenvs.Env):
        room = None
        has_arrived = threading.Event()

        def load_tasks(self, split):
            return [Task(f"stay/{number}") for number in range(4)]

        def start(self, task):
            self.room = next(rooms)
            taken.add(self.room)
            return Start(0, "Welcome.", "Stay a while.")

        def transition(self, state, command):
            if command == "break":
                raise arlenvs.BackendError("The lift is broken.")
            if command == "crash":
                raise ZeroDivisionError
            if command == "linger":
                self.has_arrived.set()
                time.sleep(0.2)
                taken.add(self.room)
            return Step(state, "Noted.", done=command == "leave", success=command == "leave")

        def fork(self):
            twin = super().fork()
            twin.room = None
            return twin

        def release_episode(self):
            taken.discard(self.room)

    return Lodger, taken


def overflows(messages):
    raise arlenvs.ContextOverflowError("Too long.")


@pytest.mark.parametrize(
    ("policy", "finished"), [(say("leave"), 4), (say("stay"), 4), (overflows, 4), (say("stay", "break"), 0)]
)
def test_an_episode_releases_what_it_holds_however_it_ends(lodger, policy, finished):
    env, taken = lodger
    assert arlenvs.evaluate(env, policy, options={"max_turns": 2}).summary()["finished"] == finished
    assert taken == set()


@pytest.mark.parametrize("policy", [say("crash"), lambda messages: 1 / 0])
def test_an_exception_releases_every_episode_in_play(lodger, policy):
    env, taken = lodger
    with pytest.raises(ZeroDivisionError):
        arlenvs.evaluate(env, policy)
    wait_until(lambda: not taken, 10)


def test_a_cancelled_episode_is_released_after_the_step_that_was_running(lodger):
    env, taken = lodger

    async def cancel_midway():
        playing = asyncio.create_task(arlenvs.run_episode(arlenvs.Chat(env()), say("linger"), 0))
        await asyncio.to_thread(env.has_arrived.wait)
        playing.cancel()
        await asyncio.sleep(0.4)

    asyncio.run(cancel_midway())
    wait_until(lambda: not taken, 10)


def test_a_reset_releases_the_episode_before(lodger):
    env, taken = lodger
    played = env()
    for _ in range(3):
        played.reset()
    played.restore(played.snapshot())
    assert taken == {played.room}


def test_the_conformance_suite_finds_a_fork_that_releases_what_its_parent_needs():
    class Sharer(arlenvs.Env):
        held = ()

        def load_tasks(self, split):
            return [Task("only")]

        def start(self, task):
            self.held = ["a key"]
            return Start(0, "Go on.", "Keep the key.")

        def transition(self, state, command):
            return Step(state, f"You have {self.held}.")

        def release_episode(self):
            if self.held:
                self.held.clear()

    with pytest.raises(AssertionError, match="with and without a fork"):
        CHECKS["forks"](Subject(EnvSource.find(Sharer), {}))


def test_a_policy_may_look_ahead_on_the_chat_itself():
    class LooksAhead(arlenvs.Expert):
        def start(self, chat, seed):
            expert = super().start(chat, seed)

            async def play(messages):
                before = chat.snapshot()
                chat.step("<action>down</action>")
                chat.restore(before)
                return await expert(messages)

            return play

    def played(policy):
        run = arlenvs.evaluate("sokoban", policy, data="builtin", tasks=3, chat={"history": "all"}, concurrency=1)
        assert arlenvs.replay(run)["confirmed"]
        return [(episode.reset, episode.reward, episode.prompt(-1)) for episode in run.episodes()]

    assert played(LooksAhead()) == played("expert")


def test_what_a_subclass_of_chat_returns_is_played_and_recorded():
    system = {"role": "system", "content": "Be brief."}

    class Briefed(arlenvs.Chat):
        async def areset(self, **arguments):
            messages, info = await super().areset(**arguments)
            return [system, *messages], info

        async def astep(self, action):
            messages, reward, *rest = await super().astep(action)
            return [system, *messages], 100 * reward, *rest

    seen = []
    chat = Briefed(sokoban(max_turns=2), history="all")
    episode = asyncio.run(arlenvs.run_episode(chat, lambda messages: seen.append(messages) or "", 0))
    assert seen == [episode.prompt(0), episode.prompt(1)]
    assert (seen[1].count(system), episode.reward) == (1, -20)


def test_collect_plays_the_split_that_an_id_was_registered_with(lodger):
    class Graded(lodger[0]):
        def list_splits(self):
            return ["train", "hard"]

    arlenvs.register("me/Hard-v0", Graded, split="hard")
    assert arlenvs.collect("me/Hard-v0", say("leave")).summary()["environments"]["me/Hard-v0"]["split"] == "hard"


def midway(**options):
    chat = arlenvs.Chat(sokoban(), **options)
    chat.reset(options={"task": 3})
    chat.step("<action>nowhere</action>")
    return chat


@pytest.mark.parametrize("history", [2, "all"])
def test_a_continuation_begins_with_the_turns_so_far_and_leaves_the_chat_as_it_was(history):
    chat = midway(history=history)
    before = chat.snapshot()
    episode = asyncio.run(arlenvs.continue_episode(chat, "expert"))
    assert (episode.task_id, episode.success, episode.branch["turn"]) == (chat.tasks[3].id, True, 1)
    assert [turn.command for turn in episode.turns] == ["nowhere", *chat.unwrapped.solve()]
    assert episode.prompt(1) == before["messages"]
    assert chat.snapshot() == before


def test_continuations_differ_by_sample_and_repeat_by_seed():
    chat = midway()

    def commands(**seeds):
        return [turn.command for turn in asyncio.run(arlenvs.continue_episode(chat, "random", **seeds)).turns]

    assert commands(sample=1) == commands(sample=1) != commands(sample=2) != commands(sample=2, seed=1)


def test_a_restored_chat_and_a_fork_of_a_bare_environment_can_be_continued():
    restored = arlenvs.Chat(sokoban())
    restored.restore(midway().snapshot())
    env = sokoban()
    env.reset(options={"task": 3})
    env.step(env.solve()[0])
    for chat in (restored, arlenvs.Chat(env.fork())):
        episode = asyncio.run(arlenvs.continue_episode(chat, "expert"))
        assert [turn.command for turn in episode.turns] == chat.unwrapped.solve()
        assert (episode.success, episode.info["turn"]) == (True, 1 + len(episode.turns))


def test_only_an_open_episode_can_be_continued():
    ended = arlenvs.Chat(sokoban(max_turns=1))
    ended.reset(seed=0)
    ended.step("")
    for chat in (ended, arlenvs.Chat(sokoban())):
        with pytest.raises(ResetNeeded):
            asyncio.run(arlenvs.continue_episode(chat, "expert"))


def test_run_episode_says_that_it_does_not_continue_a_fork():
    with pytest.warns(UserWarning, match="continue_episode"):
        episode = asyncio.run(arlenvs.run_episode(midway().fork(), "expert"))
    assert episode.branch is None


def test_a_policys_exception_names_keep_going_which_records_it_and_resumes(tmp_path):
    (tmp_path / "shaky.py").write_text(
        "calls = []\n"
        "def policy(messages):\n"
        "    calls.append(1)\n"
        "    if len(calls) == 3:\n"
        "        raise KeyError('a key of my own')\n"
        "    return 'wait'\n"
    )
    command = "eval sokoban --data builtin --tasks 3 -o max_turns=2 --concurrency 1 --policy shaky:policy --out run"
    stopped = subprocess.run([*ARLENVS, *command.split()], cwd=tmp_path, capture_output=True, text=True)
    assert (stopped.returncode, "a key of my own" in stopped.stderr, "--keep-going" in stopped.stderr) == (
        1,
        True,
        True,
    )
    cli(*command.split(), "--keep-going", cwd=tmp_path, code=1)
    (error,) = read_jsonl(tmp_path / "run/errors.jsonl")
    assert (error["success"], error["stop_reason"]) == (None, "error")
    assert 'shaky.py", line 5' in error["error"]
    assert len(read_jsonl(tmp_path / "run/episodes.jsonl")) == 2
    cli(*command.split(), cwd=tmp_path)
    assert len(read_jsonl(tmp_path / "run/episodes.jsonl")) == 3


def test_keep_going_does_not_hide_an_exception_of_the_environment(lodger):
    with pytest.raises(ZeroDivisionError) as caught:
        arlenvs.evaluate(lodger[0], say("crash"), keep_going=True)
    assert not hasattr(caught.value, "__notes__")


def test_verbose_shows_retries_without_the_key_and_is_silent_otherwise(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-never-shown")
    command = ("eval", "sokoban", "--data", "builtin", "--tasks", 1, "-o", "max_turns=1", "--model", "m")
    logs = []
    for flags in (["--verbose"], []):
        server.script((429, {"error": "sk-never-shown is over its limit"}, {"retry-after": "0"}), completion())
        logs.append(cli(*command, "--base-url", server.url, *flags, cwd=tmp_path).stderr)
    assert ["Retry 1 of 5" in log and "429" in log for log in logs] == [True, False]
    assert "sk-never-shown" not in logs[0]


def test_a_slow_start_is_logged_and_the_library_adds_no_handler(lodger, caplog):
    class Sleepy(lodger[0]):
        def load_tasks(self, split):
            time.sleep(2.1)
            return super().load_tasks(split)

    with caplog.at_level(logging.INFO, "arlenvs"):
        arlenvs.evaluate(Sleepy, say("leave"))
    assert "Loading Sleepy took" in caplog.text
    assert logging.getLogger("arlenvs").handlers == []


def test_two_classes_of_one_name_are_two_environments(tmp_path, monkeypatch):
    code = (ROOT / "examples/guess.py").read_text().rpartition("arlenvs.register")[0]
    for module, factor in (("first", "37"), ("second", "41")):
        (tmp_path / f"{module}.py").write_text(code.replace("37", factor))
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.syspath_prepend(tmp_path)
    run = arlenvs.evaluate(["first:Guess", "second:Guess"], say("38"), options={"max_turns": 1})
    won = {(episode.env, episode.task_id) for episode in run.episodes() if episode.success}
    assert won == {("first/Guess", "guess/1"), ("second/Guess", "guess/57")}
    assert (run.summary()["finished"], run.summary()["complete"]) == (200, True)


@pytest.mark.parametrize("reward", [math.nan, math.inf, None, "much"])
def test_a_reward_that_is_no_number_is_named(lodger, reward, tmp_path):
    class Spendthrift(lodger[0]):
        def transition(self, state, command):
            return Step(state, "Paid.", reward=reward, done=True)

    with pytest.raises(ValueError, match=rf"Spendthrift gave the reward {reward!r} on stay/\d"):
        arlenvs.evaluate(Spendthrift, say("pay"), out=tmp_path)
    assert not arlenvs.Run(tmp_path).summary()["complete"]
