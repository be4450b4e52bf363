"""The benchmark's replies, word for word."""

from collections.abc import Iterable, Sequence

from arlenvs.envs.alfworld.game import Game
from arlenvs.envs.alfworld.rules import Action, State, contents, has_mark, here, objects_here

NOT_UNDERSTOOD = "Nothing happens."

_FIXED = {
    "close": "You close the {1}.",
    "take": "You pick up the {0} from the {1}.",
    "clean": "You clean the {0} using the {1}.",
    "heat": "You heat the {0} using the {1}.",
    "cool": "You cool the {0} using the {1}.",
    "slice": "You sliced the {0} with the {1}.",
    "use": "You turn on the {0}.",
}
_PLACED = {"current": "You move the {0} to the {1}.", "legacy": "You put the {0} in/on the {1}."}
# The first that fits is said.
_CONDITIONS = (
    (("clean", "heat", "slice"), "hot and clean sliced"),
    (("clean", "cool", "slice"), "cool and clean sliced"),
    (("clean", "slice"), "clean sliced"),
    (("heat", "slice"), "hot sliced"),
    (("cool", "slice"), "cool sliced"),
    (("clean", "heat"), "hot and clean"),
    (("clean", "cool"), "cool and clean"),
    (("heat",), "hot"),
    (("clean",), "clean"),
    (("cool",), "cold"),
)


def opening(game: Game, state: State) -> str:
    view = _look(game, state) if here(game, state) else _survey(_some(game, game.location_of))
    return f"-= Welcome to TextWorld, ALFRED! =-\n\n{view}\n\nYour task is to: {game.task}"


def reply(game: Game, state: State, action: Action) -> str:
    """What the player reads after `action`, which led to `state`."""
    verb, thing, place = action
    names = game.names
    match verb:
        case "go":
            arrived = state.location if game.dialect.name == "legacy" else place
            return f"You arrive at {names[arrived]}. {_receptacle(game, state, place)}"
        case "open":
            return f"You open the {names[place]}. {_receptacle(game, state, place)}"
        case "examine":
            return _receptacle(game, state, place) if thing < 0 else _object(game, state, thing)
        case "look":
            return _look(game, state) if here(game, state) else _survey("nothing")
        case "inventory":
            return (
                "You are not carrying anything." if state.held is None else f"You are carrying: a {names[state.held]}."
            )
        case "help":
            return game.dialect.help or ""
    return (_PLACED[game.dialect.name] if verb == "put" else _FIXED[verb]).format(names[thing], names[place])


def _survey(seen: str) -> str:
    return f"You are in the middle of a room. Looking quickly around you, you see {seen}."


def _look(game: Game, state: State) -> str:
    places = here(game, state)
    # The original means to list what lies on the floor, but its test only fits things that were moved.
    strays = (thing for thing in objects_here(game, state) for place in places if (thing, place) in state.taken)
    return f"You are facing the {_listed([game.names[r] for r in places])}. Next to it, you see {_some(game, strays)}."


def _receptacle(game: Game, state: State, place: int) -> str:
    name = game.names[place]
    if place in game.openable and place not in state.opened:
        return f"The {name} is closed."
    inside = _some(game, contents(game, state, place))
    return (
        f"The {name} is open. In it, you see {inside}."
        if place in game.openable
        else f"On the {name}, you see {inside}."
    )


def _object(game: Game, state: State, thing: int) -> str:
    name = game.names[thing]
    if thing in game.containers:
        return f"This is a normal {name}. In it, you see {_some(game, game.packed_in.get(thing, ()))}."
    for marks, words in _CONDITIONS:
        if all(has_mark(game, state, thing, mark) for mark in marks):
            return f"This is a {words} {name}."
    for mark, form in (("use", "This {} is on."), ("slice", "This is a sliced {}.")):
        if thing in game.allows[mark] and has_mark(game, state, thing, mark):
            return form.format(name)
    return f"There's nothing special about {name}."


def _some(game: Game, entities: Iterable[int]) -> str:
    return _listed([f"a {game.names[entity]}" for entity in entities])


def _listed(items: Sequence[str]) -> str:
    if len(items) < 2:
        return items[0] if items else "nothing"
    return f"{', '.join(items[:-1])}, and {items[-1]}"
