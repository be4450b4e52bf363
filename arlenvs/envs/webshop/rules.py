"""The shop's state machine: pages, what can be clicked on them, and where each command leads."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from arlenvs.core.hashing import stable_hash
from arlenvs.envs.webshop.shop import Shop

PAGE_SIZE = 10
SUB_PAGES = ("description", "features", "reviews")
SEARCH_ACTION = "search[<your query>]"

Page = Literal["start", "results", "item", "description", "features", "reviews", "done"]


class State(NamedTuple):
    page: Page = "start"
    query: str = ""
    page_number: int = 1
    product: int = -1
    selected: tuple[tuple[str, str], ...] = ()  # (option, value), sorted
    draw: int = 0  # seeds the random listing of `<r>`
    visited: tuple[tuple[int, str], ...] = ()  # (product, page) shown so far; only the expert reads it


def parse(command: str) -> tuple[str, str]:
    """The verb and the argument, as `(.+)\\[(.+)\\]` finds them on the first line but in linear time."""
    line = command.partition("\n")[0]
    close = line.rfind("]")
    opening = line.rfind("[", 1, max(close - 1, 0))
    return (line[:opening], line[opening + 1 : close].lower()) if opening > 0 else ("", "")


def results(shop: Shop, state: State) -> Sequence[int]:
    return shop.results(state.query, state.draw if state.query.startswith("<r>") else 0) or ()


def listed(shop: Shop, state: State) -> Sequence[int]:
    """The products on the current page of results."""
    start = (state.page_number - 1) * PAGE_SIZE
    return results(shop, state)[start : start + PAGE_SIZE] if start >= 0 else ()


def clickables(shop: Shop, state: State) -> list[str]:
    """In the original's order, without its `search` button, which does nothing."""
    if state.page == "results":
        turning = ["< prev", "next >"] if state.page_number > 1 else ["next >"]
        names = ["back to search", *turning, *(shop.product(number).asin.lower() for number in listed(shop, state))]
    elif state.page == "item":
        names = ["back to search", "< prev", *SUB_PAGES, "buy now", *shop.product(state.product).option_of]
    else:
        names = ["back to search", "< prev"] if state.page in SUB_PAGES else []
    return [name for name in dict.fromkeys(names) if name != "search"]


def admissible(shop: Shop, state: State) -> list[str]:
    return [SEARCH_ACTION] if state.page == "start" else [f"click[{name}]" for name in clickables(shop, state)]


def follow(shop: Shop, state: State, command: str) -> State | None:
    """Where a command leads, or None if it is not valid."""
    verb, argument = parse(command)
    if verb == "search":
        if shop.results(argument, 0) is None:
            return None
        draw = stable_hash(state.draw) % 2**32 if argument.startswith("<r>") else state.draw
        return State("results", argument, draw=draw, visited=state.visited)
    if verb != "click" or argument not in clickables(shop, state):
        return None
    after = _click(shop, state, argument)
    seen = (after.product, after.page)
    return after if after.product < 0 or seen in after.visited else after._replace(visited=(*after.visited, seen))


def _click(shop: Shop, state: State, name: str) -> State:
    if name == "back to search":
        return State(draw=state.draw, visited=state.visited)
    if name == "< prev":
        return _previous(state)
    if state.page == "results":
        if name == "next >":
            return state._replace(page_number=state.page_number + 1)
        number = next(number for number in listed(shop, state) if shop.product(number).asin.lower() == name)
        return state._replace(page="item", product=number)
    if name == "buy now" or name in SUB_PAGES:
        return state._replace(page="done" if name == "buy now" else name)  # type: ignore[arg-type]
    selected = dict(state.selected) | {shop.product(state.product).option_of[name]: name}
    return state._replace(selected=tuple(sorted(selected.items())))


def _previous(state: State) -> State:
    listing = state._replace(page="results", product=-1, selected=())
    # The original guesses the kind of page from its address, which holds the query.
    if state.page == "results" or "search_results" in state.query:
        return listing._replace(page_number=state.page_number - 1)
    return listing if state.page == "item" else state._replace(page="item")
