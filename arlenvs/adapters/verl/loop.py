"""The loop itself. Importing this loads verl."""

import json
import time
from functools import lru_cache, partial
from typing import Any
from uuid import uuid4

from omegaconf import OmegaConf
from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput

from arlenvs._support.threads import in_thread
from arlenvs.adapters.budget import Budget, cut_to_request
from arlenvs.adapters.task_rows import TaskRows
from arlenvs.errors import BackendError, OptionError, unknown
from arlenvs.policies.tokens import OneRowPolicy
from arlenvs.rollout.tokens import ChatTokenizer, Request, Sampled, Sampler, TokenPolicy, TokenRow, token_rows

_LAYOUTS = ("trajectory", "turns")
_VERLS_OWN = ("trainer_config", "server_manager", "tokenizer", "processor", "dataset_cls", "data_config")
_VERLS_EXTRAS = ("hf_model_type", "name", "tools")


class AgentLoop(AgentLoopBase):
    """verl builds one for each episode, from the YAML entry."""

    def __init__(self, rows: str = "trajectory", **entry: Any) -> None:
        super().__init__(**{key: entry.pop(key) for key in (*_VERLS_OWN, *_VERLS_EXTRAS) if key in entry})
        if rows not in _LAYOUTS:
            raise OptionError(unknown("layout of rows", rows, _LAYOUTS))
        self._one_row = rows == "trajectory"
        self._rows = _rows(_as_json(entry), self._one_row)
        self._chat_tokenizer = _chat_tokenizer(self.tokenizer, _as_json(self.apply_chat_template_kwargs))

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> Any:
        adapter, spec, task_id = await in_thread(partial(self._rows.find, row.get("extra_info")))
        lengths = self.rollout_config
        server = _Server(self.server_manager, sampling_params, self._chat_tokenizer)
        budget = Budget(server, lengths.prompt_length, lengths.response_length, one_row=self._one_row)
        policy = (OneRowPolicy if self._one_row else TokenPolicy)(
            budget, self._chat_tokenizer, max_tokens=adapter.max_tokens(spec) or lengths.response_length
        )
        episode, total = await adapter.play(spec, policy, task_id)
        outcome = {"success": float(bool(episode.success)), "score": episode.score}

        def output(row: TokenRow, is_last: bool) -> Any:
            start = row.mask.index(1)
            return AgentLoopOutput(
                prompt_ids=row.ids[:start],
                response_ids=row.ids[start:],
                response_mask=row.mask[start:],
                response_logprobs=row.logprobs[start:] if sampling_params.get("logprobs") else None,
                reward_score=total if is_last else 0.0,  # verl reads the last, and copies it to the others
                num_turns=2 * len(episode.turns),  # it counts the user's messages too
                metrics={"generate_sequences": server.seconds},
                extra_fields=server.extra_fields | {"reward_extra_info": dict(outcome)},
            )

        rows = token_rows(episode, merge=self._one_row)
        outputs = [output(row, number == len(rows)) for number, row in enumerate(rows, 1)]
        return outputs[0] if self._one_row else outputs


class _Server(Sampler):
    """One episode's requests. They share an id, which keeps them on one server."""

    context_length = 2**31

    def __init__(self, manager: Any, sampling: dict[str, Any], tokenizer: ChatTokenizer) -> None:
        self.seconds = 0.0
        self.extra_fields: dict[str, Any] = {}
        self._manager = manager
        self._sampling = sampling
        self._tokenizer = tokenizer
        self._id = uuid4().hex

    async def sample(self, request: Request) -> Sampled:
        started = time.perf_counter()
        sampling = self._sampling | {"max_tokens": request.max_tokens}
        output = await self._manager.generate(
            request_id=self._id, prompt_ids=list(request.prompt_ids), sampling_params=sampling
        )
        self.seconds += time.perf_counter() - started
        if output.stop_reason in ("aborted", "abort") or not output.token_ids:
            raise BackendError("verl's server gave up a reply, which is no fault of the model.")
        oldest = {key: value for key, value in self.extra_fields.items() if key == "min_global_steps"}
        self.extra_fields = output.extra_fields | oldest
        return cut_to_request(request, output.token_ids, output.log_probs, self._tokenizer)


def _as_json(config: Any) -> str:
    return json.dumps(OmegaConf.to_container(OmegaConf.create(config), resolve=True))


@lru_cache(16)
def _rows(entry: str, one_row: bool) -> TaskRows:
    choices = json.loads(entry)
    return TaskRows(
        "verl", choices.pop("envs", None) or (), choices, history="all" if one_row else None, we_sample=True
    )


@lru_cache(4)
def _chat_tokenizer(tokenizer: Any, template_options: str) -> ChatTokenizer:
    return ChatTokenizer(tokenizer, json.loads(template_options))
