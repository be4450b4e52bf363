"""Pictures, as data URLs: those that a run stored, and those drawn by playing an episode again."""

import base64
import io
import os
import re
from contextlib import closing

from PIL import Image

from arlenvs.core import registry
from arlenvs.core.env import Env, Picture
from arlenvs.core.errors import BackendError, DataError
from arlenvs.datasets.catalogue import names_for
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.pictures import PNG_URL
from arlenvs.rollout.replay import states
from arlenvs.runs.rebuild import rebuild_env
from arlenvs.runs.run import Run
from arlenvs.viewer.folders import Root
from arlenvs.viewer.tail import MALFORMED

_STORED = re.compile(r"images/[0-9a-f]{1,64}\.png")
_PNG_START = b"\x89PNG"


def stored_picture(root: Root, run: Run, url: str) -> str | None:
    """None for any other address, which the page must not load."""
    if url.startswith(PNG_URL):
        return url
    path = run.path / url
    if not (_STORED.fullmatch(url) and root.holds(path) and path.is_file()):
        return None
    png = path.read_bytes()
    return _url(png) if png.startswith(_PNG_START) else None


def drawn_pictures(run: Run, episode: Episode) -> list[str]:
    """The picture before each turn and after the last, or none if the recorded states cannot be had again."""
    if not _can_draw(run, episode.env):
        return []
    seen = [*(turn.observation for turn in episode.turns), episode.observation]
    pictures = []
    try:
        with closing(rebuild_env(run, episode.env)) as env:
            env.render_mode = "ansi"
            for state, observation in zip(states(env, episode), seen, strict=False):
                picture = state.picture()
                # A picture of some other state would mislead more than none.
                if picture is None or state.render() != observation:
                    return []
                pictures.append(_url(_png(picture)))
    except (DataError, BackendError, *MALFORMED):
        return []
    return pictures


def _can_draw(run: Run, env_id: str) -> bool:
    """Looking at a run never imports a module that it names, and never starts a download."""
    if env_id not in registry.registered():
        return False
    kind = registry.env_class(env_id)
    # One with its own `has` draws only with some option, as WebShop does with a browser, and is costly to build.
    if kind.picture is Env.picture or kind.has is not Env.has:
        return False
    data = run.manifest.environments[env_id].data
    dataset = names_for(registry.short_name(env_id)).get(data)
    return dataset.entry.is_cached if dataset else data == "builtin" or os.path.exists(data)  # noqa: PTH110


def _png(picture: Picture) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "png")
    return encoded.getvalue()


def _url(png: bytes) -> str:
    return PNG_URL + base64.b64encode(png).decode()
