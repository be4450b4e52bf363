"""The algorithms, as pure functions. `Switches` chooses among them, and each choice may be your own function."""

from arlenvs_train.algorithms.advantages import Rows, advantages
from arlenvs_train.algorithms.aggregation import weights
from arlenvs_train.algorithms.filters import Group, select_groups
from arlenvs_train.algorithms.losses import Tokens
from arlenvs_train.algorithms.objective import Likelihood, Objective
from arlenvs_train.algorithms.presets import PRESETS
from arlenvs_train.algorithms.switches import Switches

__all__ = [
    "PRESETS",
    "Group",
    "Likelihood",
    "Objective",
    "Rows",
    "Switches",
    "Tokens",
    "advantages",
    "select_groups",
    "weights",
]
