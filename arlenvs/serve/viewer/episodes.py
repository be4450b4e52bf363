"""One episode, in the form that the page shows, with the images that it stored or that can be drawn again."""

import base64
import json
import os
import re

import gymnasium as gym

from arlenvs._support.privacy import without_secrets
from arlenvs.chat.messages import PNG_URL, data_url
from arlenvs.core import registry
from arlenvs.core.env import Env, env_class
from arlenvs.core.tags import split_reasoning
from arlenvs.core.types import Episode
from arlenvs.datasets.catalogue import names_for
from arlenvs.errors import BackendError, DataError
from arlenvs.rewards.base import with_parts
from arlenvs.rewards.shaping import states
from arlenvs.runs.rebuild import recorded_spec
from arlenvs.runs.run import Run
from arlenvs.serve.viewer.folders import MALFORMED, Root
from arlenvs.serve.viewer.index import EpisodeRow, Index, Json

_STORED = re.compile(r"images/[0-9a-f]{1,64}\.png")
_PNG_START = b"\x89PNG"


def describe(root: Root, index: Index, row: EpisodeRow) -> Json:
    try:
        return _described(root, index, row)
    except MALFORMED:
        raise DataError(f"The turns of task {row.task!r}, sample {row.sample}, are damaged.") from None


def _described(root: Root, index: Index, row: EpisodeRow) -> Json:
    stored = json.loads(row.line.read())
    stored.pop("tokens", None)  # the page shows none
    episode = Episode.from_json(stored)
    shown = episode.to_json()
    parts = index.parts(row)
    roles = {name: reward.role for name, reward in index.manifest.rewards.items()}
    is_scored = all(parts[name] is not None for name, role in roles.items() if role != "turn")
    pictures = _drawn_images(index, episode)
    for number, turn in enumerate(shown["turns"]):
        reasoning, answer = split_reasoning(turn["reply"]["text"])
        turn["reasoning"] = "\n".join(filter(None, (turn["reply"].get("reasoning"), reasoning)))
        turn["answer"] = answer.strip()
        turn["parts"] = turn["parts"] | {name: values and values[number] for name, values in parts.items()}
        sent = _inline_images(root, index, turn["messages"])
        turn["picture"] = pictures[number] if number < len(pictures) else sent
    for call in shown.get("model_calls", ()):
        _inline_images(root, index, call["messages"])
    return shown | {
        "error": episode.error and without_secrets(episode.error),  # the first release stored addresses in it
        "row": row.to_json(),
        "picture": pictures[-1] if len(pictures) > row.turns else None,
        "return": with_parts(episode, roles, parts).total if is_scored else None,
        "rewards": [
            {"name": name, "role": roles[name], "total": None if values is None else sum(values)}
            for name, values in parts.items()
        ],
    }


def _inline_images(root: Root, index: Index, messages: list[Json]) -> str | None:
    """Gives the last picture, which is the newest."""
    picture = None
    for content in (message["content"] for message in messages):
        for part in content if isinstance(content, list) else ():
            if "image_url" in part:
                picture = part["picture"] = _stored_image(root, index, part["image_url"]["url"])
                part["image_url"] = {"url": "" if picture else part["image_url"]["url"]}
    return picture


def _stored_image(root: Root, run: Run, url: str) -> str | None:
    """None for any other address, which the page must not load."""
    if url.startswith(PNG_URL):
        return url
    path = run.path / url
    if not (_STORED.fullmatch(url) and root.holds(path) and path.is_file()):
        return None
    png = path.read_bytes()
    return PNG_URL + base64.b64encode(png).decode() if png.startswith(_PNG_START) else None


def _drawn_images(run: Run, episode: Episode) -> list[str]:
    """The picture before each turn and after the last, or none if the recorded states cannot be had again."""
    if not _can_draw(run, episode.env):
        return []
    seen = [*(turn.observation for turn in episode.turns), episode.observation]
    pictures = []
    try:
        with recorded_spec(run, episode.env, {}).env as env:
            env.render_mode = "ansi"
            for state, observation in zip(states(env, episode), seen, strict=False):
                picture = state.picture()
                # A picture of some other state would mislead more than none.
                if picture is None or state.render() != observation:
                    return []
                pictures.append(data_url(picture))
    except (DataError, BackendError, *MALFORMED):
        return []
    return pictures


def _can_draw(run: Run, env_id: str) -> bool:
    """Looking at a run never imports a module that it names, and never starts a download."""
    if env_id not in registry.registered():
        return False
    kind = env_class(gym.registry[env_id])
    # One with its own `has` draws only with some option, as WebShop does with a browser, and is costly to build.
    if kind.picture is Env.picture or kind.has is not Env.has:
        return False
    data = run.manifest.environments[env_id].data
    dataset = names_for(registry.short_name(env_id)).get(data)
    return dataset.entry.is_cached if dataset else data == "builtin" or os.path.exists(data)  # noqa: PTH110
