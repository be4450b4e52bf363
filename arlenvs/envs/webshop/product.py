"""A product and what shoppers ask of it, read from the official files' records as the original reads them."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_LONGEST_ASIN = 10
_UNLISTED_PRICE = 100.0


class Product(NamedTuple):
    asin: str
    title: str
    description: str
    bullets: Sequence[str]
    options: Mapping[str, Sequence[str]]
    prices: Sequence[float]  # one, or the ends of a range
    category: str
    query: str
    path: str  # categories, joined by an angle quote
    attributes: Sequence[str]

    @property
    def price_text(self) -> str:
        return " to ".join(f"${price}" for price in self.prices)

    @property
    def document(self) -> str:
        """What search sees. It has only the first bullet."""
        options = ", and ".join(f"{name}: {', '.join(values)}" for name, values in self.options.items())
        return " ".join([self.title, self.description, *self.bullets[:1], options])

    @property
    def option_of(self) -> dict[str, str]:
        """The option that a click on each value sets. Where two share a value, it is the last."""
        return {value: name for name, values in self.options.items() for value in values}


class Wish(NamedTuple):
    """An instruction, before it has a price cap."""

    text: str
    attributes: Sequence[str]
    options: Sequence[str] | None  # None in a synthetic one, which stands for every combination of options


def is_listed(asin: str) -> bool:
    return asin != "nan" and len(asin) <= _LONGEST_ASIN


def read_product(item: Mapping[str, Any], attributes: Sequence[str]) -> Product:
    bullets = item["small_description"] or ""
    options = {
        name.lower(): [choice["value"].strip().replace("/", " | ").lower() for choice in choices]
        for name, choices in (item["customization_options"] or {}).items()
        if choices is not None
    }
    return Product(
        asin=item["asin"],
        title=_text(item["name"]),
        description=_text(item["full_description"]),
        bullets=list(map(_text, bullets)) if isinstance(item["small_description"], list) else [_text(bullets)],
        options=options,
        prices=_prices(item["pricing"]),
        category=_text(item["category"]),
        query=_text(item["query"]).lower().strip(),
        path=_text(item["product_category"]),
        attributes=attributes,
    )


def attributes_of(details: Mapping[str, Any]) -> list[str]:
    return _texts(details, "attributes") if "attributes" in details else ["DUMMY_ATTR"]


def synthetic_wishes(details: Mapping[str, Any]) -> list[Wish]:
    if details.get("instruction") is None or not details.get("instruction_attributes"):
        return []
    return [Wish(_text(details["instruction"]), _texts(details, "instruction_attributes"), None)]


def human_wishes(records: Sequence[Mapping[str, Any]]) -> list[Wish]:
    return [
        Wish(
            record["instruction"].strip("."),
            _texts(record, "instruction_attributes"),
            _texts(record, "instruction_options"),
        )
        for record in records
        if record["instruction_attributes"]
    ]


def _prices(pricing: Any) -> list[float]:
    if isinstance(pricing, int | float):
        return [float(pricing) if math.isfinite(pricing) else _UNLISTED_PRICE]
    if pricing and "$" not in pricing:
        raise ValueError(f"the price {pricing!r} has no $")
    return [float(re.sub(r"[^\d.]", "", piece)) for piece in (pricing or "").split("$")[1:3]] or [_UNLISTED_PRICE]


def _texts(record: Mapping[str, Any], key: str) -> list[str]:
    if not isinstance(record[key], list):
        raise ValueError(f"{key} must be a list, not {record[key]!r:.40}")
    return list(map(_text, record[key]))


def _text(value: Any) -> str:
    if not isinstance(value, str | None):
        raise ValueError(f"{value!r:.40} is not text")
    return value or ""
