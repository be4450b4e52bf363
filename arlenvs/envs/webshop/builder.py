"""One pass over a catalogue writes all that play needs: products, goals and the search index."""

import hashlib
import random
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from arlenvs._support.hashing import stable_hash
from arlenvs.envs.webshop.goals import count_goals, goal_options
from arlenvs.envs.webshop.matching import attribute_hits, plainly_met, winning_clicks
from arlenvs.envs.webshop.nouns import is_in_table
from arlenvs.envs.webshop.product import (
    Product,
    Wish,
    attributes_of,
    human_wishes,
    is_listed,
    read_product,
    synthetic_wishes,
)
from arlenvs.envs.webshop.sources import CatalogueFiles, Listing
from arlenvs.errors import DataError
from arlenvs.retrieval.arrays import writing_records
from arlenvs.retrieval.bm25_builder import Bm25Builder

FORMAT = 1
GOAL_KINDS = ("synthetic", "human")

_SHUFFLE_SEED = 233  # the original's
_MOST_GOALS_OF_A_PRODUCT = 1_000_000


def build(source: CatalogueFiles, folder: Path) -> dict[str, Any]:
    index, columns = Bm25Builder(folder), _Columns()
    goals = {kind: _GoalList() for kind in GOAL_KINDS}
    skipped: Counter[str] = Counter()

    def documents(write: Callable[[object], None]) -> Iterator[str]:
        for listing in source.listings():
            asin = listing.item["asin"]
            if asin in columns.asins or not is_listed(asin):
                skipped["product with a repeated or malformed asin"] += 1
                continue
            product, wishes = _read(listing)
            for kind, own in wishes.items():
                goals[kind].add(len(columns.asins), product, own)
            columns.add(product, listing.family or asin)
            write([product, wishes])
            yield product.document

    with writing_records(folder / "products.jsonl") as write:
        index.add(documents(write))
    index.finish(columns.save(folder))
    return {
        "goals": {kind: goal_list.save(folder, kind) for kind, goal_list in goals.items()},
        "categories": list(columns.categories),
        "titles_in_table": columns.titles_in_table,
        "skipped": dict(skipped),
    }


def _read(listing: Listing) -> tuple[Product, dict[str, list[Wish]]]:
    asin = listing.item["asin"]
    with _blaming(f"The items_ins_v2 file's record of {asin}"):
        attributes, synthetic = attributes_of(listing.details), synthetic_wishes(listing.details)
    with _blaming(f"The items_human_ins file's record of {asin}"):
        human = human_wishes(listing.human)
    with _blaming(f"{listing.where} ({asin})"):
        product = read_product(listing.item, attributes)
        if any(count_goals(product, wish) > _MOST_GOALS_OF_A_PRODUCT for wish in synthetic):
            raise ValueError(f"its options make over {_MOST_GOALS_OF_A_PRODUCT:,} goals")
    return product, {"synthetic": synthetic, "human": human}


@contextmanager
def _blaming(record: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise DataError(f"{record} has no {error}.") from None
    except ValueError as error:
        raise DataError(f"{record} cannot be read: {error}.") from None
    except (TypeError, AttributeError):
        raise DataError(f"{record} is not in the form of WebShop's own files.") from None


class _Columns:
    """What is needed of every product at once."""

    def __init__(self) -> None:
        self.asins: dict[str, None] = {}
        self.categories: dict[str, int] = {}
        self.titles_in_table = 0
        self._arrays: dict[str, array[Any]] = {
            "prices": array("d"),
            "categories": array("i"),
            "queries": array("q"),
            "lots": array("b"),
        }

    def add(self, product: Product, family: str) -> None:
        self.asins[product.asin] = None
        self.titles_in_table += is_in_table(product.title)
        self._arrays["prices"].extend([*product.prices, np.nan][:2])
        self._arrays["categories"].append(self.categories.setdefault(product.category, len(self.categories)))
        self._arrays["queries"].append(stable_hash(product.query))
        self._arrays["lots"].append(stable_hash(family) % 10)  # for splits by product

    def save(self, folder: Path) -> Any:
        """Returns each product's place in the order of asins."""
        asins = np.array(list(self.asins))
        np.save(folder / "asins.npy", asins)
        for name, values in self._arrays.items():
            np.save(folder / f"{name}.npy", values)
        return asins.argsort().argsort()


class _GoalList:
    """The wishes of one kind, and their goals. None of it depends on the world's seed."""

    def __init__(self) -> None:
        self._wishes = array("q")  # for each: its product, its place among that product's, and its first goal
        self._attributes: list[tuple[str, ...]] = []
        self._uses: Counter[str] = Counter()
        self._winnable = array("b")
        self._content = hashlib.sha256()

    def add(self, number: int, product: Product, wishes: list[Wish]) -> None:
        self._content.update(ascii([product, wishes]).encode())
        for place, wish in enumerate(wishes):
            self._wishes.extend([number, place, len(self._winnable)])
            count, plain = count_goals(product, wish), plainly_met(product)
            fits = attribute_hits(product, wish.attributes) == len(wish.attributes)
            for options in (goal_options(product, wish, combination) for combination in range(count)):
                self._winnable.append(
                    fits and (plain.issuperset(options) or winning_clicks(product, options, {}) is not None)
                )
            self._attributes.append(tuple(wish.attributes) if wish.options is None else ())
            for attribute in self._attributes[-1]:
                self._uses[attribute] += count

    def save(self, folder: Path, kind: str) -> dict[str, Any]:
        order = array("q", range(len(self._winnable)))
        random.Random(_SHUFFLE_SEED).shuffle(order)
        weights = [sum(1 / max(self._uses[a], 1) for a in own) / len(own) if own else 1.0 for own in self._attributes]
        arrays: dict[str, Any] = {
            "wishes": np.reshape(self._wishes, (-1, 3)).T.copy(),
            "weights": weights,
            "order": order,
            "winnable": np.array(self._winnable, bool)[order],
        }
        for name, values in arrays.items():
            np.save(folder / f"{kind}-{name}.npy", values)
        return {"count": len(order), "fingerprint": self._content.hexdigest()[:16]}
