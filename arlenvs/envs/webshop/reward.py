"""The original's reward for a purchase."""

from collections.abc import Sequence

from arlenvs.envs.webshop.goals import Goal
from arlenvs.envs.webshop.matching import attribute_hits, option_hits
from arlenvs.envs.webshop.nouns import Method, title_nouns
from arlenvs.envs.webshop.product import Product


def reward(
    goal: Goal, product: Product, selected: Sequence[str], price: float, nouns: Method
) -> tuple[float, dict[str, float]]:
    """The reward from 0 to 1, and its parts under the original's names."""
    parts = _kind_match(goal.product, product, nouns)
    attributes, options = attribute_hits(product, goal.attributes), option_hits(selected, goal.options)
    affordable = price <= goal.cap
    checks = len(goal.attributes) + len(goal.options) + 1
    parts |= {"r_att": attributes / len(goal.attributes), "w_att": len(goal.attributes) / checks}
    if goal.options:
        parts |= {"r_option": options / len(goal.options), "w_option": len(goal.options) / checks}
    parts |= {"r_price": float(affordable), "w_price": 1 / checks}
    return (attributes + options + affordable) / checks * parts["r_type"], parts


def _kind_match(wanted: Product, bought: Product, method: Method) -> dict[str, float]:
    wanted_nouns, bought_nouns = title_nouns(wanted.title, method), title_nouns(bought.title, method)
    title = len(set(wanted_nouns) & set(bought_nouns)) / len(wanted_nouns) if wanted_nouns else 0.2
    query = wanted.query == bought.query
    category = len(_categories(wanted) & _categories(bought)) >= 2
    kind = 0.0 if title == 0 else 0.1 if title < 0.1 else 1.0 if title > 0.2 or query or category else 0.5
    return {"r_type": kind, "query_match": float(query), "category_match": float(category), "title_score": title}


def _categories(product: Product) -> set[str]:
    return {name.strip() for name in product.path.split("\u203a")}
