import json
import textwrap

import gymnasium as gym
import pytest

import arlenvs

from support import ROOT, cli

OURS = [env_id for env_id in gym.registry if env_id.startswith("arlenvs/")]
GUESS = (ROOT / "examples/guess.py").read_text()


@pytest.mark.parametrize("env_id", OURS)
def test_every_registered_environment_passes_every_check(env_id):
    assert [result for result in arlenvs.check(env_id) if result.status != "passed"] == []


def test_the_manual_shows_the_example_environment_and_it_gets_everything(tmp_path):
    assert GUESS in (ROOT / "docs/own-environment.md").read_text()
    results = json.loads(cli("check", "guess:me/Guess-v0", "--json", cwd=ROOT / "examples").stdout)
    assert {result["status"] for result in results} == {"passed"}
    (tmp_path / "halver.py").write_text(
        textwrap.dedent("""
        def play(messages):
            low, high = 1, 100
            for message in messages:
                middle = (low + high) // 2
                if message["content"].startswith("Higher"):
                    low = middle + 1
                elif message["content"].startswith("Lower"):
                    high = middle - 1
            return f"<action>{(low + high) // 2}</action>"
    """)
    )
    (tmp_path / "guess.py").write_text(GUESS)
    done = cli("eval", "guess:Guess", "--policy", "halver:play", "-c", "history=all", "--json", cwd=tmp_path)
    summary = json.loads(done.stdout)["environments"]["me/Guess-v0"]
    assert (summary["finished"], summary["split"], summary["success"]["mean"]) == (100, "all", 1)


@pytest.mark.parametrize(
    ("check", "right", "wrong"),
    [
        ("processes", '"Make a guess."', 'str(hash("guess"))'),
        ("any_string", "command.isdecimal() and len(command) <= 3", "command.isdigit()"),
        ("solver", "[str(self.state.secret)]", '["0"]'),
        ("memory", "        return Start(", "        LEAK.append(bytes(1000))\n        return Start("),
        ("forks", '"That is not a number from 1 to 100."', "str(LEAK.append(0) or len(LEAK))"),
        ("episode_rules", 'f"guess/{index}"', '"guess"'),
        ("snapshots", "guesses: int = 0", "guesses: int = 0\n    seen: tuple = ((1,),)"),
    ],
)
def test_the_suite_catches_a_broken_environment(tmp_path, check, right, wrong):
    assert right in GUESS
    (tmp_path / "broken.py").write_text(GUESS.replace(right, wrong) + "LEAK = []\n")
    results = json.loads(cli("check", "broken:Guess", "--json", cwd=tmp_path, code=1).stdout)
    assert {result["name"]: result["status"] for result in results}[check] == "failed"
