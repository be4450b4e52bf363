import gzip
import math
import shutil
from collections import deque

import numpy as np
import pytest
from hypothesis import given, strategies as st

import arlenvs

from support import ROOT, read_jsonl, sokoban, wins

COMMANDS = ("up", "down", "left", "right")
LEVELS = (ROOT / "data/levels.xsb").read_text()


def rows(observation):
    return ["".join(row.split()).translate(str.maketrans("_OX√PS", " .$*@+")) for row in observation.split("\n")]


def grids(env, count=None):
    return [env.reset(options={"task": index})[0] for index in range(count or len(env.tasks))]


@pytest.fixture
def level(tmp_path):
    def load(*lines, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.xsb"
        path.write_text("\n".join(lines))
        env = sokoban(data=path, **options)
        env.reset(seed=0)
        return env

    return load


def as_command(action, grid):
    """gym-sokoban's actions 5 to 8 never push."""
    if action <= 4:
        return ("wait", *COMMANDS)[action]
    row, column = divmod("".join(grid).replace("+", "@").index("@"), len(grid[0]))
    down, right = ((-1, 0), (1, 0), (0, -1), (0, 1))[action - 5]
    return "wait" if grid[row + down][column + right] in "$*" else COMMANDS[action - 5]


def test_recorded_episodes_replay(reference, level):
    for episode in read_jsonl(reference / "sokoban/transcripts.jsonl.xz"):
        env, grid = level(*episode["start"], max_turns=episode["max_steps"]), episode["start"]
        for step in episode["steps"]:
            if episode["engine"] == "arlarena" and step["action"] == 0:
                continue
            observation, reward, terminated, truncated, _ = env.step(as_command(step["action"], grid))
            grid = rows(observation)
            assert (grid, reward, terminated or truncated) == (step["grid"], step["reward"], step["done"])
            assert observation == step.get("text", observation)


def test_seeds_give_arlarenas_levels(reference):
    env = sokoban()
    for recorded in read_jsonl(reference / "sokoban/seed_levels.jsonl.xz"):
        assert rows(env.reset(options={"level_seed": recorded["seed"]})[0]) == recorded["grid"]
    for episode in read_jsonl(reference / "sokoban/transcripts.jsonl.xz"):
        if episode["engine"] == "arlarena":
            env = sokoban(size=len(episode["start"]), boxes=episode["start_text"].count("X"))
            assert env.reset(options={"level_seed": episode["seed"]})[0] == episode["start_text"]


def test_every_published_level_loads(reference):
    counts = {"microban_155.xsb": 155, "microban_II_135.xsb": 135, "boxoban": 5332}
    for name, count in counts.items():
        assert len(grids(sokoban(data=reference / "sokoban" / name, split="all"))) == count
    assert len(sokoban(data=reference / "sokoban/boxoban", split="validation").tasks) == 3000


@pytest.mark.slow
def test_the_expert_wins_boxoban(reference, tmp_path):
    env, won = sokoban(data=reference / "sokoban/boxoban/unfiltered/test/000.txt"), 0
    for index in range(100):
        env.reset(options={"task": index})
        while "stop_reason" not in env.info and (advice := env.expert()):
            env.step(advice.command)
        won += env.info["success"]
    assert won >= 90


def test_the_expert_wins_the_whole_test_split():
    summary = arlenvs.evaluate("sokoban", "expert", data="builtin").summary()["environments"]["arlenvs/Sokoban-v0"]
    assert (summary["finished"], summary["success"]["mean"], summary["valid_format"]) == (500, 1, 1)


def test_rewards_and_text(level):
    env = level("#######", "#@$. *#", "#######")
    observation, reward, *_, info = env.step("jump")
    assert observation.split("\n")[1] == " # \t P \t X \t O \t _ \t √ \t # \t"
    assert (reward, info["valid"], info["score"]) == (0.9, False, 0)  # the placed box counts on turn one
    assert [env.step(command)[1] for command in ("UP", "left", "right")] == [-0.1, -0.1, 10.9]
    env = level("########", "#@$.  .#", "#    $ #", "########")
    assert [env.step("right")[1] for _ in range(2)] == [0.9, -1.1]


def test_a_box_cannot_push_a_box_and_nothing_leaves_an_open_room(level):
    env = level("#######", "#@$$..#", "#######")
    assert rows(env.step("right")[0])[1] == "#@$$..#"
    env = level("#.#", "@$#", "###")
    assert rows(env.step("left")[0])[1] == "@$#"


def test_splits_share_no_grid_and_held_out_ones_repeat_none():
    train, validation, test = (
        set(grids(sokoban(split=s), n)) for s, n in (("train", 5000), ("validation", 500), ("test", 500))
    )
    assert len(validation) == len(test) == 500
    assert train & test == train & validation == validation & test == set()


def test_a_thousand_seeds_give_solvable_unsolved_levels():
    env = sokoban()
    starts = set()
    for seed in range(1000):
        starts.add(env.reset(options={"level_seed": seed})[0])
        assert 1 <= env.distance() <= 12
    assert len(starts) == 894


@pytest.mark.parametrize(("size", "boxes"), [(5, 1), (5, 2), (6, 3), (6, 4), (8, 2), (10, 4)])
def test_other_sizes_are_winnable(size, boxes):
    env = sokoban(size=size, boxes=boxes)
    for options in ({"task": 0}, {"task": 1}, {"level_seed": 7}):
        observation, _ = env.reset(options=options)
        assert (len(rows(observation)), observation.count("X")) == (size, boxes)
        assert wins(env, env.solve())


def test_retried_generation_is_the_same_in_every_process():
    assert {result.status for result in arlenvs.check("sokoban", boxes=3)} == {"passed"}


@pytest.mark.parametrize("options", [{"size": 4}, {"size": 11}, {"boxes": 5}, {"boxes": 0}, {"size": 5, "boxes": 3}])
def test_an_impossible_size_is_refused(options):
    with pytest.raises(ValueError, match=r"size|boxes"):
        sokoban(**options)


def shortest_by_brute_force(env):
    queue, seen = deque([(env, 0)]), set()
    while queue:
        here, moves = queue.popleft()
        for command in COMMANDS:
            there = here.fork()
            observation, _, won, *_ = there.step(command)
            if won:
                return moves + 1
            if observation not in seen:
                seen.add(observation)
                queue.append((there, moves + 1))
    return math.inf


@given(
    st.integers(0, 999),
    st.sampled_from([(6, 1), (6, 2), (7, 2), (6, 3)]),
    st.lists(st.sampled_from(COMMANDS), max_size=8),
)
def test_distance_is_the_shortest_way_or_infinite(task, shape, commands):
    env = sokoban(size=shape[0], boxes=shape[1], max_turns=10_000)
    env.reset(options={"task": task})
    for command in commands:
        if env.step(command)[2]:
            assert (env.distance(), env.solve(), env.expert()) == (0, [], None)
            return
    assert env.distance() == shortest_by_brute_force(env)
    assert env.solve() is None if env.distance() == math.inf else wins(env, env.solve())


def test_a_spent_budget_is_unknown_not_lost():
    env = sokoban(size=10, boxes=4, solver_nodes=2)
    env.reset(options={"task": 0})
    assert (env.solve(), env.distance(), env.expert()) == (None, None, None)


def test_the_experts_reason_names_the_coming_push(level):
    env = level("######", "#@ $.#", "######")
    assert env.expert() == (
        "right",
        "I want to push the box at row 2, column 4 right onto a target. "
        "The cell behind it is 1 step away, starting right.",
    )


def test_pictures_show_each_kind_of_cell_differently(level):
    env = level("########", "#@.$*$.#", "########", render_mode="rgb_array")
    before = env.render()
    env.step("right")
    after = env.render()
    assert (before.shape, before.dtype) == ((48, 128, 3), np.uint8)
    tiles = {picture[16:32, left : left + 16].tobytes() for picture in (before, after) for left in range(0, 128, 16)}
    assert len(tiles) == 7


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf16": lambda text: text.encode("utf-16"),
    "latin1 title": lambda text: f"Title: Café\n# my levels #1\n##########\n\n{text}".encode("latin-1"),
    "dashes for floor": lambda text: text.replace(" ", "-").encode(),
    "indented": lambda text: "".join(f"  {line}  \n" for line in text.split("\n")).encode(),
    "no blank lines": lambda text: text.replace("\n\n", "\n").rstrip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_level_file_reads_the_same_however_it_was_saved(tmp_path, form):
    (tmp_path / "levels").write_bytes(SAVED_AS[form](LEVELS))
    clean, saved = sokoban(data=ROOT / "data/levels.xsb"), sokoban(data=tmp_path / "levels")
    assert (grids(saved), saved.fingerprint, saved.max_turns) == (grids(clean), clean.fingerprint, 120)


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_a_folder_and_its_archive_give_the_same_splits_and_ids(tmp_path, kind):
    for name in ("set/train/a.txt", "set/train/b.txt", "set/valid/a.txt", "set/README.txt", "set/train/.a.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(LEVELS)
    for data in (tmp_path / "set", shutil.make_archive(tmp_path / "packed", kind, tmp_path, "set")):
        assert [task.id for task in sokoban(data=data).tasks][2:4] == ["train/a/2", "train/b/0"]
        assert len(sokoban(data=data, split="validation").tasks) == 3
        assert len(sokoban(data=data, split="all").tasks) == 9


def test_a_file_that_changes_is_read_again(tmp_path):
    (tmp_path / "a.txt").write_text(LEVELS)
    first = sokoban(data=tmp_path)
    (tmp_path / "a.txt").write_text("#####\n#@$.#\n#####")
    assert (len(first.tasks), len(sokoban(data=tmp_path).tasks)) == (3, 1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["; 1", "", "#####", "# $.#", "#####"], r"0\.xsb, line 3: .*no player"),
        (["######", "#@$$.#", "######"], "line 1: .*2 boxes and 1 targets"),
        (["######", "#@$.@#", "######"], "2 players"),
        (["#####", "#@x.#", "#####"], "line 2: 'x'"),
        (["##x##", "#@$.#", "#####"], "line 1: 'x'"),
        (["#" * 101, "#@$.#"], "limit of 100x100"),
        (["hello"], "holds no Sokoban level"),
        ([], "holds no Sokoban level"),
    ],
)
def test_a_bad_level_names_its_file_and_line(level, lines, message):
    with pytest.raises(arlenvs.DataError, match=message):
        level(*lines)


def test_a_missing_path_lists_the_catalogue():
    with pytest.raises(arlenvs.DataError, match=r"boxoban-hrad.*official.*boxoban-hard"):
        sokoban(data="boxoban-hrad")


@given(st.text("# .$*@+\n;-x", max_size=60))
def test_any_text_loads_and_plays_or_is_a_data_error(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("fuzz") / "a.txt"
    path.write_text(f"#@$.#\n{text}")
    try:
        env = sokoban(data=path)
    except arlenvs.DataError:
        return
    env.reset(seed=0)
    if (commands := env.solve()) is None:
        assert shortest_by_brute_force(env) == math.inf
    else:
        assert wins(env, commands)
