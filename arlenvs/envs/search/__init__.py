"""Question answering with a search engine."""

from arlenvs.envs.search.env import SearchEnv

__all__ = ["SearchEnv"]
