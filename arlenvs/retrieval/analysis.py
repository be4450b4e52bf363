"""From text to search terms, as Lucene's English analyzer goes."""

from functools import lru_cache

from arlenvs.retrieval.porter import stem
from arlenvs.retrieval.words import words

_STOP_WORDS = """a an and are as at be but by for if in into is it no not of on or such that the their then there
    these they this to was will with"""
STOP_WORDS = frozenset(_STOP_WORDS.split())
_POSSESSIVES = ("'s", "\u2019s", "\uff07s")


def chunks(text: str) -> list[str]:
    """No word spans a space, so each chunk can be analysed once and remembered."""
    return text.lower().split(" ")


def chunk_terms(chunk: str) -> tuple[str, ...]:
    bare = (word[:-2] if word.endswith(_POSSESSIVES) else word for word in words(chunk))
    return tuple(stem(word) for word in bare if word not in STOP_WORDS)


def terms(text: str) -> list[str]:
    return [term for chunk in chunks(text) for term in _remembered(chunk)]


_remembered = lru_cache(1 << 15)(chunk_terms)
