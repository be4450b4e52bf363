"""The settings of a stage of training. The algorithm's own are in `algorithms/switches.py`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

import arlenvs
from arlenvs._support.settings import NestedSettings, explain
from arlenvs_train.algorithms import PRESETS, Switches
from arlenvs_train.algorithms.advantages import ESTIMATORS, WITHOUT_GROUPS
from arlenvs_train.algorithms.filters import FILTERS
from arlenvs_train.algorithms.losses import AGGREGATIONS, LOSSES
from arlenvs_train.algorithms.switches import chosen, on_or_off
from arlenvs_train.sections import Adaptive, Branching, StepJudge, Variants

HEAD_SIZE = 64  # of a fresh model; the least that vLLM runs on a CPU


class FreshModel(NestedSettings):
    """A Llama-style model from random weights, whose tokens are the words of the first stage's data."""

    layers: int = Field(default=3, ge=1)
    width: int = HEAD_SIZE
    mlp_width: int = Field(default=128, ge=1)
    init_std: float = Field(default=0.06, gt=0)

    @field_validator("width")
    @classmethod
    def _whole_heads(cls, width: int) -> int:
        if width < HEAD_SIZE or width % HEAD_SIZE:
            raise ValueError(f"it must be a multiple of {HEAD_SIZE}, which is the size of each attention head")
        return width


class Lora(NestedSettings):
    rank: int = Field(default=16, ge=1)
    alpha: float = Field(default=32, gt=0)
    targets: list[str] | None = None  # by default every linear layer of the language model, but its head


class Cluster(NestedSettings):
    """How a stage is placed on Ray."""

    address: str | None = None  # by default Ray is started on this machine
    ranks: int = Field(default=1, ge=1)  # of the learner, a GPU each
    engines: int = Field(default=1, ge=1)
    workers: int = Field(default=1, ge=1)  # processes that play episodes
    share_gpus: bool = False  # each engine lives on a rank's GPU, and sleeps while that learns
    gpus_per_engine: int = Field(default=1, ge=1)
    weights_by_file: bool = False  # also where vLLM's own transfer would serve

    @model_validator(mode="after")
    def _check_sharing(self) -> Self:
        if self.share_gpus and (self.engines != self.ranks or self.gpus_per_engine > 1):
            raise ValueError("share_gpus needs as many engines as ranks, with one GPU each")
        return self


class Common(NestedSettings):
    """What every stage of a recipe inherits."""

    model: str | FreshModel
    lora: Lora | None = None
    chat_template: str | None = None  # in place of the model's own: a file, or "hermes"
    template_options: dict[str, Any] = Field(default_factory=dict)  # for the chat template
    processor: dict[str, Any] = Field(default_factory=dict)  # arguments for the tokenizer or the image processor
    ray: Cluster | None = None  # by default all runs in this process
    seed: int = Field(default=0, ge=0)
    context_length: int | None = Field(default=None, ge=2)  # by default the model's own
    device: str | None = None  # by default a GPU where there is one
    bf16: bool | None = None  # for arithmetic; by default on a GPU. Weights stay float32
    gradient_checkpointing: bool | None = None  # by default on a GPU
    micro_batch_tokens: int = Field(default=4096, ge=1)
    sample_batch_tokens: int = Field(default=32768, ge=1)
    save_every: int = Field(default=10, ge=1)
    keep_checkpoints: int = Field(default=2, ge=1)
    trackers: list[Literal["tensorboard", "wandb"]] = ["tensorboard"]  # noqa: RUF012

    @field_validator("lora", "ray", mode="before")
    @classmethod
    def _on_or_off(cls, value: Any) -> Any:
        return on_or_off(value)

    @field_validator("model", mode="before")
    @classmethod
    def _at_home(cls, value: Any) -> Any:
        if not isinstance(value, str | Path | dict | FreshModel):
            raise ValueError("give a model's name or folder")
        if isinstance(value, dict):  # or the error would be that it is not a name
            try:
                return FreshModel.model_validate(value)
            except ValidationError as error:
                raise ValueError(explain(error)) from None
        return str(Path(str(value)).expanduser()) if isinstance(value, Path) or str(value).startswith("~") else value

    @field_validator("trackers", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or []

    def in_bf16(self, on_gpu: bool) -> bool:
        return on_gpu if self.bf16 is None else self.bf16


class Learning(Common):
    """What a learner needs to know, in a stage of either kind."""

    lr: float = Field(default=1e-6, ge=0)
    warmup_steps: int = Field(default=0, ge=0)
    weight_decay: float = Field(default=0.01, ge=0)
    max_grad_norm: float = Field(default=1.0, gt=0)

    def lr_at(self, step: int) -> float:
        return self.lr * min(step / max(self.warmup_steps, 1), 1)


class Sft(Learning):
    """A stage of supervised fine-tuning, which clones the replies in exports."""

    data: list[str] = Field(default_factory=list)  # exports in the sft format
    expert_tasks: int | None = Field(default=None, ge=1)  # and the expert's play of this many tasks of each environment
    epochs: float = Field(default=2, gt=0)
    steps: int | None = Field(default=None, ge=0)  # in place of epochs
    batch_rows: int = Field(default=16, ge=1)
    lr: float = Field(default=1e-5, ge=0)

    @field_validator("data", mode="before")
    @classmethod
    def _files(cls, value: Any) -> Any:
        return list(map(str, value if isinstance(value, list | tuple) else [value]))

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if not (self.data or self.expert_tasks):
            raise ValueError("Cloning needs data=FILE, or expert_tasks=N in a recipe")
        return self


class EnvEntry(NestedSettings):
    """One environment as a recipe names it. `tasks.py` and `evaluation.py` make specs of it."""

    name: str
    weight: float = Field(default=1.0, gt=0)  # its share of the groups
    data: str | None = None
    options: dict[str, Any] = Field(default_factory=dict)
    chat: dict[str, Any] = Field(default_factory=dict)
    task_file: str | None = None
    # Options for evaluation, such as other data or another split, or the `name` of another server.
    validation: dict[str, Any] = Field(default_factory=dict)
    test: dict[str, Any] = Field(default_factory=dict)
    # In place of the recipe's.
    protocol: str | None = None
    rewards: list[str | dict[str, Any]] | None = None
    max_tokens: int | None = Field(default=None, ge=1)

    @field_validator("rewards", mode="before")
    @classmethod
    def _rewards(cls, value: Any) -> Any:
        return value if value is None or isinstance(value, list) else [value]

    @property
    def all_options(self) -> dict[str, Any]:
        return self.options | ({"data": self.data} if self.data else {})


class SamplingOverrides(NestedSettings):
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    top_k: int | None = None
    max_tokens: int | None = Field(default=None, ge=1)


class Evaluation(NestedSettings):
    """How much of a held-out split is played, and how."""

    tasks: int | None = Field(default=None, ge=1)  # by default the whole split
    samples: int = Field(default=1, ge=1)
    sampling: SamplingOverrides = SamplingOverrides()  # over the protocol's


class Validation(Evaluation):
    every: int = Field(default=10, ge=1)
    tasks: int | None = Field(default=128, ge=1)


class AgentLimits(NestedSettings):
    """As for `arlenvs.Agent`."""

    max_calls: int | None = Field(default=None, ge=1)
    idle_seconds: float | None = Field(default=None, gt=0)


class Recipe(Learning, Switches):
    """A stage of reinforcement learning."""

    env: list[EnvEntry] = Field(min_length=1)
    protocol: str | None = None
    agent: str | None = None  # as module:name; it plays in place of our own loop
    agent_command: str | list[str] | None = None
    agent_limits: AgentLimits = AgentLimits()
    method: str = "grpo"
    rewards: list[str | dict[str, Any]] = ["invalid"]  # noqa: RUF012
    steps: int = Field(default=200, ge=0)
    groups: int = Field(default=16, ge=1)  # tasks a step
    group_size: int = Field(default=8, ge=1)
    mini_batch_rows: int | None = Field(default=256, ge=1)  # rows an optimiser step; None is all
    temperature: float = Field(default=1.0, gt=0)
    max_tokens: int | None = Field(default=None, ge=1)  # of a reply; by default the protocol's, or 512
    concurrency: int = Field(default=256, ge=1)  # episodes at a time, in each worker
    sampler: Literal["transformers", "vllm"] = "transformers"
    vllm: dict[str, Any] = Field(default_factory=dict)  # more of its engine arguments
    staleness: int = Field(default=0, ge=0)  # how many steps old a trained token may be
    retries: int = Field(default=2, ge=0)  # of an episode that ends in an error
    max_error_share: float = Field(default=0.25, ge=0, lt=1)
    validation: Validation | None = Validation()
    test: Evaluation | None = None  # of the start and the result
    kl_sample_rows: int | None = Field(default=32, ge=0)  # on which the KL is logged while kl_coef is 0; None is all
    curriculum: Literal["uniform", "adaptive"] = "uniform"
    train_policy: bool = True
    # Sections, which are off unless a method, the curriculum or the recipe has them.
    branching: Branching | None = None
    adaptive: Adaptive | None = None
    variants: Variants | None = None
    judge: StepJudge | None = None

    @property
    def has_agent(self) -> bool:
        return self.agent is not None or self.agent_command is not None

    @property
    def shared_max_tokens(self) -> int | None:
        """`max_tokens`, unless an environment has its own. Then each spec holds its limit."""
        return None if any(entry.max_tokens for entry in self.env) else self.max_tokens

    def protocol_of(self, entry: EnvEntry) -> str | None:
        """The environment's own protocol, or else the recipe's."""
        return entry.protocol or self.protocol

    def trains_policy_at(self, step: int) -> bool:
        """It does not while only the critic or the judge is to learn."""
        return self.train_policy and not (self.critic and step <= self.critic.head_start)

    def of_judge(self) -> "Recipe":
        """How the judge's model is loaded, sampled and trained: by GRPO, with the policy's KL term."""
        assert self.judge
        own = dict(Switches.parse({"kl_coef": self.kl_coef, "entropy_coef": self.judge.entropy_coef}))
        own |= {"lr": self.lr if self.judge.lr is None else self.judge.lr, "temperature": self.judge.temperature}
        own |= {"train_policy": True, "branching": None, "kl_sample_rows": 0}
        if self.judge.model:
            own |= {"model": self.judge.model, "chat_template": None, "template_options": {}, "processor": {}}
        return self.model_copy(update=own)

    def player_of(self, model: arlenvs.Policy) -> arlenvs.Policy:
        """The recipe's agent with this model, or else the model in our own loop."""
        if not self.has_agent:
            return model
        limits = self.agent_limits.model_dump(exclude_none=True)
        return arlenvs.Agent(self.agent, model, command=self.agent_command, **limits)

    @model_validator(mode="before")
    @classmethod
    def _implied(cls, values: Any) -> Any:
        """What follows from other settings. For example, vLLM runs on Ray, and old tokens are weighted."""
        if values.get("curriculum") == "adaptive":
            values = {"variants": {}} | values | {"adaptive": values.get("adaptive") or {}}
        if isinstance(aepo := values.get("aepo"), dict) and aepo.get("variant") == "arlarena":
            if values.get("branching") not in (None, False, PRESETS["aepo"]["branching"]):
                raise ValueError("aepo.variant=arlarena never forks, so it takes no settings for branching")
            values = values | {"branching": None}
        is_async = values.get("staleness") not in (None, 0)
        if (is_async or values.get("sampler") == "vllm") and values.get("ray") in (None, False):
            values = values | {"ray": {}}
        return {"importance_cap": 2.0} | values if is_async else values

    @field_validator("branching", "adaptive", "variants", "judge", mode="before")
    @classmethod
    def _own_section(cls, value: Any) -> Any:
        return on_or_off(value)

    @field_validator("env", mode="before")
    @classmethod
    def _entries(cls, value: Any) -> Any:
        return [{"name": e} if isinstance(e, str) else e for e in (value if isinstance(value, list) else [value])]

    @field_validator("rewards", mode="before")
    @classmethod
    def _rewards(cls, value: Any) -> Any:
        return value if isinstance(value, list) else [value] if value else []

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if self.staleness and self.ray and self.ray.share_gpus:
            raise ValueError("With staleness, engines sample while the learner works, so they cannot share its GPUs")
        for rewards in (self.rewards, *(entry.rewards or [] for entry in self.env)):
            arlenvs.rewards.parse(rewards)
        chosen("loss", self.loss, LOSSES)
        chosen("aggregation", self.aggregation, AGGREGATIONS)
        chosen("advantage", self.advantage, ESTIMATORS)
        chosen("filter", self.filter, FILTERS)
        for does_not_fit, problem in self._misfits():
            if does_not_fit:
                raise ValueError(f"With method={self.method}, {problem}")
        return self

    def _misfits(self) -> Iterator[tuple[object, str]]:
        """Each way in which settings can contradict the method, with what to say of it."""
        has_gae = self.advantage == "gae"
        yield self.critic and not has_gae, "nothing uses the critic. It needs advantage=gae, as in method=ppo"
        yield has_gae and not self.critic, "advantage=gae needs a critic: set critic=true"
        yield self.aepo and self.loss != "ppo_clip", f"aepo changes the clip of loss=ppo_clip, not of {self.loss}"
        yield (
            self.autotool and self.advantage != "plackett_luce",
            "autotool needs advantage=plackett_luce, as in method=autotool",
        )
        yield self.adaptive and self.curriculum != "adaptive", "the section adaptive needs curriculum=adaptive"
        yield self.branching and self.has_agent, "rollouts fork, and an agent's own loop cannot be forked"
        roots = self.branching.roots or 0 if self.branching else 0
        yield roots > self.group_size, f"branching.roots={roots} is more than group_size={self.group_size}"
        compares = self.advantage not in WITHOUT_GROUPS or self.filter != "none"
        yield (
            self.group_size == 1 and (compares or self.branching or self.adaptive or self.variants or self.judge),
            "group_size=1 is too few, since the episodes of a group are compared",
        )
        yield (
            not (self.train_policy or self.critic or (self.judge and self.judge.trained)),
            "train_policy=false leaves nothing to train",
        )
