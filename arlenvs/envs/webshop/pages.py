"""The original's `text` observations: the visible strings of each HTML page, in order."""

import json
from collections.abc import Iterator

from arlenvs.envs.webshop.rules import State, listed, results
from arlenvs.envs.webshop.shop import Shop

SEPARATOR = " [SEP] "

_HTML_SAFE = {ord(char): f"\\u{ord(char):04x}" for char in "<>&'"}
_DONE = (
    "Thank you for shopping with us!|Your code:|None|(Paste it in your MTurk interface.)|Purchased|asin|{asin}"
    "|options|{options}|attrs|None|category|None|query|None|product category|None|Target|asin|options|attrs"
    "|price upper|instuction text|category|product category|query|Goal|None|Reward|Your score (min 0.0, max 1.0)"
    "|{reward}|Reward Details|None"
).replace("|", SEPARATOR)


def page_text(shop: Shop, state: State, instruction: str, reward: float) -> str:
    if state.page == "done":
        options = json.dumps(dict(state.selected)).translate(_HTML_SAFE)
        return _DONE.format(asin=shop.product(state.product).asin, options=options, reward=reward)
    if state.page == "start":
        parts = ["WebShop", "Instruction:", instruction, "Search"]
    else:
        parts = ["Instruction:", instruction, "Back to Search", *_body(shop, state)]
    return SEPARATOR.join([part.strip() for part in parts if _is_kept(part)])


def _body(shop: Shop, state: State) -> Iterator[str]:
    if state.page == "results":
        yield f"Page {state.page_number} (Total results: {len(results(shop, state))})"
        yield from ("< Prev", "Next >") if state.page_number > 1 else ("Next >",)
        for product in map(shop.product, listed(shop, state)):
            yield from (product.asin, product.title, product.price_text)
        return
    product = shop.product(state.product)
    yield "< Prev"
    if state.page == "item":
        for name, values in product.options.items():
            yield from (name, *values)
        yield from (
            product.title,
            f"Price: {product.price_text}",
            "Rating: N.A.",
            "Description",
            "Features",
            "Reviews",
            "Buy Now",
        )
    elif state.page == "description":
        yield product.description
    elif state.page == "features":
        yield from (f" {bullet}" for bullet in product.bullets)


def _is_kept(text: str) -> bool:
    """The original's HTML parser turns blank text into a line break if it has one, and those are dropped."""
    return bool(text) and not ("\n" in text and not text.strip(" \n\t\f\r"))
