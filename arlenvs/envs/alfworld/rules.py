"""What a player can do, and what it changes. The state holds only what differs from the start."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from arlenvs.envs.alfworld.game import Game
from arlenvs.envs.alfworld.pddl import CLEAN, COOL, HEAT, LOOK, TWO

Member = TypeVar("Member", bound=int | tuple[int, int] | tuple[int, str])

TREATMENTS = {CLEAN: "clean", HEAT: "heat", COOL: "cool"}
PLACING = {"current": "move {} to {}", "legacy": "put {} in/on {}"}

_UNDONE_BY = {"heat": "cool", "cool": "heat"}
_KNIVES = ("knifetype", "butterknifetype")


class State(NamedTuple):
    location: int
    opened: tuple[int, ...]
    held: int | None = None
    shifted: tuple[tuple[int, int], ...] = ()  # (object, receptacle): in it now and not at the start, or the reverse
    taken: tuple[tuple[int, int], ...] = ()  # (object, receptacle): taken from it and not put back
    moved: tuple[tuple[int, int], ...] = ()  # (object, location), like `shifted`
    marks: tuple[tuple[int, str], ...] = ()  # (object, one of MARKS): what the player has done
    seen: tuple[int, ...] = ()  # receptacles whose contents a reply has listed; only the expert reads it


class Action(NamedTuple):
    verb: str
    thing: int = -1
    place: int = -1  # a receptacle; for `slice`, the knife


_ALWAYS = {verb: Action(verb) for verb in ("look", "inventory")}


def first_state(game: Game) -> State:
    return State(game.start, tuple(sorted(game.open_at_start)))


def here(game: Game, state: State) -> tuple[int, ...]:
    return game.receptacles_at.get(state.location, ())


def is_accessible(game: Game, state: State, receptacle: int) -> bool:
    return receptacle not in game.openable or receptacle in state.opened


def contents(game: Game, state: State, receptacle: int) -> Sequence[int]:
    return _current(game.contents, state.shifted, receptacle)


def objects_here(game: Game, state: State) -> Sequence[int]:
    """An object has locations of its own, which need not be those of its receptacles."""
    return _current(game.objects_at, state.moved, state.location)


def has_mark(game: Game, state: State, thing: int, mark: str) -> bool:
    if (thing, mark) in state.marks:
        return True
    return thing in game.marked_at_start[mark] and (thing, _UNDONE_BY.get(mark)) not in state.marks


def local_actions(game: Game, state: State) -> dict[str, Action]:
    """Each admissible command but `go to`, with what it does."""
    names, held = game.names, state.held
    actions = dict(_ALWAYS)
    if game.dialect.help:
        actions["help"] = Action("help")
    for place in here(game, state):
        name, accessible = names[place], is_accessible(game, state, place)
        actions[f"examine {name}"] = Action("examine", place=place)
        if place in game.openable:
            verb = "close" if accessible else "open"
            actions[f"{verb} {name}"] = Action(verb, place=place)
        for thing in contents(game, state, place):
            if held is None and accessible and thing in game.pickupable:
                actions[f"take {names[thing]} from {name}"] = Action("take", thing, place)
            if thing in game.allows["use"]:
                actions[f"use {names[thing]}"] = Action("use", thing)
        if held is not None:
            if accessible and game.can_hold(place, held):
                actions[PLACING[game.dialect.name].format(names[held], name)] = Action("put", held, place)
            treatment = game.tool_for.get(game.receptacle_type[place])
            if treatment and held in game.allows[treatment]:
                actions[f"{treatment} {names[held]} with {name}"] = Action(treatment, held, place)
    if held is not None:
        actions[f"examine {names[held]}"] = Action("examine", held)
        if game.object_type[held] in _KNIVES:
            for thing in game.allows["slice"].intersection(objects_here(game, state)):
                actions[f"slice {names[thing]} with {names[held]}"] = Action("slice", thing, held)
    return actions


def admissible(game: Game, state: State) -> list[str]:
    location_of, location = game.location_of, state.location
    commands = [command for command, place in game.go_to.items() if location_of[place] != location]
    commands += local_actions(game, state)
    commands.sort()
    return commands


def action_for(game: Game, state: State, command: str) -> Action | None:
    place = game.go_to.get(command)
    if place is None:
        return local_actions(game, state).get(command)
    return Action("go", place=place) if game.location_of[place] != state.location else None


def command_for(game: Game, action: Action) -> str:
    """The command of an action that the solver or the expert takes."""
    verb, thing, place = action.verb, game.names[action.thing], game.names[action.place]
    forms = {
        "go": "go to {1}",
        "open": "open {1}",
        "examine": "examine {1}",
        "take": "take {0} from {1}",
        "use": "use {0}",
    }
    form = PLACING[game.dialect.name] if verb == "put" else forms.get(verb, f"{verb} {{0}} with {{1}}")
    return form.format(thing, place)


def apply(game: Game, state: State, action: Action) -> State:
    """The state after an admissible action."""
    verb, thing, place = action
    match verb:
        case "go":
            return _noticing(game, state._replace(location=game.location_of[place]), place)
        case "open" | "close":
            return _noticing(game, state._replace(opened=_set(state.opened, place, verb == "open")), place)
        case "take" | "put":
            inside = verb == "put"
            was_inside = thing in game.contents.get(place, ())
            was_here = thing in game.objects_at.get(state.location, ())
            return state._replace(
                held=None if inside else thing,
                shifted=_set(state.shifted, (thing, place), inside != was_inside),
                taken=_set(state.taken, (thing, place), not inside),
                moved=_set(state.moved, (thing, state.location), inside != was_here),
            )
        case "examine":
            return _noticing(game, state, place)
        case "clean" | "heat" | "cool" | "slice" | "use":
            kept = _set(state.marks, (thing, _UNDONE_BY.get(verb, "")), False)
            return state._replace(marks=_set(kept, (thing, verb), True))
    return state


def is_won(game: Game, state: State) -> bool:
    task_type, kind, _ = game.goal
    types = game.object_type
    if task_type == LOOK:
        if state.held is None or types[state.held] != kind:
            return False
        nearby = (thing for place in here(game, state) for thing in contents(game, state, place))
        return any(is_lamp(game, thing) and has_mark(game, state, thing, "use") for thing in nearby)
    needed = 2 if task_type == TWO else 1
    return any(
        sum(is_ready(game, state, thing) for thing in contents(game, state, place) if types[thing] == kind) >= needed
        for place in game.goal_places
    )


def is_lamp(game: Game, thing: int) -> bool:
    return game.object_type[thing] == game.goal.place and thing in game.allows["use"]


def is_ready(game: Game, state: State, thing: int) -> bool:
    """Whether an object has had the treatment that the goal asks for, if it asks for one."""
    mark = TREATMENTS.get(game.goal.task_type)
    return mark is None or (thing in game.allows[mark] and has_mark(game, state, thing, mark))


def _noticing(game: Game, state: State, described: int) -> State:
    """Only replies count as seen, since a model may not be shown the admissible commands."""
    if described < 0 or described in state.seen or not is_accessible(game, state, described):
        return state
    return state._replace(seen=_set(state.seen, described, True))


def _current(at_start: dict[int, tuple[int, ...]], changes: tuple[tuple[int, int], ...], key: int) -> Sequence[int]:
    changed = changes and [thing for thing, where in changes if where == key]
    return sorted(set(at_start.get(key, ())).symmetric_difference(changed)) if changed else at_start.get(key, ())


def _set(members: tuple[Member, ...], member: Member, present: bool) -> tuple[Member, ...]:
    """Sorted tuples stand for sets, so that equal states have equal JSON."""
    if (member in members) == present:
        return members
    return tuple(sorted((*members, member))) if present else tuple(other for other in members if other != member)
