"""Goals: an instruction, a choice of options and a price cap."""

import math
import random
from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from arlenvs.envs.webshop.matching import GoalOption
from arlenvs.envs.webshop.product import Product, Wish

NO_CAP = 1_000_000.0

_CAPS = [10.0 * step for step in range(1, 100)]


class Goal(NamedTuple):
    number: int  # of its product
    product: Product
    instruction: str
    attributes: Sequence[str]
    options: Sequence[GoalOption]
    cap: float


def count_goals(product: Product, wish: Wish) -> int:
    return 1 if wish.options is not None else math.prod(map(len, product.options.values()))


def goal_options(product: Product, wish: Wish, combination: int) -> Sequence[GoalOption]:
    """Combinations are counted with names in sorted order, the last changing fastest."""
    if wish.options is not None:
        return wish.options
    options = []
    for name in sorted(product.options, reverse=True):
        combination, choice = divmod(combination, len(product.options[name]))
        options.append((name, product.options[name][choice]))
    return options[::-1]


def make_goal(number: int, product: Product, wish: Wish, combination: int, cap: float) -> Goal:
    options = goal_options(product, wish, combination)
    text = wish.text
    if wish.options is None and options:
        text += " with " + ", and ".join(": ".join(option) for option in options)
    if cap != NO_CAP:
        text += f", and price lower than {cap:.2f} dollars"
    return Goal(number, product, text, wish.attributes, options, cap)


def draw_cap(price: float, rng: random.Random) -> float:
    first = bisect_right(_CAPS, price)
    above = _CAPS[first : first + 4]
    return max(rng.sample(above, 2)) if len(above) >= 2 else NO_CAP
