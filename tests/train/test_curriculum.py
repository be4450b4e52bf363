"""The source of tasks, under scripted results."""

import json
from collections import Counter

import pytest

from arlenvs_train.config.recipe import Recipe
from arlenvs_train.tasks import TaskSource, training_specs

from support import write_jsonl

SOKOBAN = {"name": "sokoban", "data": "builtin"}
ALFWORLD = {"name": "alfworld", "data": "builtin"}


def source_of(env, *stored, **settings):
    recipe = Recipe.parse({"model": "none", "env": env, **settings})
    return TaskSource(recipe, training_specs(recipe), *stored)


def play(source, success_of, groups, first_step=0):
    drawn = []
    for step in range(first_step, first_step + groups):
        drawn.append(source.draw(step))
        source.observe(drawn[-1], success_of(drawn[-1]))
    return drawn


def test_it_turns_to_the_environment_with_mixed_groups_and_back_when_that_changes():
    source = source_of([SOKOBAN, SOKOBAN], curriculum="adaptive", variants=False)
    for useful in (0, 1):
        drawn = play(source, lambda task, useful=useful: 0.5 if task.entry == useful else task.number % 2, 500)
        assert 0.85 < sum(task.entry == useful for task in drawn[-200:]) / 200 < 1


def test_it_learns_a_tag_from_tasks_that_it_never_draws_again():
    source = source_of(ALFWORLD, curriculum="adaptive", variants=False, adaptive={"replay": 0})

    def is_first_type(task):
        return int(task.task_id.rpartition("/")[2]) % 6 == 0

    drawn = play(source, lambda task: 0.5 * is_first_type(task), 400)
    assert sum(map(is_first_type, drawn[-200:])) / 200 > 0.5


def test_it_finds_the_few_mixed_tasks_of_a_list(tmp_path):
    listed = write_jsonl(tmp_path / "tasks.jsonl", [{"task_id": f"builtin/train/{number}"} for number in range(10, 50)])
    source = source_of(SOKOBAN | {"task_file": str(listed)}, curriculum="adaptive", variants=False)
    drawn = play(source, lambda task: 0.5 if task.task_id.endswith("7") else 1, 600)
    assert Counter(task.task_id[-1] for task in drawn[-200:])["7"] > 120
    assert len({task.task_id for task in drawn}) == 40


@pytest.mark.parametrize(
    ("parent", "variant", "is_accepted"),
    [
        *((1, variant, 0.2 <= variant < 1) for variant in (0, 0.125, 0.2, 0.875, 1)),
        *((0.125, variant, 0.125 < variant <= 0.8) for variant in (0, 0.125, 0.15, 0.8, 0.875)),
        (0.8, 0.8, False),
    ],
)
def test_a_variant_replaces_its_parent_by_the_papers_rule(tmp_path, parent, variant, is_accepted):
    listed = write_jsonl(tmp_path / "tasks.jsonl", [{"task_id": "builtin/train/1"}])
    source = source_of(SOKOBAN | {"task_file": str(listed)}, variants=True)
    assert source.observe(source.draw(1), parent)
    trial = source.draw(2)
    assert (trial.task_id.startswith("builtin/train/1~"), trial.parent_success) == (True, parent)
    assert source.observe(trial, variant) == is_accepted
    assert source.draw(3).task_id == (trial.task_id if is_accepted else "builtin/train/1")


def test_a_task_within_the_band_gets_no_variant():
    assert not any("~" in task.task_id for task in play(source_of(SOKOBAN, variants=True), lambda task: 0.5, 20))


def test_its_state_as_json_gives_the_same_draws():
    def success_of(task):
        return len(task.task_id) * task.number % 5 / 4

    source = source_of([SOKOBAN, ALFWORLD], curriculum="adaptive")
    counts = Counter(task.entry for task in play(source, success_of, 60))
    state = source.state()
    expected = play(source, success_of, 60, first_step=60)
    twin = source_of([SOKOBAN, ALFWORLD], [counts[0], counts[1]], json.loads(json.dumps(state)), curriculum="adaptive")
    assert play(twin, success_of, 60, first_step=60) == expected
    assert {task.entry for task in expected if "~" in task.task_id} == {0, 1}
