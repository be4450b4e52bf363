import asyncio
import json

import pytest

import arlenvs
from arlenvs import Chat, Episode, Reply, ToolCall, Usage

from support import sokoban


def play(policy, chat=None, **arguments):
    return asyncio.run(arlenvs.run_episode(chat or Chat(sokoban(max_turns=3)), policy, **{"task": 0, **arguments}))


def sync_policy(messages):
    return "<action>?</action>"


async def async_policy(messages):
    return Reply("<action>?</action>")


class Opens:
    def __init__(self):
        self.seeds = []

    def start(self, chat, seed):
        self.seeds.append(seed)
        return async_policy


@pytest.mark.parametrize("policy", [sync_policy, async_policy, lambda messages: async_policy(messages), Opens()])
def test_every_form_of_policy_plays(policy):
    episode = play(policy)
    assert [turn.command for turn in episode.turns] == ["?"] * 3
    assert (episode.stop_reason, episode.success, episode.reward) == ("max_turns", False, pytest.approx(-0.3))


def test_the_seed_depends_on_run_task_sample_and_step_alone():
    policy = Opens()
    for arguments in ({}, {"task": "builtin/train/0"}, {"seed": 1}, {"task": 1}, {"sample": 1}, {"step": 1}):
        play(policy, **arguments)
    assert policy.seeds[0] == policy.seeds[1]
    assert len(set(policy.seeds)) == 5


@pytest.mark.parametrize("history", [1, "all"])
def test_an_episode_gives_back_each_prompt_and_stores_no_message_twice(history):
    seen = []

    def policy(messages):
        seen.append(json.loads(json.dumps(messages)))
        messages.insert(0, {"role": "system", "content": "the policy's own"})
        return "<action>?</action>"

    episode = play(policy, Chat(sokoban(max_turns=3), history=history))
    assert [episode.prompt(turn) for turn in range(3)] == seen
    assert sum(len(turn.messages) for turn in episode.turns) == (5 if history == "all" else 3)


@pytest.mark.parametrize("actions", ["tags", "tools"])
def test_the_expert_writes_well_formed_replies(actions):
    episode = play("expert", Chat(sokoban(), think="required", actions=actions))
    assert episode.success
    assert all(turn.format_valid and turn.valid and turn.player == "expert" for turn in episode.turns)


def test_the_recorded_reset_and_commands_replay():
    episode, env = play("random", Chat(sokoban()), task=None, seed=4), sokoban()
    observation, _ = env.reset(**episode.reset)
    for turn in episode.turns:
        assert turn.observation == observation
        observation, reward, *_, info = env.step(turn.command)
        assert turn.reward == reward
    assert (episode.observation, episode.info) == (observation, info)


def test_an_episode_survives_json_with_tokens_only_on_request():
    reply = Reply("a", "b", (ToolCall("1", "n", "{"),), "stop", Usage(1, 2), (1,), (2,), (-0.5,), (0,))
    episode = play(lambda messages: reply)
    assert Episode.from_json(json.loads(json.dumps(episode.to_json(tokens=True))) | {"new": 1}) == episode
    assert Episode.from_json(episode.to_json()).turns[0].reply.token_ids is None


def test_episodes_at_the_same_time_on_one_chat_stay_apart():
    async def together(chat):
        return await asyncio.gather(*(arlenvs.run_episode(chat, "expert", task) for task in range(4)))

    episodes = asyncio.run(together(Chat(sokoban())))
    assert [(episode.info["task_id"], episode.success) for episode in episodes] == [
        (f"builtin/train/{n}", True) for n in range(4)
    ]


def test_a_broken_backend_is_raised_and_never_scored():
    def policy(messages):
        raise arlenvs.BackendError("down")

    with pytest.raises(arlenvs.BackendError) as caught:
        play(policy)
    assert (caught.value.episode.stop_reason, caught.value.episode.score) == ("error", None)
