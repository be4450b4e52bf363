"""Harder and easier forms of a task, which a curriculum asks for."""

import pickle

import gymnasium as gym
import pytest

import arlenvs

CASES = {
    "sokoban": ("arlenvs/Sokoban-v0", {"max_turns": 12}),
    "two boxes": ("arlenvs/Sokoban-v0", {"size": 7, "boxes": 2, "max_turns": 25}),
    "alfworld": ("arlenvs/ALFWorld-v0", {"max_turns": 12}),
}


def make(name):
    env_id, options = CASES[name]
    return gym.make(env_id, data="builtin", **options).unwrapped


def plan_for(env, task):
    env.reset(options={"task": task.id})
    return env.solve()


def check_wins(env, plan):
    assert 0 < len(plan) <= env.max_turns
    assert [env.step(command)[-1]["success"] for command in plan] == [False] * (len(plan) - 1) + [True]


@pytest.mark.parametrize("harder", [True, False])
@pytest.mark.parametrize("name", CASES)
def test_every_variant_is_won_by_its_id_alone_in_another_environment(name, harder):
    env, other = make(name), make(name)
    pairs = [(task, env.vary_task(task, harder=harder, seed=3)) for task in map(env.tasks.__getitem__, range(30))]
    varied = [(task, variant) for task, variant in pairs if variant]
    assert len(varied) >= 12
    for task, variant in varied:
        assert variant == env.vary_task(task, harder=harder, seed=3)
        assert (variant.tags, variant.id.startswith(f"{task.id}~")) == (task.tags, True)
        before, after = plan_for(other, task), plan_for(other, variant)
        check_wins(other, after)
        assert name == "alfworld" or (len(after) > len(before)) == harder


def test_a_harder_household_task_asks_for_no_commoner_an_object():
    env = make("alfworld")

    def rarity(task):
        env.reset(options={"task": task.id})
        game = env._game
        return -list(game.object_type.values()).count(game.goal.thing), len(env.solve())

    for task in map(env.tasks.__getitem__, range(18)):
        harder, easier = (env.vary_task(task, harder=harder) for harder in (True, False))
        assert not harder or rarity(harder) > rarity(task)
        assert not easier or rarity(easier) < rarity(task)


@pytest.mark.parametrize("name", CASES)
def test_a_variant_of_a_variant_keeps_a_short_id_and_survives_a_pickle(name):
    env = make(name)
    firsts = filter(None, (env.vary_task(env.tasks[index], harder=True) for index in range(30)))
    first, second = next((first, second) for first in firsts if (second := env.vary_task(first, harder=False)))
    assert second.id.count("~") == first.id.count("~")
    observation, _ = env.reset(options={"task": second.id})
    twin = pickle.loads(pickle.dumps(env))
    assert twin.restore(env.snapshot())[0] == observation
    check_wins(twin, twin.solve())


def test_the_solver_wins_variants_of_the_real_games(reference):
    env = gym.make("arlenvs/ALFWorld-v0", data=str(reference / "alfworld/games-current.tar.xz"), split="all").unwrapped
    variants = [env.vary_task(env.tasks[index], harder=index % 2 == 0) for index in range(0, len(env.tasks), 19)]
    assert sum(map(bool, variants)) > len(variants) / 2
    for variant in filter(None, variants):
        check_wins(env, plan_for(env, variant))
        thing = variant.id.split("~")[-2].removesuffix("type")
        assert f" {thing} " in env.info["instruction"]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        *(("sokoban", ending) for ending in ("~0.14", "~14.14", "~14", "~14.15.16", "~14.999", "~14.15~14.15")),
        *(("alfworld", ending) for ending in ("~unicorntype~shelftype", "~shelftype", "~~")),
    ],
)
def test_an_id_that_names_no_variant_is_refused(name, ending):
    env = make(name)
    with pytest.raises(arlenvs.OptionError, match="has no task"):
        env.reset(options={"task": env.tasks[0].id + ending})
