"""A batch of episodes in lock step, as their trainers step it."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from arlenvs.adapters.play import Play
from arlenvs.adapters.setup import Setup
from arlenvs.core import registry
from arlenvs.core.errors import OptionError
from arlenvs.core.steps import Info
from arlenvs.core.threads import run_cpu, run_io, run_to_end
from arlenvs.runs.pool import TaskPool

_TYPE_TAGS = ("task_type", "data_source")


class Manager:
    def __init__(self, setup: Setup, pool: TaskPool, groups: int, group_size: int, seed: int) -> None:
        self._setup, self._pool, self._groups, self._group_size = setup, pool, groups, group_size
        self._order = _shuffled_passes(len(pool.tasks), seed)
        self._plays: list[Play] = []

    def reset(self, kwargs: Sequence[Mapping[str, Any]] | None = None) -> tuple[dict[str, Any], list[Info]]:
        """`kwargs` are the rows' `env_kwargs`, one for each environment. Where they hold no question, we draw tasks."""
        chat, tasks = self._pool
        if kwargs is not None and len(kwargs) and all(row and "question" in row for row in kwargs):
            wanted = [_asked(row) for row in kwargs]
        else:
            drawn = islice(self._order, self._groups)
            wanted = [{"task": tasks[index].id} for index in drawn for _ in range(self._group_size)]
        run = run_io if chat.unwrapped.blocks else run_cpu

        async def begin_all() -> list[Play]:
            return await asyncio.gather(*(run(partial(Play, self._setup, chat, options)) for options in wanted))

        self._plays = run_to_end(begin_all())
        return self._observations(), [_info(play, False) for play in self._plays]

    def step(self, text_actions: Sequence[str]) -> tuple[dict[str, Any], Any, Any, list[Info]]:
        if len(text_actions) != len(self._plays):
            raise OptionError(f"There are {len(text_actions)} replies for {len(self._plays)} environments in play.")
        was_live = [not play.done for play in self._plays]

        async def step_all() -> list[float]:
            return await asyncio.gather(*map(Play.step, self._plays, text_actions))

        rewards, dones = np.array(run_to_end(step_all())), np.array([play.done for play in self._plays])
        return self._observations(), rewards, dones, list(map(_info, self._plays, was_live))

    def success_evaluator(
        self,
        total_infos: Sequence[Sequence[Info]],
        total_batch_list: Sequence[Sequence[Mapping[str, Any]]],
        **more: Any,
    ) -> dict[str, Any]:
        rates: defaultdict[str, list[float]] = defaultdict(list)
        for infos, steps in zip(total_infos, total_batch_list, strict=True):
            last = infos[max(number for number, step in enumerate(steps) if step["active_masks"])]
            for prefix in ("", *(f"{last[tag]}_" for tag in _TYPE_TAGS if tag in last)):
                rates[f"{prefix}success_rate"].append(float(last["won"]))
        return {name: np.array(values) for name, values in rates.items()}

    def close(self) -> None:
        self._plays = []
        self._pool.chat.close()

    def _observations(self) -> dict[str, Any]:
        has_pictures = self._pool.chat.options.images
        pictures = np.array([play.chat.unwrapped.picture() for play in self._plays]) if has_pictures else None
        anchors = [play.info["observation"] for play in self._plays]
        texts = [_text(play.new_messages[-1]["content"]) for play in self._plays]
        return {"text": texts, "image": pictures, "anchor": anchors}


def _shuffled_passes(size: int, seed: int) -> Iterator[int]:
    rng = np.random.default_rng(seed)
    while True:
        yield from rng.permutation(size).tolist()


def _asked(row: Mapping[str, Any]) -> dict[str, Any]:
    tags = {"data_source": str(row["data_source"])} if row.get("data_source") else {}
    return {"question": row["question"], "answers": row.get("ground_truth"), "tags": tags}


def _text(content: str | list[dict[str, Any]]) -> str:
    return content if isinstance(content, str) else "".join(part.get("text", "<image>") for part in content)


def _info(play: Play, has_moved: bool) -> Info:
    """A finished episode that is stepped again has made no mistake, and called no tool."""
    info, env = play.info, play.chat.unwrapped
    is_call = has_moved and env.calls_tools and info["valid"] and info.get("stop_reason") not in ("done", "void")
    is_shop = registry.short_name(env.id) == "webshop"  # whose manager asks only for the format
    return {
        **info,
        **({"available_actions": _shop_actions(info["actions"])} if is_shop else {}),
        **{tag: env.task.tags[tag] for tag in _TYPE_TAGS if tag in env.task.tags},
        "won": info["success"],
        "task_score": info["score"],
        "is_action_valid": np.array(not has_moved or (info["format_valid"] and (info["valid"] or is_shop))),
        "is_response_format_valid": np.array(not has_moved or info["format_valid"]),
        "tool_calling": is_call,
    }


def _shop_actions(actions: Sequence[str]) -> dict[str, Any]:
    names = ["search" if action.startswith("search[") else action[len("click[") : -1] for action in actions]
    return {"has_search_bar": any(action.startswith("search[") for action in actions), "clickables": names}
