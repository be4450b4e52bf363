"""A Hugging Face model in this process. Importing this loads torch."""

from importlib.util import find_spec

from arlenvs.core.errors import MissingExtraError

if not (find_spec("torch") and find_spec("transformers")):
    raise MissingExtraError("A model in this process", "train")

from arlenvs.rollout.pictures import open_picture
from arlenvs.rollout.tokens.hf.loading import load_config, load_model, local_policy, model_fingerprint
from arlenvs.rollout.tokens.hf.pictures import picture_inputs
from arlenvs.rollout.tokens.hf.sampler import TransformersSampler

__all__ = [
    "TransformersSampler",
    "load_config",
    "load_model",
    "local_policy",
    "model_fingerprint",
    "open_picture",
    "picture_inputs",
]
