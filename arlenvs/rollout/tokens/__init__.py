"""Play at the level of tokens, and the rows that a trainer learns from. `tokens.hf` runs a model in this process."""

from arlenvs.rollout.tokens.policy import TokenPolicy
from arlenvs.rollout.tokens.rows import TokenRow, token_rows
from arlenvs.rollout.tokens.sampler import Request, Sampled, Sampler
from arlenvs.rollout.tokens.tokenizer import ChatTokenizer

__all__ = ["ChatTokenizer", "Request", "Sampled", "Sampler", "TokenPolicy", "TokenRow", "token_rows"]
