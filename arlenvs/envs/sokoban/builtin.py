"""The built-in splits.

A hash of a level's walls and targets decides its split. So no grid is in two splits, and a room that
belongs elsewhere is dropped before the slow search, which lets any one task be made by itself.
"""

import hashlib
import random
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice

from arlenvs.core.hashing import stable_hash
from arlenvs.core.shared import shared
from arlenvs.envs.sokoban.generator import Recipe, Room, carve, furnish, scramble
from arlenvs.envs.sokoban.rules import Level

SPLIT_SIZES = {"train": 100_000, "validation": 500, "test": 500}

_SPLIT_OF_HASH = ("test", "validation", *["train"] * 6)
# A 5x5 room has too few levels to fill a split, so the search for a new one must end.
_TRIES_FOR_A_NEW_LEVEL = 24


@lru_cache(maxsize=4096)
def builtin_level(recipe: Recipe, split: str, index: int) -> Level:
    if split == "train" or recipe.boxes > 1:
        return next(_candidates(recipe, split, index))
    return _distinct_levels(recipe, split)[index]


@shared(keep=16)
def _distinct_levels(recipe: Recipe, split: str) -> list[Level]:
    """One-box levels are few and quick to make. Repeats would make a score look surer than it is."""
    levels: list[Level] = []
    seen: set[Level] = set()
    for index in range(SPLIT_SIZES[split]):
        for level in islice(_candidates(recipe, split, index), _TRIES_FOR_A_NEW_LEVEL):
            if level not in seen:
                break
        levels.append(level)
        seen.add(level)
    return levels


def _candidates(recipe: Recipe, split: str, index: int) -> Iterator[Level]:
    rng = random.Random(stable_hash(recipe, split, index))
    while True:
        floor = carve(recipe.size, rng)
        # Carving is the slow part, so each floor gets as many tries as there are hash values.
        rooms = (furnish(recipe, floor, rng.randrange) for _ in _SPLIT_OF_HASH)
        room = next((room for room in rooms if room and _split_of(room) == split), None)
        if room and (level := scramble(recipe, room, rng)):
            yield level


def _split_of(room: Room) -> str:
    content = bytes([*sorted(room.floor), 0, *sorted(room.targets)])
    return _SPLIT_OF_HASH[hashlib.blake2b(content, digest_size=1).digest()[0] % len(_SPLIT_OF_HASH)]
