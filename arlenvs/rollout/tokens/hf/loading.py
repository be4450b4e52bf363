"""Loading a model by name or folder."""

import hashlib
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING

from arlenvs.core.errors import DataError
from arlenvs.core.hashing import fingerprint
from arlenvs.rollout.tokens.hf.sampler import TransformersSampler
from arlenvs.rollout.tokens.policy import TokenPolicy
from arlenvs.rollout.tokens.tokenizer import ChatTokenizer

_CONTENT = (".safetensors", ".bin", ".json", ".jinja")


def load_config(model: str) -> tuple[Any, bool]:
    """A model's configuration, and whether it sees pictures. It fetches no weights."""
    try:
        config = transformers.AutoConfig.from_pretrained(model)
    except (OSError, ValueError) as error:
        reason = str(error).strip().splitlines()[0]
        raise DataError(f"Cannot find the model {model}, as a folder or on the Hugging Face Hub: {reason}") from None
    return config, type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING


def load_model(model: str, dtype: torch.dtype = torch.float32) -> Any:
    """A causal or vision model on the CPU, with dropout off."""
    kind: Any = transformers.AutoModelForImageTextToText if load_config(model)[1] else transformers.AutoModelForCausalLM
    try:
        return kind.from_pretrained(model, dtype=dtype).eval()
    except (OSError, ValueError, SafetensorError) as error:
        raise DataError(f"Cannot load the model {model}: {str(error).strip().splitlines()[0]}") from None


def local_policy(model: str | Path, *, device: str | None = None, **sampling: Any) -> TokenPolicy:
    """What `--policy hf` plays: on a GPU in bfloat16 where there is one, and otherwise in float32."""
    folder = Path(model).expanduser()
    source, name = (str(folder), folder.resolve().name) if folder.is_dir() else (str(model), str(model))
    config, vision = load_config(source)
    learnt = getattr(config, "arlenvs_template_options", None)
    tokenizer = ChatTokenizer.load(source, vision=vision, template_options=learnt)
    where = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    loaded = load_model(source, torch.bfloat16 if where.type == "cuda" else torch.float32).to(where)
    weights = model_fingerprint(source)
    return TokenPolicy(TransformersSampler(loaded, tokenizer), tokenizer, name=name, weights=weights, **sampling)


def model_fingerprint(model: str) -> str:
    """A name for the content of a model's folder. A model on the Hub has none."""
    folder = Path(model)
    files = sorted(path for path in folder.iterdir() if path.suffix in _CONTENT) if folder.is_dir() else []
    return fingerprint(map(_digest, files)) if files else ""


def _digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
