"""Pictures as a vision model takes them."""

import inspect
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from arlenvs.rollout.pictures import open_picture
from arlenvs.rollout.tokens.tokenizer import ChatTokenizer


def picture_inputs(
    model: Any, tokenizer: ChatTokenizer, ids: Tensor, images: Sequence[Sequence[str]]
) -> dict[str, Tensor]:
    """The arguments of `model` beside `ids`, given each row's data URLs."""
    pictures = [list(map(open_picture, urls)) for urls in images if urls]
    if not pictures:
        return {}
    inputs = dict(tokenizer.processor.image_processor(pictures, return_tensors="pt").to(ids.device))
    if "mm_token_type_ids" in inspect.signature(model.forward).parameters:
        inputs["mm_token_type_ids"] = (ids == model.config.image_token_id).long()
    return inputs
