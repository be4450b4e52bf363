"""Pictures in messages, as the data URLs that chat endpoints take."""

import base64
import io
from collections.abc import Sequence
from typing import Any

from arlenvs.core.env import Picture
from arlenvs.core.errors import DataError
from arlenvs.core.messages import Message
from arlenvs.core.templates import PICTURE

PNG_URL = "data:image/png;base64,"


def content_with(text: str, picture: Picture) -> list[dict[str, Any]]:
    """Message content with the picture at its mark in `text`, or else at the end."""
    before, _, after = text.partition(PICTURE)
    parts: list[dict[str, Any]] = [
        {"type": "text", "text": before},
        {"type": "image_url", "image_url": {"url": data_url(picture)}},
        {"type": "text", "text": after.replace(PICTURE, "")},
    ]
    return [part for part in parts if part.get("text") != ""]


def urls_in(messages: Sequence[Message]) -> tuple[str, ...]:
    contents = (message["content"] for message in messages if isinstance(message["content"], list))
    return tuple(part["image_url"]["url"] for parts in contents for part in parts if "image_url" in part)


def open_picture(url: str) -> Any:
    """The PIL image in a data URL. It never opens a path or an address."""
    from PIL import Image

    try:
        return Image.open(io.BytesIO(base64.b64decode(url.partition(";base64,")[2]))).convert("RGB")
    except (OSError, ValueError):
        raise DataError(f"{url!r:.60} is not a picture in a data URL.") from None


def data_url(picture: Picture) -> str:
    from PIL import Image  # on demand: text-only runs never need it

    encoded = io.BytesIO()
    Image.fromarray(picture).save(encoded, "png")
    return PNG_URL + base64.b64encode(encoded.getvalue()).decode()
