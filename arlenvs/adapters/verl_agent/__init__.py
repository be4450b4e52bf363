"""A drop-in for the `make_envs` of verl-agent and ARLArena."""

import warnings
from typing import Any

from arlenvs.adapters.setup import Setup
from arlenvs.adapters.verl_agent.config import read_config
from arlenvs.adapters.verl_agent.manager import Manager
from arlenvs.core.splits import UnknownSplitError

__all__ = ["make_envs"]

_VALIDATION_SEED = 1000


def make_envs(config: Any, **choices: Any) -> tuple[Manager, Manager]:
    """The managers for training and validation. `choices`, and then `config.env.arlenvs`, override the config."""
    asked = read_config(config, choices)
    setup = Setup("verl-agent", asked.env, asked.choices, history="window", actions="tags", pictures=True)
    training = setup.pool()
    try:
        validation = setup.pool(asked.validation_split)
    except UnknownSplitError as error:
        held_out = [split for split in error.splits if split not in ("all", training.chat.unwrapped.split)]
        validation = setup.pool(held_out[0]) if held_out else training
    if validation is training:
        warnings.warn(
            f"Validation plays the training tasks, of the split {training.chat.unwrapped.split}.", stacklevel=2
        )
    return (
        Manager(setup, training, asked.train_batch_size, asked.group_size, asked.seed),
        Manager(setup, validation, asked.val_batch_size, 1, asked.seed + _VALIDATION_SEED),
    )
