"""Our own households and goals, written as the kind of PDDL problem that the official files hold."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from arlenvs._support.hashing import stable_hash
from arlenvs.envs.alfworld.household import CATCH_ALLS, KINDS, LAMP, OPENABLE, ROOMS
from arlenvs.envs.alfworld.pddl import CLEAN, COOL, GOALS, HEAT, LOOK, PICK, TWO, Goal

SPLIT_SIZES = {"train": 12_000, "validation": 300, "test": 300}

_SPLIT_OF_HASH = ("test", "validation", *["train"] * 4)
_SHARED_LOCATION_CHANCE = 0.15
_ONE_A_ROOM = frozenset({"coffeemachine", "garbagecan", "safe", "bathtubbasin", "toiletpaperhanger", "tvstand"})
# The domain names these types, so every problem must declare them.
_DOMAIN_TYPES = {"rtype": ("sink", "sinkbasin", "microwave", "fridge"), "otype": ("knife", "butterknife")}


class _TaskType(NamedTuple):
    rooms: tuple[str, ...]
    trait: str
    sentences: tuple[str, ...]


# The sentences have the benchmark's forms, so that a model trained here meets nothing new there.
_TASK_TYPES = {
    PICK: _TaskType(tuple(ROOMS), "pickupable", ("put a {0} in {1}.", "put some {0} on {1}.")),
    LOOK: _TaskType(
        ("bedroom", "living room"), "pickupable", ("look at {0} under the {1}.", "examine the {0} with the {1}.")
    ),
    CLEAN: _TaskType(
        ("kitchen", "kitchen", "bathroom"),
        "cleanable",
        ("put a clean {0} in {1}.", "clean some {0} and put it in {1}."),
    ),
    HEAT: _TaskType(("kitchen",), "heatable", ("put a hot {0} in {1}.", "heat some {0} and put it in {1}.")),
    COOL: _TaskType(("kitchen",), "coolable", ("put a cool {0} in {1}.", "cool some {0} and put it in {1}.")),
    TWO: _TaskType(tuple(ROOMS), "pickupable", ("put two {0} in {1}.", "find two {0} and put them in {1}.")),
}


class Blueprint(NamedTuple):
    split: str
    number: int
    task_type: str
    receptacles: int
    distractors: int


def generate(blueprint: Blueprint) -> tuple[str, str]:
    """A problem and its task sentence."""
    rng = random.Random(stable_hash(blueprint))
    task = _TASK_TYPES[blueprint.task_type]
    room = rng.choice(task.rooms)
    furniture = _furnish(room, blueprint, rng)

    def homes(kind: str) -> list[str]:
        return [place for place in KINDS[kind].places if place in furniture]

    def put_away(kind: str, avoid: str = "") -> tuple[str, int]:
        usual = [place for place in homes(kind) if place != avoid]
        place = rng.choices(usual, [1 / (2 + rank) for rank in range(len(usual))])[0]
        return kind, rng.choice([index for index, other in enumerate(furniture) if other == place])

    kinds = [kind for kind in ROOMS[room].things if homes(kind)]
    thing = rng.choice([kind for kind in kinds if task.trait in KINDS[kind].traits and len(homes(kind)) > 1])
    place = LAMP if blueprint.task_type == LOOK else rng.choice(homes(thing))
    # None starts where the goal wants it, and distractors are of other kinds, so no game starts won.
    things = [put_away(thing, place) for _ in range(rng.randint(2 if blueprint.task_type == TWO else 1, 3))]
    things += [put_away(rng.choice([kind for kind in kinds if kind != thing])) for _ in range(blueprint.distractors)]
    things += [put_away(LAMP)] if room in _TASK_TYPES[LOOK].rooms else []
    rng.shuffle(things)  # or the goal's objects could be told by their numbers
    goal = GOALS[blueprint.task_type].replace("THING", f"{thing}Type").replace("PLACE", f"{place}Type")
    return _problem(furniture, things, goal, rng), rng.choice(task.sentences).format(thing, place)


def sentence_for(goal: Goal) -> str:
    """The task sentence of any goal."""
    sentences = _TASK_TYPES[goal.task_type].sentences
    sentence = sentences[stable_hash(goal) % len(sentences)]
    return sentence.format(goal.thing.removesuffix("type"), goal.place.removesuffix("type"))


def _furnish(room: str, blueprint: Blueprint, rng: random.Random) -> list[str]:
    """A hash of the furniture, which is what a player sees of a room, decides the room's split."""
    always, more, _ = ROOMS[room]
    while True:
        furniture = list(always)
        while len(furniture) < blueprint.receptacles:
            if (kind := rng.choice(more)) not in _ONE_A_ROOM or kind not in furniture:
                furniture.append(kind)
        furniture.sort()
        if _SPLIT_OF_HASH[stable_hash(furniture) % len(_SPLIT_OF_HASH)] == blueprint.split:
            return furniture


def _problem(furniture: list[str], things: list[tuple[str, int]], goal: str, rng: random.Random) -> str:
    spots = [1]
    for _ in furniture[1:]:
        spots.append(spots[-1] + (rng.random() >= _SHARED_LOCATION_CHANCE))
    numbers = rng.sample(range(spots[-1] + 1), spots[-1] + 1)
    locations = [_id("loc", number) for number in numbers]
    places = [(_id(kind, index), kind, locations[spots[index]]) for index, kind in enumerate(furniture)]
    objects = [(_id(kind, index), kind, places[place]) for index, (kind, place) in enumerate(things)]
    place_kinds, thing_kinds = sorted(set(furniture)), sorted({kind for kind, _ in things})
    declared = {
        "agent": ["agent1"],
        "location": locations,
        "receptacle": [place for place, _, _ in places],
        "object": [thing for thing, _, _ in objects],
        "rtype": [f"{kind}Type" for kind in sorted({*place_kinds, *_DOMAIN_TYPES["rtype"]})],
        "otype": [f"{kind}Type" for kind in sorted({*thing_kinds, *_DOMAIN_TYPES["otype"]})],
    }
    facts = [f"atLocation agent1 {locations[0]}", *_facts(places, objects)]
    facts += [
        f"canContain {place}Type {kind}Type"
        for place in place_kinds
        for kind in thing_kinds
        if place in KINDS[kind].places or place in CATCH_ALLS[:6]
    ]
    names = "\n".join(f"{name} - {kind}" for kind, members in declared.items() for name in members)
    init = "\n".join(f"({fact})" for fact in facts)
    return f"(define (problem builtin)\n(:domain alfred)\n(:objects\n{names})\n(:init\n{init})\n(:goal {goal}))\n"


def _facts(places: list[tuple[str, str, str]], objects: list[tuple[str, str, tuple[str, str, str]]]) -> Iterator[str]:
    for place, kind, location in places:
        yield from (f"receptacleType {place} {kind}Type", f"receptacleAtLocation {place} {location}")
        if kind in OPENABLE:
            yield f"openable {place}"
    for thing, kind, (place, _, location) in objects:
        yield from (
            f"objectType {thing} {kind}Type",
            f"inReceptacle {thing} {place}",
            f"objectAtLocation {thing} {location}",
        )
        yield from (f"{trait} {thing}" for trait in KINDS[kind].traits)


def _id(kind: str, number: int) -> str:
    """A name is the id's first part, and gets `basin` added if that is anywhere in the id."""
    return f"{kind.removesuffix('basin')}_bar_{number:03}" + ("_bar_basin" if kind.endswith("basin") else "")
