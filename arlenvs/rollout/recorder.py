"""Writing down an `Episode` while a chat is played."""

from dataclasses import replace

from arlenvs.core.hashing import stable_hash
from arlenvs.core.messages import Message, Reply
from arlenvs.core.steps import Info, StopReason
from arlenvs.core.tasks import Task
from arlenvs.rollout.chat import Chat, Transition
from arlenvs.rollout.episode import Episode, Turn

_CHAT_KEYS = ("observation", "command", "format_valid")


def blank_episode(chat: Chat, task: Task, seed: int = 0, sample: int = 0, step: int = 0) -> tuple[Episode, int]:
    """An episode that has no turn yet, and its own seed."""
    env_id, tags, appends = chat.unwrapped.id, dict(task.tags), chat.history == "all"
    own_seed = stable_hash(seed, env_id, task.id, sample, step)
    reset = {"seed": own_seed % 2**32, "options": {"task": task.id}}
    blank = Episode(env_id, task.id, sample, None, None, "error", [], tags, reset, appends=appends, tools=chat.tools)
    return blank, own_seed


class Recorder:
    def __init__(self, begun: Episode) -> None:
        self.turns = list(begun.turns)
        self.info: Info = {}
        self.new_messages: list[Message] = []  # where history appends, those since the turn before
        self._begun = begun
        self._recorded = sum(len(turn.messages) for turn in self.turns) if begun.appends else 0

    def see(self, messages: list[Message], info: Info) -> None:
        # Copied before a policy runs, since some add a system message to the list they are given.
        self.new_messages, self.info = [dict(message) for message in messages[self._recorded :]], info
        self._recorded = len(messages) if self._begun.appends else 0

    def add(self, reply: Reply, player: str, result: Transition, *seconds: float) -> None:
        messages, reward, _, _, info = result
        played = reply, info["command"], info["format_valid"], info["valid"], reward, reply.player or player
        self.turns.append(Turn(self.info["observation"], self.new_messages, *played, *seconds))  # type: ignore[arg-type]
        self.see(messages, info)

    def episode(self, stop_reason: StopReason, error: str | None = None) -> Episode:
        success, score = (None, None) if stop_reason == "error" else (self.info["success"], self.info["score"])
        return replace(
            self._begun,
            success=success,
            score=score,
            stop_reason=stop_reason,
            turns=self.turns,
            observation=self.info.get("observation", ""),
            info={key: value for key, value in self.info.items() if key not in _CHAT_KEYS},
            error=error,
        )
