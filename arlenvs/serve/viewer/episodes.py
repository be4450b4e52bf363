"""One episode, in the form that the page shows, with the images that it stored or that can be drawn again."""

import base64
import json
import os
import re
from pathlib import Path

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


class _NoPicturesError(Exception):
    """Its message ends a sentence, and names no path of this machine, since a report is shared."""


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
    finding = index.findings.of(stored)
    try:
        pictures, no_pictures = _drawn_images(index, episode), None
    except _NoPicturesError as error:
        pictures, no_pictures = [], f"This episode has no pictures, because {error}"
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
        "fatal_turn": finding.fatal_turn,
        "wasted_turns": finding.wasted_turns,
        "no_pictures": None if any(turn["picture"] for turn in shown["turns"]) else no_pictures,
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
    """The picture before each turn and after the last, or none if the environment draws none."""
    if not _can_draw(episode.env):
        return []
    options = _where_the_data_is(run, episode.env)
    seen = [*(turn.observation for turn in episode.turns), episode.observation]
    pictures = []
    try:
        with recorded_spec(run, episode.env, options).env as env:
            env.render_mode = "ansi"
            for state, observation in zip(states(env, episode), seen, strict=False):
                picture = state.picture()
                # A picture of some other state would mislead more than none.
                if picture is None or state.render() != observation:
                    raise _NoPicturesError("it does not play as it is recorded.")
                pictures.append(data_url(picture))
    except (DataError, BackendError, *MALFORMED):
        raise _NoPicturesError("its environment cannot be built as it was. 'arlenvs replay' says why.") from None
    return pictures


def _can_draw(env_id: str) -> bool:
    """Looking at a run never imports a module that it names."""
    if env_id not in registry.registered():
        return False
    kind = env_class(gym.registry[env_id])
    # One with its own `has` draws only with some option, as WebShop does with a browser, and is costly to build.
    return kind.picture is not Env.picture and kind.has is Env.has


def _where_the_data_is(run: Run, env_id: str) -> dict[str, str]:
    """Looking at a run never starts a download. A relative path was given in a folder that is often above the run's."""
    data = run.manifest.environments[env_id].data
    if dataset := names_for(registry.short_name(env_id)).get(data):
        if not dataset.entry.is_cached:
            raise _NoPicturesError(f"its data is not downloaded. Run: arlenvs data get {dataset.name}")
        return {}
    if data == "builtin":
        return {}
    for folder in (Path.cwd(), *run.path.absolute().parents):
        if os.path.exists(path := folder / os.path.expanduser(data)):  # noqa: PTH110, PTH111 (they never raise)
            return {"data": str(path)}
    raise _NoPicturesError("its data is not found from here. Start the viewer in the folder where the run was started.")
