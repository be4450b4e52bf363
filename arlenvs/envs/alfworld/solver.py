"""A short plan from any state. It sees through closed doors.

A win is a fixed chain of errands: free the hands, fetch, treat, deliver. Each errand has a few ways, which
are all tried through the real rules.
"""

from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from arlenvs.envs.alfworld.game import Game
from arlenvs.envs.alfworld.pddl import LOOK, TWO
from arlenvs.envs.alfworld.rules import (
    TREATMENTS,
    Action,
    State,
    apply,
    command_for,
    contents,
    has_mark,
    is_accessible,
    is_lamp,
    is_ready,
    is_won,
)


class _Plan(NamedTuple):
    game: Game
    state: State
    actions: tuple[Action, ...] = ()
    won: bool = False

    def then(self, verb: str, thing: int = -1, place: int = -1) -> "_Plan":
        """One action more, unless the game is won already."""
        if self.won:
            return self
        action = Action(verb, thing, place)
        state = apply(self.game, self.state, action)
        return _Plan(self.game, state, (*self.actions, action), is_won(self.game, state))

    def at(self, place: int) -> "_Plan":
        return self if self.game.location_of[place] == self.state.location else self.then("go", place=place)

    def inside(self, place: int) -> "_Plan":
        arrived = self.at(place)
        return arrived if is_accessible(self.game, self.state, place) else arrived.then("open", place=place)


def solve(game: Game, state: State) -> list[str] | None:
    """The commands of a win, or None if there can be none."""
    if is_won(game, state):
        return ["look"]  # a game that starts won still takes a command to end
    best = min((plan.actions for plan in _errands(_Plan(game, state)) if plan.won), key=len, default=None)
    return None if best is None else [command_for(game, action) for action in best]


def _errands(start: _Plan) -> Iterator[_Plan]:
    game = start.game
    if game.goal.task_type == LOOK:
        for plan in _holding_one(start):
            yield from _under_a_lamp(plan)
        return
    for target in _distinct(start, game.goal_places, _useful_locations(start)):
        plans = [start]
        for _ in range(2 if game.goal.task_type == TWO else 1):
            plans = [after for plan in plans for after in _one_more_into(plan, target)]
            yield from plans


def _one_more_into(plan: _Plan, target: int) -> Iterator[_Plan]:
    if plan.won:
        return
    for holding in _holding_one(plan, target):
        for ready in _treated(holding):
            thing = ready.state.held
            if ready.won:
                yield ready
            elif thing is not None and plan.game.can_hold(target, thing):
                yield ready.inside(target).then("put", thing, target)


def _holding_one(plan: _Plan, target: int | None = None) -> Iterator[_Plan]:
    """The ways to hold an object of the goal's type. One that is in hand may also be swapped for another."""
    game, state = plan.game, plan.state
    if state.held is not None and game.object_type[state.held] == game.goal.thing:
        yield plan
    for thing, source in _sources(plan):
        if source != target or not is_ready(game, state, thing):
            for free in _with_free_hands(plan, source):
                yield free.inside(source).then("take", thing, source)


def _with_free_hands(plan: _Plan, next_stop: int) -> Iterator[_Plan]:
    game, held = plan.game, plan.state.held
    if held is None:
        yield plan
        return
    places = (place for place in game.location_of if game.can_hold(place, held))
    for place in _distinct(plan, places, {plan.state.location, game.location_of[next_stop]}, next_stop):
        yield plan.inside(place).then("put", held, place)


def _treated(plan: _Plan) -> Iterator[_Plan]:
    game, thing = plan.game, plan.state.held
    mark = TREATMENTS.get(game.goal.task_type)
    if plan.won or thing is None or mark is None or is_ready(game, plan.state, thing):
        yield plan
    elif thing in game.allows[mark]:
        yield from (plan.at(tool).then(mark, thing, tool) for tool in _tools(game))


def _under_a_lamp(plan: _Plan) -> Iterator[_Plan]:
    game = plan.game
    for place in game.location_of:
        for lamp in contents(game, plan.state, place):
            if is_lamp(game, lamp):
                arrived = plan.at(place)
                yield arrived if has_mark(game, plan.state, lamp, "use") else arrived.then("use", lamp)


def _sources(plan: _Plan) -> list[tuple[int, int]]:
    game = plan.game
    return [
        (thing, place)
        for place in game.location_of
        for thing in contents(game, plan.state, place)
        if game.object_type[thing] == game.goal.thing and thing in game.pickupable
    ]


def _tools(game: Game) -> list[int]:
    mark = TREATMENTS.get(game.goal.task_type)
    return [place for place in game.location_of if mark and game.tool_for.get(game.receptacle_type[place]) == mark]


def _useful_locations(plan: _Plan) -> set[int]:
    stops = (*(place for _, place in _sources(plan)), *_tools(plan.game))
    return {plan.state.location, *(plan.game.location_of[place] for place in stops)}


def _distinct(plan: _Plan, places: Iterable[int], locations: set[int], special: int = -1) -> Iterable[int]:
    """One of each group of places that would serve alike: a kitchen may have thirty empty cabinets."""
    game, state = plan.game, plan.state
    kept: dict[Hashable, int] = {}
    for place in reversed([place for place in places if place in game.location_of]):  # lowest numbers first
        location = game.location_of[place]
        things = tuple(t for t in contents(game, state, place) if game.object_type[t] == game.goal.thing)
        key = (location if location in locations else None, is_accessible(game, state, place), things, place == special)
        kept.setdefault(key, place)
    return kept.values()
