"""A short way to a reward of 1. It knows the goal's product and the hidden prices."""

import re
from collections.abc import Callable, Iterator

from arlenvs.envs.webshop.goals import Goal
from arlenvs.envs.webshop.matching import winning_clicks
from arlenvs.envs.webshop.rules import PAGE_SIZE, SUB_PAGES, State, follow, listed
from arlenvs.envs.webshop.shop import Shop


def as_query(text: str) -> str:
    """Text that is safe inside `search[...]`."""
    return " ".join(re.sub(r"[\[\]<>]|search_results", " ", text.lower()).split())[:1000]


def solve(shop: Shop, goal: Goal, state: State, reward_of: Callable[[State], float]) -> list[str] | None:
    """The shortest of: buying what is in view, if that can win, or searching for the goal's own product."""
    best: list[str] | None = None
    for route in _routes(shop, goal, state):
        if best is not None and len(route) + 1 >= len(best):
            continue
        at = _after(shop, state, route)
        clicks = (
            winning_clicks(shop.product(at.product), goal.options, dict(at.selected))
            if at and at.page == "item"
            else None
        )
        if at and clicks is not None:
            buying = [f"click[{name}]" for name in (*clicks, "buy now")]
            bought = _after(shop, at, buying)
            if bought and reward_of(bought) == 1 and (best is None or len(route + buying) < len(best)):
                best = route + buying
    return best


def _routes(shop: Shop, goal: Goal, state: State) -> Iterator[list[str]]:
    """Ways to an item page."""
    if state.page == "item" or state.page in SUB_PAGES:
        yield [] if state.page == "item" else ["click[< prev]"]
    if state.page == "results":
        numbers = sorted(listed(shop, state), key=lambda number: number != goal.number)
        yield from ([f"click[{shop.product(number).asin.lower()}]"] for number in numbers)
    product = goal.product
    # The last lists every product of the same department query, so it cannot miss.
    for query in (as_query(product.title), as_query(product.document), f"<q> {product.query}"):
        found = list(shop.results(query, 0) or ())
        if query and goal.number in found:
            pages = found.index(goal.number) // PAGE_SIZE
            yield [f"search[{query}]", *["click[next >]"] * pages, f"click[{product.asin.lower()}]"]
            if pages == 0:
                return


def _after(shop: Shop, state: State, commands: list[str]) -> State | None:
    for command in commands:
        if (after := follow(shop, state, command)) is None:
            return None
        state = after
    return state
