"""Each method as the switches in which it differs from GRPO. They follow ARLArena's code, not its paper."""

from typing import Any

_SEQUENCE_MASK = {"seq_mask_delta": 0.003}
_FILTER = {"filter": "dynamic"}
_GIGPO = {"advantage": "gigpo"}
_SAPO = {"loss": "sapo"}
_CISPO = {"loss": "cispo", "eps_low": 1.0}
_GSPO = {"loss": "gspo", "eps_low": 0.003, "eps_high": 0.004, "aggregation": "seq-mean-token-mean"}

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
}
