"""How evenly eight ranks share a mini-batch. The ranks are simulated: their work is counted in tokens."""

import random
from collections.abc import Callable, Iterator
from statistics import fmean

from arlenvs.rollout.tokens import TokenRow
from arlenvs_train.learner.packing import rounds_of
from benchmarks.measure import Figure

_RANKS = 8
_MICRO_BATCH_TOKENS = 16_384
_MINI_BATCHES = 20
# The rows of a mini-batch in ARLArena's recipes, and made-up lengths for them.
_KINDS: dict[str, tuple[int, Callable[[random.Random], float]]] = {
    "256 turns of 500 to 2,500 tokens": (256, lambda rng: rng.uniform(500, 2500)),
    "640 trajectories with a long tail": (640, lambda rng: min(200 + rng.lognormvariate(7, 0.9), 12_288)),
}


def run() -> Iterator[Figure]:
    for name, (count, draw) in _KINDS.items():
        rng = random.Random(0)
        batches = [[int(draw(rng)) for _ in range(count)] for _ in range(_MINI_BATCHES)]
        packed, padded = (fmean(_slowdown(lengths, packs) for lengths in batches) for packs in (True, False))
        detail = f"{padded:.2f}x for a model that cannot be packed, with its padding"
        yield Figure(f"the slowest rank over its even share, on {name}", packed, detail, at_most=1.05)


def _slowdown(lengths: list[int], packs: bool) -> float:
    """All ranks wait for the slowest in every round."""

    def work(batch: list[int]) -> int:
        sizes = [lengths[number] for number in batch] or [min(lengths)]
        return sum(sizes) if packs else max(sizes) * len(sizes)

    rows = [TokenRow((0,) * length, (), (), ()) for length in lengths]
    rounds = rounds_of(rows, _MICRO_BATCH_TOKENS, _RANKS, packs=packs)
    return sum(max(map(work, batches)) for batches in rounds) / (sum(lengths) / _RANKS)
