"""What a server says of its environment. None of it is hidden state."""

from typing import Any, Self

from pydantic import BaseModel

from arlenvs.core import registry
from arlenvs.core.env import Env, Hook
from arlenvs.core.hashing import fingerprint
from arlenvs.core.prompt import Prompt

FORMAT = 1
ROUTE = "/describe"


class Description(BaseModel):
    format: int = FORMAT
    id: str
    splits: list[str]
    tasks: int
    default_max_turns: int
    skipped: dict[str, int]
    fingerprint: str
    options: dict[str, Any]  # without those that set up the server's machine
    rule_options: dict[str, Any]
    fixed_info: dict[str, Any]
    stands_in: bool
    calls_tools: bool
    has_own_prompt: bool
    hooks: list[str]  # that a client may call

    @classmethod
    def of(cls, env: Env[Any], reveal: bool) -> Self:
        options = env.options.model_dump(mode="json", exclude={"render_mode", *env.options.neutral})
        hooks: tuple[Hook, ...] = ("picture", "solve", "distance", "expert") if reveal else ("picture",)
        return cls(
            id=env.id,
            splits=list(env.splits),
            tasks=len(env.tasks),
            default_max_turns=env.default_max_turns(),
            skipped=dict(env.skipped()),
            fingerprint=env.fingerprint,
            options=options | {"data": env.data, "split": env.split, "max_turns": env.max_turns},
            rule_options=env.rule_options(),
            fixed_info=dict(env.fixed_info),
            stands_in=env.stands_in,
            calls_tools=env.calls_tools,
            has_own_prompt=env.prompt is not Prompt,
            hooks=[hook for hook in hooks if env.has(hook)],
        )

    @property
    def name(self) -> str:
        return registry.short_name(self.id)

    def identity(self) -> str:
        """Comes with every reset, so that a client notices a server that was restarted with other rules."""
        return fingerprint([self.id, self.fingerprint, self.rule_options, self.options["max_turns"]])
