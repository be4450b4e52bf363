"""Plays games in the original, with the given commands, and times it."""

import json
import sys
import time
from typing import Any

import textworld
import textworld.gym
from alfworld.agents.environment.alfred_tw_env import AlfredDemangler, AlfredInfos


def play(game: dict[str, Any]) -> dict[str, Any]:
    wanted = textworld.EnvInfos(won=True, admissible_commands=True, extras=["gamefile"])
    wrappers = [AlfredDemangler(shuffle=False), AlfredInfos]
    env = textworld.gym.make(
        textworld.gym.register_games([game["path"]], wanted, max_episode_steps=1000, wrappers=wrappers)
    )
    started = time.perf_counter()
    observation, info = env.reset()
    loaded = time.perf_counter()
    steps = [[observation, info["admissible_commands"], info["won"]]]
    for command in game["commands"]:
        observation, _, _, info = env.step(command)
        steps.append([observation, info["admissible_commands"], info["won"]])
    return {"reset_seconds": loaded - started, "step_seconds": time.perf_counter() - loaded, "steps": steps}


print(json.dumps([play(game) for game in json.load(sys.stdin)]))
