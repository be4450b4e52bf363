"""All that never changes in a game. Entities are numbered in the order in which replies list them."""

import copy
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import TypeVar

from arlenvs.envs.alfworld.dialects import Dialect
from arlenvs.envs.alfworld.pddl import Goal, Problem
from arlenvs.errors import DataError

Value = TypeVar("Value", int, str)

MAX_ENTITIES = 2000

# What can be done to an object: the fact that allows it, and the fact that says it is done.
MARKS = {
    "clean": ("cleanable", "isclean"),
    "heat": ("heatable", "ishot"),
    "cool": ("coolable", "iscool"),
    "slice": ("sliceable", "issliced"),
    "use": ("toggleable", "istoggled"),
}


class Game:
    def __init__(self, problem: Problem, dialect: Dialect, task: str) -> None:
        self.dialect = dialect
        facts = problem.facts
        ids = sorted({entity for rows in facts.values() for row in rows for entity in row if "_bar_" in entity})
        if len(ids) > MAX_ENTITIES:
            raise DataError(f"it has {len(ids)} entities, over the limit of {MAX_ENTITIES}")
        number = _Numbers((entity, index) for index, entity in enumerate(ids))
        self.names = _names(ids)

        def those(predicate: str) -> frozenset[int]:
            return frozenset(number[entity] for (entity,) in facts[predicate])

        def pairs(predicate: str) -> set[tuple[int, int]]:
            return {(number[one], number[other]) for one, other in facts[predicate]}

        self.object_type = _one_each("object type", {(number[o], kind) for o, kind in facts["objecttype"]})
        self.receptacle_type = _one_each("receptacle type", {(number[r], kind) for r, kind in facts["receptacletype"]})
        self.location_of = _one_each("location", pairs("receptacleatlocation"))
        self.receptacles_at = _grouped(self.location_of.items())
        self.contents = _grouped(pairs("inreceptacle"))
        self.objects_at = _grouped(pairs("objectatlocation"))
        self.packed_in = _grouped(pairs("inreceptacleobject"))
        self.fits = frozenset(map(tuple, facts["cancontain"]))
        self.openable, self.open_at_start = those("openable"), those("opened")
        self.pickupable, self.containers = those("pickupable"), those("isreceptacleobject")
        self.allows = {mark: those(able) for mark, (able, _) in MARKS.items()}
        self.marked_at_start = {mark: those(done) for mark, (_, done) in MARKS.items()}
        if len(facts["atlocation"]) != 1:
            raise DataError("its :init must place one agent at one location")
        self.start = number[facts["atlocation"][0][1]]
        self._check_kinds()
        self.tool_for = {**dict.fromkeys(dialect.washbasins, "clean"), "microwavetype": "heat", "fridgetype": "cool"}
        self.go_to = dict(sorted((f"go to {self.names[r]}", r) for r in self.location_of))
        self._set_goal(problem.goal, task)

    def with_goal(self, goal: Goal, task: str) -> "Game":
        twin = copy.copy(self)
        twin._set_goal(goal, task)
        return twin

    def can_hold(self, receptacle: int, thing: int) -> bool:
        return (self.receptacle_type[receptacle], self.object_type[thing]) in self.fits

    def _set_goal(self, goal: Goal, task: str) -> None:
        self.goal = goal
        self.task = task
        self.goal_places = [r for r, kind in self.receptacle_type.items() if kind == goal.place]

    def _check_kinds(self) -> None:
        objects = self.pickupable.union(*self.contents.values(), *self.objects_at.values(), *self.allows.values())
        strays = (
            (objects - self.object_type.keys())
            | ((self.location_of.keys() | self.contents.keys()) - self.receptacle_type.keys())
            | (self.object_type.keys() & self.receptacle_type.keys())
        )
        if strays:
            raise DataError(f"its {self.names[min(strays)]} needs exactly one of objectType and receptacleType")


class _Numbers(dict[str, int]):
    def __missing__(self, entity: str) -> int:
        raise DataError(f"its entity {entity[:80]!r} has no '_bar_' in its id, so it has no name")


def _names(ids: list[str]) -> list[str]:
    """Each kind is numbered downward in the order of its ids."""
    kinds = [entity.partition("_bar_")[0] + ("basin" if "basin" in entity else "") for entity in ids]
    left = Counter(kinds)
    names = []
    for kind in kinds:
        names.append(f"{kind} {left[kind]}")
        left[kind] -= 1
    return names


def _one_each(what: str, pairs: set[tuple[int, Value]]) -> dict[int, Value]:
    values = dict(sorted(pairs))
    if len(values) < len(pairs):
        raise DataError(f"one of its entities has more than one {what}")
    return values


def _grouped(pairs: Iterable[tuple[int, int]]) -> dict[int, tuple[int, ...]]:
    """The first members of the pairs, in order, by their second."""
    groups = defaultdict(list)
    for member, group in sorted(pairs):
        groups[group].append(member)
    return {group: tuple(members) for group, members in groups.items()}
