"""A small benchmark of our own in BFCL's form. Every value that an answer needs stands in its request."""

import random
import string
from collections.abc import Iterator
from typing import Any, NamedTuple

from arlenvs._support.hashing import stable_hash
from arlenvs._support.threads import shared
from arlenvs.envs.bfcl.benchmark import Answer, Benchmark, Doc, Entry, Wording, split_of
from arlenvs.tools.sources import ClassSource

_WORDING = Wording(
    system_prompt=(
        "You help a user by calling functions. To make calls, reply with only a Python list of them, such as "
        "[f(a=1), g(b='x')]. If no function fits, or a value that it needs is missing, say so without a call. "
        "Say so too once a request is done.\n\nThe functions are:\n{functions}"
    ),
    more_functions="You have another function now. Please try again.",
)
_PER_CATEGORY = 120
_VALUES: dict[str, tuple[str, tuple[Any, ...]]] = {
    "city": ("string", ("Lisbon", "Oslo", "Nairobi", "Lima", "Hanoi", "Perth", "Quebec", "Riga")),
    "person": ("string", ("Ada", "Bo", "Chen", "Dara", "Emil", "Farah", "Gus", "Hana")),
    "room": ("string", ("kitchen", "attic", "cellar", "study", "porch", "hall")),
    "food": ("string", ("lentils", "rice", "leeks", "plums", "oats", "figs")),
    "days": ("integer", tuple(range(2, 15))),
    "count": ("integer", tuple(range(2, 30))),
    "minutes": ("integer", tuple(range(5, 95, 5))),
    "amount": ("float", (2.5, 7.25, 12.5, 18.75, 40.5, 99.5)),
    "degrees": ("float", (17.5, 18.5, 19.5, 21.5, 22.5)),
    "numbers": ("array", ([3, 8, 4], [10, 2], [7, 7, 1, 9], [5, 12, 6])),
}
# Each function's description, and a request for it whose placeholders are its parameters.
_FUNCTIONS = {
    "weather.forecast": ("Give the weather forecast of a city.", "Give me the forecast for {city} for {days} days."),
    "weather.sunrise": ("Give the time of sunrise in a city.", "When is sunrise in {city}?"),
    "air.pollen": ("Give the pollen level in a city.", "How much pollen is there in {city}?"),
    "hotel.reserve": ("Reserve a hotel room.", "Reserve a hotel in {city} for {days} days."),
    "train.buy_tickets": ("Buy train tickets to a city.", "Buy {count} train tickets to {city}."),
    "bike.rent": ("Rent a bike.", "Rent a bike in {city} for {minutes} minutes."),
    "museum.opening_hours": ("Give a city museum's opening hours.", "What are the museum's hours in {city}?"),
    "bank.transfer": ("Transfer dollars to a person.", "Transfer {amount} dollars to {person}."),
    "bill.split": ("Split a bill among people.", "Split a bill of {amount} dollars among {count} people."),
    "calendar.add_meeting": ("Add a meeting with a person.", "Add a meeting of {minutes} minutes with {person}."),
    "contacts.birthday": ("Give a person's birthday.", "When is the birthday of {person}?"),
    "mail.forward_unread": ("Forward unread mail to a person.", "Forward my unread mail to {person}."),
    "flowers.send": ("Send roses to a person.", "Send {count} roses to {person}."),
    "heating.set": ("Set a room's heating.", "Set the heating in the {room} to {degrees} degrees."),
    "lights.dim": ("Dim a room's lights for a time.", "Dim the lights in the {room} for {minutes} minutes."),
    "robot.vacuum": ("Have the robot vacuum a room.", "Vacuum the {room}."),
    "blinds.lower": ("Lower a room's blinds.", "Lower the blinds in the {room}."),
    "recipes.find": ("Find a recipe with a food.", "Find a recipe with {food} that takes {minutes} minutes."),
    "nutrition.calories": ("Give the calories of a food.", "How many calories are in {count} grams of {food}?"),
    "pantry.restock": ("Restock a food in the pantry.", "Restock the pantry with {count} bags of {food}."),
    "timer.start": ("Start a timer.", "Start a timer of {minutes} minutes."),
    "stats.median": ("Give the median of some numbers.", "What is the median of {numbers}?"),
    "stats.variance": ("Give the variance of some numbers.", "What is the variance of {numbers}?"),
    "geometry.circle_area": ("Give a circle's area from its radius.", "What area has a circle of radius {amount}?"),
    "library.renew": ("Renew library loans.", "Renew my library loans for {days} days."),
    "garden.water": ("Water the garden.", "Water the garden for {minutes} minutes."),
    "printer.copy": ("Print copies of the last page.", "Print {count} copies of that page."),
    "parking.pay": ("Pay for parking in a city.", "Pay for {minutes} minutes of parking in {city}."),
}


class Pantry:
    """The one back end. Its methods are described to the model from their docstrings."""

    def _load_scenario(self, scenario: dict[str, Any], long_context: bool) -> None:
        self.bags: dict[str, int] = scenario["bags"]
        self.shopping_list: list[str] = []

    def count_bags(self, food: str) -> dict[str, Any]:
        """Count the bags of a food in the pantry."""
        return {"bags": self.bags.get(food, 0)}

    def add_bags(self, food: str, count: int) -> dict[str, Any]:
        """Put bags of a food into the pantry."""
        self.bags[food] = self.bags.get(food, 0) + count
        return {"bags": self.bags[food]}

    def take_bags(self, food: str, count: int) -> dict[str, Any]:
        """Take bags of a food out of the pantry."""
        if count > self.bags.get(food, 0):
            return {"error": f"There are not so many bags of {food}."}
        return self.add_bags(food, -count)

    def add_to_shopping_list(self, food: str) -> dict[str, Any]:
        """Write a food on the shopping list."""
        self.shopping_list.append(food)
        return {"shopping_list": self.shopping_list}


class _Turn(NamedTuple):
    request: str
    gold: list[str]


@shared(keep=1)
def builtin_benchmark() -> Benchmark:
    """Eight of the categories, with 120 tasks each."""
    single = ("simple_python", "multiple", "parallel", "parallel_multiple", "irrelevance")
    entries = [_single_turn(category, number) for category in single for number in range(_PER_CATEGORY)]
    docs = list(_pantry_docs())
    for category in ("multi_turn_base", "multi_turn_miss_func", "multi_turn_miss_param"):
        entries += (_multi_turn(category, number, docs) for number in range(_PER_CATEGORY))
    return Benchmark(entries, {"Pantry": Pantry}, _WORDING, fingerprint="builtin-1")


def _parameters_of(function: str) -> list[str]:
    return [name for _, name, _, _ in string.Formatter().parse(_FUNCTIONS[function][1]) if name]


def _doc(function: str) -> Doc:
    properties: dict[str, Doc] = {}
    for name in _parameters_of(function):
        kind = _VALUES[name][0]
        items = {"items": {"type": "integer"}} if kind == "array" else {}
        properties[name] = {"type": kind, "description": f"The {name}.", **items}
    parameters = {"type": "dict", "properties": properties, "required": list(properties)}
    return {"name": function, "description": _FUNCTIONS[function][0], "parameters": parameters}


def _single_turn(category: str, number: int) -> Entry:
    rng = random.Random(stable_hash(category, number))
    first = list(_FUNCTIONS)[number % len(_FUNCTIONS)]
    others = rng.sample([name for name in _FUNCTIONS if name != first], len(_FUNCTIONS) - 1)
    second = next((name for name in others if split_of(name) == split_of(first)), others[0])
    needed = {"parallel": [first, first], "parallel_multiple": [first, second]}.get(category, [first])
    offered = list(dict.fromkeys([*needed, *others[: 2 if "multiple" in category else 0]]))
    rng.shuffle(offered)
    drawn = {name: rng.sample(_VALUES[name][1], 2) for name in _VALUES}
    values = [{name: drawn[name][place] for name in _parameters_of(function)} for place, function in enumerate(needed)]
    request = " ".join(_FUNCTIONS[function][1].format(**own) for function, own in zip(needed, values, strict=True))
    gold: list[Answer] = [
        {function: {name: [value] for name, value in own.items()}} for function, own in zip(needed, values, strict=True)
    ]
    if category == "irrelevance":
        offered = others[:1]
        gold = []
    return Entry(f"{category}_{number}", [[{"role": "user", "content": request}]], list(map(_doc, offered)), gold)


def _pantry_docs() -> Iterator[Doc]:
    for spec in ClassSource(Pantry).specs:
        parameters = spec["parameters"]
        yield spec | {"parameters": {"type": "dict", **{key: parameters[key] for key in ("properties", "required")}}}


def _multi_turn(category: str, number: int, docs: list[Doc]) -> Entry:
    """One number is one scenario in all three categories."""
    rng = random.Random(stable_hash("multi_turn", number))
    bought, used, wanted = rng.sample(_VALUES["food"][1], 3)
    added, taken = rng.sample(range(2, 10), 2)
    take = [f"take_bags(food={used!r}, count={taken})"]
    turns = [
        _Turn(
            f"Put {added} bags of {bought} into the pantry, and count the bags of {used}.",
            [f"add_bags(food={bought!r}, count={added})", f"count_bags({used!r})"],
        ),
        _Turn(f"Take out {taken} bags of {used}.", take),
        _Turn(f"Write {wanted} on the shopping list.", [f"add_to_shopping_list(food={wanted!r})"]),
    ]
    held_back = {}
    if category.endswith("miss_param"):
        turns[1:2] = [_Turn(f"Take out some bags of {used}.", []), _Turn(f"Make that {taken} bags.", take)]
    if category.endswith("miss_func"):
        turns[2:] = [turns[2]._replace(gold=[]), turns[2]._replace(request="")]
        held_back = {3: ["add_to_shopping_list"]}
    return Entry(
        id=f"{category}_{number}",
        turns=[[{"role": "user", "content": turn.request}] if turn.request else [] for turn in turns],
        functions=docs,
        gold=[turn.gold for turn in turns],
        backends=["Pantry"],
        config={"Pantry": {"bags": {food: rng.randint(10, 20) for food in (bought, used)}}},
        held_back=held_back,
    )
