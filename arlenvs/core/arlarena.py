"""What the environments' `arlarena` prompts share: how that suite writes history and reads replies."""

from arlenvs.core.messages import Reply
from arlenvs.core.prompt import Exchange, Prompt
from arlenvs.core.templates import PICTURE


class ArlarenaPrompt(Prompt):
    """Fills ARLArena's templates, which the protocol supplies."""

    def format_turn(self, number: int, past: Exchange) -> str:
        observation = "" if self.style.images else past.observation
        command = past.command.replace(PICTURE, "")
        return f"[Observation {number}: '{observation}', Action {number}: '{command}']"


def as_written(reply: Reply) -> str:
    """The reply as the model wrote it, before a server moved its reasoning to a field of its own."""
    return f"<think>{reply.reasoning}</think>{reply.text}" if reply.reasoning else reply.text
