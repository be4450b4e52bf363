import json
import math
import random
import re
import shutil
import tarfile

import gymnasium as gym
import pytest
from benchmarks.alfworld import ask_original, random_play
from hypothesis import given, settings, strategies as st

import arlenvs
from arlenvs.envs.alfworld.generator import generate

from support import cli, read_jsonl, wins

ENV = "arlenvs/ALFWorld-v0"
GAME = "valid_seen/look_at_obj_in_light-Laptop-None-DeskLamp-328/trial_T20190908_201550_622420"


def alfworld(**options):
    return gym.make(ENV, **{"data": "builtin", **options})


@pytest.fixture(scope="module")
def archives(reference):
    return {dialect: reference / f"alfworld/games-{dialect}.tar.xz" for dialect in ("current", "legacy")}


@pytest.fixture(scope="module")
def folder(archives, tmp_path_factory):
    """The current games, unpacked under a name that must not make them look skipped."""
    unpacked = tmp_path_factory.mktemp("removable")
    with tarfile.open(archives["current"]) as archive:
        archive.extractall(unpacked, filter=lambda member, _: member.replace(mtime=1e9))  # zip needs a date
    return unpacked / "json_2.1.1"


@pytest.fixture(scope="module")
def game(folder):
    return json.loads((folder / GAME / "game.tw-pddl").read_text())


def write_game(root, content, name=GAME):
    path = root / name / "game.tw-pddl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def as_game_file(game, problem, sentence):
    """A problem of ours in the domain and grammar of an official game."""
    return game | {
        "pddl_problem": problem,
        "grammar": re.sub(r'(?<=Your task is to: )[^"]*', sentence, game["grammar"]),
    }


def expert_play(env):
    while "stop_reason" not in env.info and (advice := env.expert()):
        assert env.step(advice.command)[-1]["valid"]
        yield advice


def expert_success(env):
    won = 0
    for index in range(len(env.tasks)):
        env.reset(options={"task": index})
        list(expert_play(env))
        won += env.info["success"]
    return won / len(env.tasks)


def test_every_recorded_step_matches_and_plans_are_as_short(reference, archives):
    envs = {dialect: alfworld(data=archive, split="all") for dialect, archive in archives.items()}
    for episode in read_jsonl(reference / "alfworld/transcripts.jsonl.xz"):
        env = envs[episode["dialect"]]
        observation, info = env.reset(options={"task": "/".join(episode["game"].split("/")[1:-1])})
        if episode["kind"] == "walkthrough":
            assert env.distance() <= len(episode["steps"]) - 1
        for step in episode["steps"]:
            if step["command"] is not None:
                observation, reward, terminated, truncated, info = env.step(step["command"])
                assert (reward, terminated or truncated) == (step["won"], step["done"])
            assert (observation, info["actions"], info["success"]) == (
                step["observation"],
                step["admissible_commands"],
                step["won"],
            )


def test_splits_ids_tags_and_skipped_games(archives):
    sizes = {"valid_unseen": 134, "test": 134, "valid_seen": 140, "validation": 140, "valid_train": 200, "all": 474}
    assert {split: len(alfworld(data=archives["legacy"], split=split).tasks) for split in sizes} == sizes
    ids = [task.id for task in alfworld(data=archives["legacy"], split="all").tasks]
    assert ids == sorted(ids)
    assert GAME in ids
    summary = arlenvs.evaluate("alfworld", "random", data=archives["legacy"], tasks=6).summary()["environments"][ENV]
    assert (summary["split"], sum(summary["skipped"].values()), len(summary["tags"]["task_type"])) == (
        "valid_unseen",
        4,
        6,
    )


def test_every_way_of_naming_the_games_gives_the_same_tasks(archives, folder, tmp_path, monkeypatch):
    zipped = shutil.make_archive(tmp_path / "games", "zip", folder, "valid_seen")
    monkeypatch.setenv("ALFWORLD_DATA", str(folder.parent))
    expected = alfworld(data=archives["current"], split="valid_seen")
    (tmp_path / "link").symlink_to(folder / "valid_seen")
    for data in (folder, folder.parent, folder / GAME / "../..", tmp_path / "link", zipped, "official"):
        env = alfworld(data=data, split="validation")
        assert (env.fingerprint, env.reset(options={"task": GAME})) == (
            expected.fingerprint,
            expected.reset(options={"task": GAME}),
        )
    for data in (folder / GAME, folder / GAME / "game.tw-pddl"):
        assert [task.id for task in alfworld(data=data).tasks] == [GAME]


def test_official_is_one_download(offline, folder, tmp_path):
    target = re.search(r"tw-pddl\.zip\n +as (.*)\.zip", cli("data", "get", "alfworld", code=2).stderr)[1]
    shutil.make_archive(target, "zip", folder.parent, f"json_2.1.1/{GAME}")
    assert [task.id for task in alfworld(data="official").tasks] == [GAME]


@pytest.mark.slow
def test_the_real_games_pass_the_conformance_suite(folder):
    assert {result.status for result in arlenvs.check("alfworld", data=folder / "valid_unseen")} == {"passed"}


def cannot_put_down(env):
    """Some things fit nowhere in their room, so whoever picks one up has lost, in the original too."""
    for command in [None, *(action for action in env.info["actions"] if action.startswith("go to"))]:
        there = env.fork()
        there.step(command or "look")
        for door in [action for action in there.info["actions"] if action.startswith("open")]:
            there.step(door)
        if any(action.startswith(("move", "put")) for action in there.info["actions"]):
            return False
    return "You are carrying" in env.fork().step("inventory")[0]


@pytest.mark.parametrize("dialect", ["current", "legacy"])
@pytest.mark.slow
def test_solve_wins_every_real_game_from_the_start_and_after_random_play(archives, dialect):
    env, rng = alfworld(data=archives[dialect], split="all", max_turns=100), random.Random(0)
    for index in range(474):
        env.reset(options={"task": index})
        assert wins(env.fork(), env.solve())
        random_play(env, rng, 20)
        assert cannot_put_down(env) if env.distance() == math.inf else wins(env, env.solve())


@given(st.integers(0, 11_999), st.integers(0, 8), st.integers(0, 60))
def test_solver_and_expert_win_from_a_goal_half_done_and_a_wrong_thing_in_hand(task, head_start, turns):
    env = alfworld(max_turns=200)
    env.reset(options={"task": task})
    wins(env, env.solve()[:-1][:head_start])
    random_play(env, random.Random(task), turns)
    plan, follower = env.solve(), env.fork()
    assert env.distance() == len(plan)
    assert wins(env, plan)
    list(expert_play(follower))
    assert follower.info["success"]


def test_the_expert_wins_the_builtin_test_split():
    assert expert_success(alfworld(split="test")) >= 0.95


def test_the_expert_wins_valid_unseen(folder):
    assert expert_success(alfworld(data=folder, split="valid_unseen")) >= 0.9


def shown(kinds, observation):
    return set(re.findall(rf"\b(?:{'|'.join(kinds)}) \d+", observation))


def test_the_expert_acts_alike_in_two_worlds_until_it_is_shown_a_difference(game, tmp_path):
    """The second world has the same things, in other places."""
    searches = 0
    for task in alfworld(receptacles=25).tasks[:60]:
        problem, sentence = generate(task.data)
        places = re.findall(r"\(receptacleType (\w+)", problem)
        rng = random.Random(0)
        shuffled = re.sub(r"(\(inReceptacle \w+_bar_\w+ )[^)]+", lambda match: match[1] + rng.choice(places), problem)  # noqa: B023
        one, other = (
            alfworld(data=write_game(tmp_path / f"{task.data.number}{name}", as_game_file(game, text, sentence)))
            for name, text in (("a", problem), ("b", shuffled))
        )
        wanted = re.findall(r"\(objectType \?o\w? (\w+)Type", problem)
        sights = [shown(wanted, env.reset()[0]) for env in (one, other)]
        while sights[0] == sights[1] and not (one.info["success"] or other.info["success"]):
            assert one.expert() == other.expert()
            command = one.expert().command
            sights = [shown(wanted, env.step(command)[0]) for env in (one, other)]
            searches += 1
    assert searches > 100


def test_a_plain_episode_in_both_dialects():
    for dialect, placed in (("current", "You move the "), ("legacy", "You put the ")):
        env = alfworld(dialect=dialect, task_types="heat")
        observation, info = env.reset(seed=0)
        assert observation.endswith(f"Your task is to: {info['instruction']}")
        assert ("help" in info["actions"]) == (dialect == "current")
        assert env.step("look")[0].endswith("you see nothing.")
        steps = [env.step(f" {command}\n") for command in env.solve()]
        assert [step[1] for step in steps] == [0] * (len(steps) - 1) + [1]
        assert steps[-1][0].startswith(placed)
        assert steps[0][0].startswith("You arrive at loc ") == (dialect == "legacy")


@pytest.mark.parametrize(("dialect", "other"), [("current", r"put \1 in/on \2"), ("legacy", r"move \1 to \2")])
def test_lenient_takes_the_other_dialect_other_case_and_extra_spaces(dialect, other):
    for lenient in (False, True):
        env = alfworld(dialect=dialect, lenient=lenient, task_types=["pick"])
        env.reset(seed=0)
        *first, last = env.solve()
        wins(env, first)
        for command in (re.sub(r"\w+ (\w+ \d+) \S+ (.*)", other, last), last.upper(), last.replace(" ", " \t")):
            observation, reward, *_ = env.fork().step(command)
            assert (reward, observation == "Nothing happens.") == (lenient, not lenient)


def test_going_to_a_receptacle_at_the_same_spot_does_nothing():
    env = alfworld(receptacles=40)
    for command in env.reset(seed=0)[1]["actions"]:
        there = env.fork()
        here = [a.removeprefix("examine ") for a in there.step(command)[-1]["actions"] if a.startswith("examine ")]
        if len(here) > 1:
            assert {there.step(f"go to {name}")[0] for name in here} == {"Nothing happens."}
            return
    pytest.fail("no two receptacles share a spot")


@pytest.mark.slow
def test_builtin_splits_share_no_room_and_cover_the_task_types():
    rooms = {}
    for split, count in (("train", 3000), ("validation", 300), ("test", 300)):
        env = alfworld(split=split)
        assert len({task.tags["task_type"] for task in env.tasks[:count]}) == 6
        rooms[split] = {tuple(env.reset(options={"task": index})[1]["actions"]) for index in range(count)}
    assert (
        rooms["train"] & rooms["test"]
        == rooms["train"] & rooms["validation"]
        == rooms["test"] & rooms["validation"]
        == set()
    )


@given(st.integers(8, 40), st.integers(0, 200), st.sampled_from(["train", "validation", "test"]), st.integers(0, 299))
def test_difficulty_options_give_winnable_games(receptacles, distractors, split, task):
    env = alfworld(receptacles=receptacles, distractors=distractors, split=split)
    actions = env.reset(options={"task": task})[1]["actions"]
    assert sum(action.startswith("go to") for action in actions) == receptacles
    assert env.distance() >= 3
    assert wins(env, env.solve())


@pytest.mark.parametrize(
    "options", [{"task_types": "wash"}, {"task_types": []}, {"receptacles": 3}, {"data": ".", "distractors": 1}]
)
def test_bad_options(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        alfworld(**options)


def test_missing_and_empty_data_name_the_path(tmp_path, game):
    with pytest.raises(arlenvs.DataError, match=r"no file or folder .*gone.*official"):
        alfworld(data=tmp_path / "gone")
    with pytest.raises(arlenvs.DataError, match=f"{tmp_path} holds no game"):
        alfworld(data=tmp_path)
    write_game(tmp_path, game | {"solvable": False})
    (tmp_path / "broken link").symlink_to(tmp_path / "gone")
    with pytest.raises(arlenvs.DataError, match=rf"{tmp_path} has no tasks.*not marked solvable: 1"):
        alfworld(data=tmp_path)
    with pytest.raises(arlenvs.DataError, match=rf"{tmp_path}: .*valid_seen, all"):
        alfworld(data=tmp_path, split="train")
    write_game(tmp_path / "copy", game)
    with pytest.raises(arlenvs.DataError, match="twice"):
        alfworld(data=tmp_path)


def edited(part, old, new):
    def edit(game):
        assert old in game[part]
        return game | {part: game[part].replace(old, new, 1)}

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda game: json.dumps(game)[:5000], "cut short"),
        (lambda game: "", "not valid JSON"),
        (lambda game: {"name": "something else", "solvable": True}, "not an ALFWorld game"),
        (lambda game: "[" * 1_000_000, "not valid JSON"),
        (lambda game: game | {"walkthrough": "x" * 5_000_000}, "limit of 4 MB"),
        (lambda game: game | {"pddl_domain": "(define (domain blocks))"}, "domain 'blocks'"),
        (edited("pddl_domain", "(not (holdsAny ?a))", ""), "domain 'alfred'"),
        (edited("grammar", "You close the", "You shut the"), "grammar"),
        (edited("grammar", 'template :: "help"', 'template :: "assist"'), "grammar"),
        (lambda game: game | {"grammar": '\\"Your task is to: ' * 100_000}, "far longer"),
        (edited("pddl_problem", "(:domain alfred)", "(:domain blocks)"), "domain 'alfred'"),
        (edited("pddl_problem", "(:init", "(:init (holds agent1 x_bar_1)"), "holds"),
        (edited("pddl_problem", "(:init", "(:init " + "(" * 1_000_000), "fact"),
        (edited("pddl_problem", "(:goal", "(:goal " + "(" * 1_000_000), "goal"),
        (edited("pddl_problem", "(isToggled ?ot)", "(isOn ?ot)"), "goal"),
    ],
)
def test_a_file_that_cannot_be_played_is_refused_by_name(tmp_path, game, edit, message):
    path = write_game(tmp_path, edit(game))
    with pytest.raises(arlenvs.DataError, match=f"{path}.*{message}"):
        alfworld(data=tmp_path).reset()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_layout_comments_and_encoding_change_nothing(tmp_path, folder, game, encoding):
    parts = {part: game[part].replace("\n", " \r\n") for part in ("pddl_domain", "pddl_problem")}
    parts["pddl_problem"] = parts["pddl_problem"].replace("(:init", "; (:goal) a note\n( :INIT")
    write_game(tmp_path, "").write_text(
        json.dumps(game | parts | {"walkthrough": []}, indent=2), encoding, newline="\r\n"
    )
    assert alfworld(data=tmp_path).reset() == alfworld(data=folder / GAME).reset()


@settings(max_examples=300)
@given(
    st.integers(0, 10**6),
    st.lists(
        st.tuples(
            st.integers(0, 10**6),
            st.integers(0, 3),
            st.integers(0, 10**6) | st.sampled_from(["(", ")", ";", "", "\0", "(:init", "(:goal", "x_bar_"]),
        ),
        max_size=4,
    ),
)
def test_a_fuzzed_problem_plays_or_is_a_data_error(tmp_path_factory, game, seed, edits):
    problem, sentence = generate(alfworld(receptacles=8, distractors=2).tasks[seed % 6].data)
    words = re.findall(r"[()]|[^\s()]+", re.sub(r"\(:objects[^)]*\)", "", problem))
    for place, length, new in edits:
        at = place % len(words)
        words[at : at + length] = [words[new % len(words)] if isinstance(new, int) else new]
    try:
        env = alfworld(data=write_game(tmp_path_factory.mktemp("fuzz"), as_game_file(game, " ".join(words), sentence)))
        env.reset()
    except arlenvs.DataError:
        return
    winnable = env.solve() is not None
    assert winnable or edits
    random_play(env, random.Random(seed), 5)
    env.expert()
    if winnable:
        assert wins(env, env.solve())
    else:
        assert env.solve() is None


@pytest.mark.slow
def test_generated_problems_play_the_same_in_the_original(game, tmp_path):
    games, expected = [], []
    for index in range(6):  # one of each type
        env, rng = alfworld(max_turns=100), random.Random(index)
        observation, info = env.reset(options={"task": index})
        player = env.fork()
        commands = player.solve()[:-1]
        wins(player, commands)
        commands += random_play(player, rng, 15)
        commands += player.solve()
        steps = [(observation, info), *(env.step(command)[::4] for command in commands)]
        expected.append([[observation, info["actions"], info["success"]] for observation, info in steps])
        path = write_game(tmp_path / str(index), as_game_file(game, *generate(env.task.data)))
        games.append({"path": str(path), "commands": commands})
    assert [played["steps"] for played in ask_original(games)] == expected
