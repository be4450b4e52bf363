"""Play at the level of tokens, and the rows that a trainer learns from. `tokens.hf` runs a model in this process."""

from arlenvs.policies.ledger import token_rows
from arlenvs.policies.samplers import Request, Sampled, Sampler, TokenRow
from arlenvs.policies.tokenizer import ChatTokenizer
from arlenvs.policies.tokens import TokenPolicy

__all__ = ["ChatTokenizer", "Request", "Sampled", "Sampler", "TokenPolicy", "TokenRow", "token_rows"]
