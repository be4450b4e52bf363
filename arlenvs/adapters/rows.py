"""From a row of `arlenvs tasks --format verl` or `skyrl` to its environment and task."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from arlenvs.adapters.setup import Choices, Setup
from arlenvs.core import registry
from arlenvs.core.errors import DataError, OptionError, unknown
from arlenvs.core.shared import shared
from arlenvs.rollout.chat import Chat

_FIELDS = ("env", "data", "split", "options", "fingerprint", "task_id")


class Rows:
    """A row says which task it is. `choices` say how to play it, and may scope an option as `name.key`."""

    def __init__(self, peer: str, envs: Sequence[str], choices: Mapping[str, Any], **needs: Any) -> None:
        self._peer, self._choices, self._needs = peer, dict(choices), needs
        self._given = Choices.parse(choices, f"The {peer} adapter")
        for key in self._choices.keys() & {"split", "task_file"}:
            raise OptionError(f"In {peer} the rows choose the tasks, so give {key} to 'arlenvs tasks'.")
        own = {str(env_id): env_id for env_id in map(registry.resolve, envs)}
        self.names = {env_id: env_id for env_id in registry.registered()} | own
        for name, _, key in (key.rpartition(".") for key in (*self._given.options, *self._given.chat)):
            if name and not any(registry.is_called(env_id, name) for env_id in self.names):
                raise OptionError(f"{name}.{key}: {unknown('environment', name, map(registry.short_name, self.names))}")
        self._setup = shared(keep=64)(self._open)

    def find(self, extra_info: Any) -> tuple[Setup, Chat, str]:
        if not (isinstance(extra_info, Mapping) and all(isinstance(extra_info.get(key), str) for key in _FIELDS)):
            raise DataError(f"This row names no task. Use 'arlenvs tasks --format {self._peer.lower()}'.")
        env_id, data, split, options, fingerprint, task_id = (extra_info[key] for key in _FIELDS)
        setup = self._setup(env_id, data, options)
        chat = setup.pool(split).chat
        if chat.unwrapped.fingerprint != fingerprint:
            raise DataError(f"The row of {task_id} was written from other data or options. Write the rows again.")
        return setup, chat, task_id

    def _open(self, env_id: str, data: str, listed: str) -> Setup:
        # Rows may be a stranger's, so they neither import a module nor set up this machine.
        if env_id not in self.names:
            raise DataError(f"{unknown('environment', env_id, self.names)} Name your own under envs, as module:Id.")
        name = self.names[env_id]
        local = registry.env_class(name).options_type.local
        options = {key: value for key, value in json.loads(listed).items() if key not in local}
        scoped = {key: _meant_for(env_id, getattr(self._given, key)) for key in ("options", "chat")}
        scoped["options"] = options | scoped["options"]
        return Setup(self._peer, name, {"data": data} | self._choices | scoped, **self._needs)


def _meant_for(env_id: str, given: Mapping[str, Any]) -> dict[str, Any]:
    scoped = sorted((key.rpartition("."), value) for key, value in given.items())
    return {key: value for (name, _, key), value in scoped if not name or registry.is_called(env_id, name)}
