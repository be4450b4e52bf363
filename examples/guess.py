from typing import NamedTuple

import arlenvs
from arlenvs import Start, Step, Task


class State(NamedTuple):
    secret: int
    guesses: int = 0


class Guess(arlenvs.Env[State]):
    """Find a number from 1 to 100."""

    def load_tasks(self, split: str) -> list[Task]:
        secrets = [number * 37 % 100 + 1 for number in range(100)]
        return [Task(f"guess/{index}", data=secret) for index, secret in enumerate(secrets)]

    def start(self, task: Task) -> Start[State]:
        return Start(State(task.data), "Make a guess.", instruction="Find my number, from 1 to 100.")

    def transition(self, state: State, command: str) -> Step[State]:
        if not (command.isdecimal() and len(command) <= 3):
            return Step(state, "That is not a number from 1 to 100.", valid=False)
        state = state._replace(guesses=state.guesses + 1)
        if int(command) == state.secret:
            return Step(state, "Correct.", reward=1, done=True, success=True)
        return Step(state, "Higher." if int(command) < state.secret else "Lower.")

    def solve(self) -> list[str]:  # optional
        return [str(self.state.secret)]


arlenvs.register("me/Guess-v0", Guess, max_turns=7)
