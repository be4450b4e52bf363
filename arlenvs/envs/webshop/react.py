"""The shop as ReAct (Yao et al., 2023) plays it: its own text of each page, and stricter commands."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from arlenvs.envs.webshop import rules
from arlenvs.envs.webshop.rules import SUB_PAGES, State
from arlenvs.envs.webshop.shop import Shop

INVALID = "Invalid action!"

_SHOWN_PRODUCTS = 3  # the other results of the page can still be clicked
_BACK = "Back to Search"
_ON_ITEM = ("Description", "Features", "Reviews", "Buy Now")
_BUTTONS = (_BACK, "< Prev", "Next >", *_ON_ITEM, "Attributes")


class Move(NamedTuple):
    """What an action comes to."""

    command: str | None = None  # in the shop's own spelling, if it does anything
    answer: str | None = None  # what is said in place of the page
    valid: bool = True


def read(shop: Shop, state: State, action: str) -> Move:
    """Like ReAct, it takes an argument to end one character before the action does, whatever that is."""
    if action.startswith("think"):
        return Move(answer="OK.")
    if action.startswith("search[") and state.page == "start":
        return Move(f"search[{action[7:-1].replace('[', ' ')}]")
    if not action.startswith("click["):
        return Move(answer=INVALID, valid=False)
    name = action[6:-1]
    if name in _clickable(shop, state):
        is_option = state.page == "item" and name not in _BUTTONS
        return Move(f"click[{name}]", f"You have clicked {name}." if is_option else None)
    is_ignored = name not in _BUTTONS and state.page not in ("results", "item")
    return Move(answer=None if is_ignored else INVALID, valid=False)


def admissible(shop: Shop, state: State) -> list[str]:
    """The actions that do something, apart from a thought."""
    return [rules.SEARCH_ACTION] if state.page == "start" else [f"click[{name}]" for name in _clickable(shop, state)]


def spell(shop: Shop, state: State, commands: Sequence[str]) -> list[str] | None:
    """The actions that do what the shop's own `commands` do. None if they turn a page, which ReAct never can."""
    actions = []
    for command in commands:
        verb, argument = rules.parse(command)
        name = next((name for name in _clickable(shop, state) if name.lower() == argument), None)
        if verb == "search":
            actions += [command] if state.page == "start" else [f"click[{_BACK}]", command]
        elif name is None:
            return None
        else:
            actions.append(f"click[{name}]")
        state = rules.follow(shop, state, command) or state
    return actions


def shortest(shop: Shop, state: State, plan_from: Callable[[State], list[str] | None]) -> list[str] | None:
    """The fewest winning actions. A new search costs one more here, so going back to the results may be quicker."""
    plans, back, at = [], list[str](), state
    while True:
        if (plan := plan_from(at)) is not None:
            plans.append(spell(shop, state, back + plan))
        if at.page in ("start", "results"):
            return min(filter(None, plans), key=len, default=None)
        back.append("click[< prev]")
        at = rules.follow(shop, at, back[-1]) or State()


def page_text(shop: Shop, state: State, instruction: str, reward: float) -> str:
    """Each part stands on a line of its own, with buttons and options in brackets."""
    if state.page == "done":
        return f"Your score (min 0.0, max 1.0): {reward}"
    if state.page == "start":
        return f"\nWebshop \nInstruction:  \n{instruction} \n[Search] "
    return f"\n[{_BACK}] " + "".join(_body(shop, state))


def _body(shop: Shop, state: State) -> Iterator[str]:
    if state.page == "results":
        yield from _lines(f"Page {state.page_number} (Total results: {len(rules.results(shop, state))})", "[Next >]")
        for product in map(shop.product, rules.listed(shop, state)[:_SHOWN_PRODUCTS]):
            yield from _lines(f"[{product.asin}]", product.title, product.price_text)
        return
    product = shop.product(state.product)
    yield from _lines("[< Prev]")
    if state.page == "item":
        picked = {value for _, value in state.selected}
        for name, values in product.options.items():
            yield from _lines(name)
            yield from (f"[[{value}]]" if value in picked else f"[{value}]" for value in values)
        yield from _lines(product.title, f"Price: {product.price_text}", "Rating: N.A.")
        yield from _lines(*(f"[{button}]" for button in _ON_ITEM))
    elif state.page == "description":
        yield from _lines(product.description)
    elif state.page == "features":
        yield from _lines(*(f" {bullet}" for bullet in product.bullets))


def _lines(*texts: str) -> Iterator[str]:
    return (f"\n{text} " for text in texts if text.strip(" \n"))


def _clickable(shop: Shop, state: State) -> list[str]:
    if state.page == "results":
        return [_BACK, *(shop.product(number).asin for number in rules.listed(shop, state))]
    if state.page == "item":
        return [_BACK, "< Prev", *_ON_ITEM, *shop.product(state.product).option_of]
    return [_BACK, "< Prev"] if state.page in SUB_PAGES else []
