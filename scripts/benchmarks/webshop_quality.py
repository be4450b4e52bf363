"""On the official 1,000 products: what the noun rule changes, and why the expert loses."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from arlenvs.rollout.spec import EnvSource
from benchmarks.measure import Figure, reference_data
from benchmarks.webshop import ENV


def run() -> Iterator[Figure]:
    data = reference_data("webshop")
    exact, by_rule = (EnvSource.find(ENV).make(data=data, split="test", nouns=nouns) for nouns in ("table", "rule"))
    pairs = [
        pair
        for task in range(len(exact.tasks))
        for pair in zip(_buy_each(exact, task), _buy_each(by_rule, task), strict=True)
    ]
    detail = f"of {len(pairs):,} purchases: each first-page result of each test instruction"
    yield Figure("rewards that the rule changes", 100 * sum(a != b for a, b in pairs) / len(pairs), detail, unit="%")
    yield Figure(
        "wins made or lost by it",
        100 * sum((a == 1) != (b == 1) for a, b in pairs) / len(pairs),
        "of the same",
        unit="%",
    )
    outcomes = Counter(_expert_outcome(exact, task) for task in range(len(exact.tasks)))
    for outcome, count in outcomes.most_common():
        yield Figure(f"expert: {outcome}", 100 * count / len(exact.tasks), f"{count} test goals", unit="%")


def _buy_each(env: Any, task: int) -> Iterator[float]:
    """The reward for each result, with those of its options that the instruction names."""
    instruction = env.reset(options={"task": task})[1]["instruction"]
    for product in env.step(env.expert().command)[-1]["actions"][2:]:
        shopper = env.fork()
        for option in shopper.step(product)[-1]["actions"][6:]:
            if f": {option[6:-1]}," in instruction and shopper.info["turn"] < env.max_turns - 1:
                shopper.step(option)
        yield shopper.step("click[buy now]")[1]


def _expert_outcome(env: Any, task: int) -> str:
    env.reset(options={"task": task})
    wanted = env.shop.product(int(env.task.tags["cluster"])).asin
    listed = opened = False
    while "stop_reason" not in env.info:
        command = env.expert().command
        opened |= command == f"click[{wanted.lower()}]"
        listed |= wanted in env.step(command)[0]
    if env.info["success"]:
        return "won"
    if env.task.tags["winnable"] == "false":
        return "the goal cannot be won"
    if not listed:
        return "its search did not list the product"
    return "it opened the product but did not win" if opened else "it stopped before it reached the product"
