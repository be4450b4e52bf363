"""Every choice in which methods differ, and each method as the choices in which it differs from GRPO.

The defaults and the presets follow ARLArena's code, not its paper.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from pydantic import Field, field_validator

from arlenvs import OptionError
from arlenvs._support.settings import NestedSettings, load_object
from arlenvs.errors import unknown
from arlenvs_train.sections import Aepo, AutoTool, Critic

_SEQUENCE_MASK = {"seq_mask_delta": 0.003}
_FILTER = {"filter": "dynamic"}
_GIGPO = {"advantage": "gigpo"}
_SAPO = {"loss": "sapo"}
_CISPO = {"loss": "cispo", "eps_low": 1.0}
_GSPO = {"loss": "gspo", "eps_low": 0.003, "eps_high": 0.004, "aggregation": "seq-mean-token-mean"}
_NO_TERMS = {"kl_coef": 0.0, "entropy_coef": 0.0}
_ARPO = {"statistics": "trajectory", **_NO_TERMS, "branching": {}}
PRESETS: dict[str, dict[str, Any]] = {
    "grpo": {},
    "grpo_st": {"aggregation": "seq-mean-token-mean"},
    "sapo": _SAPO,
    "cispo": _CISPO,
    "grpo_sm": {**_SEQUENCE_MASK},
    "sapo_sm": {**_SAPO, **_SEQUENCE_MASK},
    "cispo_sm": {**_CISPO, **_SEQUENCE_MASK},
    "gspo": _GSPO,
    "gigpo": _GIGPO,
    "empg": {"advantage": "empg"},
    "dapo_grpo": _FILTER,
    "dapo_gigpo": _GIGPO | _FILTER,
    "sampo": {**_GSPO, **_GIGPO, **_FILTER},
    "dr_grpo": {"advantage": "dr_grpo", "aggregation": "seq-mean-token-sum", "divide_by_max_tokens": True},
    "rloo": {"advantage": "rloo"},
    "reinforce_pp": {"advantage": "reinforce_pp"},
    # DemyAgent's: a token-level loss, a higher clip, and rewards for tool calls and against overlong episodes.
    "grpo_tcr": {
        "eps_high": 0.28,
        "dual_clip": 10.0,
        "statistics": "trajectory",
        "kl_coef": 0.0,
        "entropy_coef": 0.0,
        "rewards": [
            "outcome,success=1,failure=-1",
            "tool_calls,only_on_failure=true",
            "overlong,limit=20480,buffer=4096,per=episode",
        ],
    },
    "ppo": {"advantage": "gae", "gamma": 1.0, "critic": {}},
    "arpo": _ARPO,
    "aepo": {**_ARPO, "branching": {"penalty": 0.05, "probe": True}, "aepo": {}},
    "rlanything": {
        "advantage": "same_turn",
        "filter": "mixed",
        "entropy_coef": 0.0,
        "rewards": ["outcome,success=1,failure=-1"],
        "judge": {},
        "variants": {},
    },
    "autotool": {
        "loss": "likelihood",
        "advantage": "plackett_luce",
        "aggregation": "seq-mean-token-sum",
        **_NO_TERMS,
        "autotool": {},
    },
}


class Switches(NestedSettings):
    """The settings of an algorithm, which every function of your own receives. A `method` is a preset of them."""

    # Clipping of the importance ratio.
    loss: str = "ppo_clip"
    eps_low: float = Field(0.2, ge=0)
    eps_high: float = Field(0.2, ge=0)
    dual_clip: float | None = Field(3.0, gt=1)  # ppo_clip: the most that a ratio counts for, where A < 0
    tau_pos: float = Field(1.0, gt=0)  # sapo
    tau_neg: float = Field(1.05, gt=0)
    seq_mask_delta: float | None = None  # drops a row with A < 0 whose mean log-ratio is below minus this

    importance_cap: float | None = Field(None, gt=0)  # weights a token by the old policy over the sampler, up to this

    # Aggregation.
    aggregation: str = "token-mean"
    divide_by_max_tokens: bool = False
    masked_rows_count: bool = False  # rows that the sequence mask drops stay in the denominator

    # Advantages.
    advantage: str = "grpo"
    statistics: Literal["turn", "trajectory"] = "turn"  # what a group's mean and deviation are taken over
    divide_by_std: bool = True
    gamma: float = Field(0.95, ge=0, le=1)  # gigpo: for each turn; reinforce_pp and gae: for each token
    step_weight: float = 1.0  # gigpo
    similarity_threshold: float | None = Field(None, gt=0, le=1)  # gigpo: how alike two anchors must be
    empg_k: float = 1.0
    empg_k_next: float = 1.0
    empg_zeta: float = 0.05
    shuffle_advantages: bool = False  # a control, under which nothing should be learnt

    # Filtering.
    filter: str = "none"
    filter_on: Literal["outcome", "success"] = "outcome"
    filter_tries: int = Field(3, ge=1)
    filter_warmup: int = Field(0, ge=0)  # steps without it

    # Further terms and masks.
    kl_coef: float = Field(0.01, ge=0)
    entropy_coef: float = 0.001
    mask_void: bool = True  # an episode that ended in a void turn is not trained, but counts in its group
    mask_cut_short: bool = False  # likewise for a row that ran into a token limit
    row_unit: Literal["auto", "turn"] = "auto"  # auto: a trajectory where history appends, if the advantage allows

    # Sections, which are off unless a method or the recipe has them.
    critic: Critic | None = None
    aepo: Aepo | None = None
    autotool: AutoTool | None = None

    @field_validator("critic", "aepo", "autotool", mode="before")
    @classmethod
    def _section(cls, value: Any) -> Any:
        return on_or_off(value)


def on_or_off(value: Any) -> Any:
    """A section may be given as true, for its defaults, or as false."""
    return ({} if value else None) if isinstance(value, bool) else value


def chosen(switch: str, name: str, built_in: Mapping[str, Callable[..., Any]]) -> Callable[..., Any]:
    """One of ours by name, or a user's as `module:function`."""
    if ":" not in name:
        if name not in built_in:
            raise OptionError(f"{unknown(switch, name, built_in)} Your own is module:function.")
        return built_in[name]
    try:
        function = load_object(name)
    except (OptionError, ImportError) as error:
        raise OptionError(f"Cannot load {switch}={name}: {error}") from None
    if not callable(function):
        raise OptionError(f"{switch}={name} is not a function.")
    return function  # type: ignore[no-any-return]
