"""What the trainer's tests share."""

import random
import subprocess
import sys

import psutil
import yaml

from arlenvs import BackendError
from arlenvs.rollout.tokens import TokenRow

from support import is_alive, read_jsonl

TRAIN = [sys.executable, "-m", "arlenvs_train"]
# The tiny model's only words are cells and moves.
THUMBS = {"template": "{prompt} {reply}", "verdicts": ["up", "down"], "max_tokens": 1}
# Every section that can go with the others.
EVERYTHING = {
    "method": "ppo",
    "critic": {"lr": 1e-3, "across_turns": True},
    "branching": True,
    "aepo": True,
    "judge": THUMBS,
    "curriculum": "adaptive",
}


played = []
asked = []


def witness(episode):
    played.append(episode)
    return 0


def always_good(messages):
    asked.append(messages[0]["content"])
    return "<think>It may be <verdict>bad</verdict>.</think> Not <verdict>bad</verdict>, but <VERDICT>good</verdict>"


async def fails_twice(messages):
    asked.append(messages)
    if len(asked) <= 2:
        raise BackendError("The court is in recess.")
    return "<verdict>bad</verdict>"


def letters(episode):
    """Tells apart the replies of a model that gives no valid one."""
    return [sum(map(ord, turn.reply.text)) / 1000 for turn in episode.turns]


def weights_of(folder, model="model"):
    return (folder / model / "model.safetensors").read_bytes()


def untimed(folder):
    lines = read_jsonl(folder / "metrics.jsonl")
    return [{key: value for key, value in line.items() if "seconds" not in key} for line in lines]


def command(*arguments, code=0, **run):
    done = subprocess.run([*TRAIN, *map(str, arguments)], capture_output=True, text=True, timeout=900, **run)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done


def saved(recipe, folder):
    (folder / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    return folder / "recipe.yaml"


def steps_of(folder):
    return [line for line in read_jsonl(folder / "metrics.jsonl") if line["step"]]


def has_logged(folder, steps):
    return (folder / "metrics.jsonl").exists() and (folder / "metrics.jsonl").read_text().count("\n") >= steps


def random_rows(seed, count=7):
    rng = random.Random(seed)
    masks = ((0, *(rng.randint(0, 1) for _ in range(rng.randint(0, 12))), 1) for _ in range(count))
    return [TokenRow(tuple(rng.randrange(10) for _ in mask), mask, (), ()) for mask in masks]


def actors(parent, name):
    """Among the descendants of a process that this test started."""
    found = psutil.Process(parent).children(recursive=True)
    return [process for process in filter(is_alive, found) if "".join(process.cmdline()).startswith(f"ray::{name}")]
