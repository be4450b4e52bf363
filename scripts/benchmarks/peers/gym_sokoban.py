import json
import statistics
import sys
import time
from typing import Any

import numpy as np
from gym_sokoban.envs import SokobanEnv

_FIXED = {"#": 0, "_": 1, "X": 1, "P": 1, "O": 2, "√": 2, "S": 2}
_STATE = {"#": 0, "_": 1, "O": 2, "√": 3, "X": 4, "P": 5, "S": 5}


def load(grid: list[list[str]]) -> Any:
    boxes = sum(row.count("X") + row.count("√") for row in grid)
    env = SokobanEnv(dim_room=(len(grid), len(grid[0])), num_boxes=boxes, reset=False)
    env.room_fixed, env.room_state = (np.array([[codes[c] for c in row] for row in grid]) for codes in (_FIXED, _STATE))
    env.player_position = np.argwhere(env.room_state == _STATE["P"])[0]
    env.num_env_steps = 0
    return env


def step_seconds(games: list[Any], mode: str) -> float:
    envs = [load(game["grid"]) for game in games]
    started = time.perf_counter()
    for env, game in zip(envs, games, strict=True):
        for move in game["moves"]:
            env.step(move + 1, observation_mode=mode)
    return (time.perf_counter() - started) / sum(len(game["moves"]) for game in games)


def frame_seconds(games: list[Any]) -> float:
    envs = [load(game["grid"]) for game in games]
    started = time.perf_counter()
    for env in envs:
        env.render("rgb_array")
    return (time.perf_counter() - started) / len(envs)


games = json.load(sys.stdin)
result = {
    mode: statistics.median(step_seconds(games, mode) for _ in range(3)) for mode in ("tiny_rgb_array", "rgb_array")
}
print(json.dumps(result | {"frame": statistics.median(frame_seconds(games) for _ in range(5))}))
