"""Harder and easier goals in the same room and of the same type, each with a plan that the solver has found."""

import random
from collections import Counter
from itertools import product

from arlenvs.envs.alfworld import rules
from arlenvs.envs.alfworld.game import Game
from arlenvs.envs.alfworld.generator import sentence_for
from arlenvs.envs.alfworld.pddl import LOOK, Goal
from arlenvs.envs.alfworld.solver import solve


def with_goal(game: Game, thing: str, place: str) -> Game | None:
    """The same game with another goal, or None if the room lacks one of these types."""
    if thing not in game.object_type.values() or place not in _places(game):
        return None
    goal = Goal(game.goal.task_type, thing, place)
    return game.with_goal(goal, sentence_for(goal))


def other_goal(game: Game, *, harder: bool, max_turns: int, rng: random.Random) -> Goal | None:
    """A rarer object is harder to find. Among objects that are equally rare, a longer plan is harder."""
    counts = Counter(game.object_type[thing] for thing in game.pickupable)
    sign = 1 if harder else -1
    now = (-sign * counts[game.goal.thing], sign * (_plan_length(game) or max_turns + 1))
    candidates = list(product(sorted(thing for thing in counts if -sign * counts[thing] >= now[0]), _places(game)))
    rng.shuffle(candidates)
    for thing, place in candidates:
        varied = with_goal(game, thing, place)
        length = _plan_length(varied) if varied else None
        if varied and length and length <= max_turns and (-sign * counts[thing], sign * length) > now:
            return varied.goal
    return None


def _places(game: Game) -> list[str]:
    """A goal that needs a lamp keeps it."""
    return [game.goal.place] if game.goal.task_type == LOOK else sorted(set(game.receptacle_type.values()))


def _plan_length(game: Game) -> int | None:
    """None if the game cannot be won, or is won at its start."""
    state = rules.first_state(game)
    plan = None if rules.is_won(game, state) else solve(game, state)
    return len(plan) if plan else None
