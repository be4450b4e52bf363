"""Groups of flags that several commands share."""

import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import arlenvs
from arlenvs.cli.arguments import Data, EnvOptions, Rewards, given, pairs, settings
from arlenvs.cli.output import say
from arlenvs.core.errors import OptionError

_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "stop")
_ENDPOINT = ("base_url", "api_key_env", "api", "extra_body", "timeout", "retries")


@dataclass(frozen=True)
class TaskFlags:
    data: Data = None
    split: Annotated[str | None, Option(help="Which tasks. The default is test in eval, train in collect.")] = None
    tasks: Annotated[int | None, Option(help="Play the first N tasks of a fixed, seeded order.")] = None
    task_file: Annotated[Path | None, Option(help="Play the tasks that this file lists, in its order.")] = None
    where: Annotated[list[str] | None, Option(metavar="TAG=VALUE", help="Keep the tasks with this tag.")] = None
    samples: Annotated[int, Option(help="Episodes for each task.")] = 1
    option: EnvOptions = None
    chat: Annotated[list[str] | None, Option("--chat", "-c", metavar="KEY=VALUE", help="An option of Chat.")] = None
    protocol: Annotated[str | None, Option(help="A protocol's name or file.")] = None
    reward: Rewards = None

    def arguments(self) -> dict[str, Any]:
        tags: dict[str, list[str]] = {}
        for tag, value in pairs("--where", self.where):
            tags.setdefault(tag, []).append(value)
        same = {name: getattr(self, name) for name in ("data", "split", "tasks", "task_file", "samples", "protocol")}
        keyed = {"options": settings("-o", self.option), "chat": settings("-c", self.chat)}
        return same | keyed | {"where": tags, "rewards": self.reward}


@dataclass(frozen=True)
class PolicyFlags:
    policy: Annotated[str | None, Option(help="expert, random, module:callable, or hf to run --model here.")] = None
    noise: Annotated[float | None, Option(help="The share of the expert's turns that are mistakes.")] = None
    model: Annotated[str | None, Option(help="The model's name at an OpenAI-compatible endpoint, or its folder.")] = (
        None
    )
    base_url: Annotated[str | None, Option(help="The endpoint. The default is $OPENAI_BASE_URL.")] = None
    api_key_env: Annotated[str | None, Option(help="The variable that holds the key, if not OPENAI_API_KEY.")] = None
    api: Annotated[str | None, Option(help="chat, or completions for raw text.")] = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None
    stop: Annotated[list[str] | None, Option(help="A stop string.")] = None
    extra_body: Annotated[str | None, Option(metavar="JSON", help="More fields for every request.")] = None
    timeout: Annotated[float | None, Option(help="Seconds to wait for one reply. The default is 600.")] = None
    retries: Annotated[int | None, Option(help="Further tries of a failed request. The default is 5.")] = None
    seed: Annotated[int | None, Option(help="The run's seed. If it is given, requests carry seeds too.")] = None
    concurrency: Annotated[int, Option(help="Episodes at a time.")] = 32

    def arguments(self) -> dict[str, Any]:
        return {"policy": self._policy(), "seed": self.seed or 0, "concurrency": self.concurrency}

    @property
    def is_local(self) -> bool:
        return (self.policy or "").lower() == "hf"

    def _policy(self) -> Any:
        from arlenvs.rollout.endpoint import key_from

        chosen = given(**{name: getattr(self, name) for name in (*_ENDPOINT, *_SAMPLING)})
        if self.noise is not None and (self.policy or "").lower() != "expert":
            raise OptionError("--noise goes with --policy expert.")
        if self.is_local:
            if not self.model or chosen.keys() & _ENDPOINT:
                raise OptionError("--policy hf takes --model NAME_OR_FOLDER and sampling flags, and no endpoint's.")
            from arlenvs.rollout.tokens.hf import local_policy

            return local_policy(self.model, **chosen)
        if self.model and not self.policy:
            chosen |= {"api_key": key_from(chosen.pop("api_key_env", None)), "extra_body": _body(self.extra_body)}
            return arlenvs.Endpoint(self.model, send_seed=self.seed is not None, **chosen)
        if not self.policy or self.model:
            raise OptionError(
                "Give either --model with --base-url, or --policy: expert, random, hf or module:callable."
            )
        for key in chosen:
            raise OptionError(f"--{key.replace('_', '-')} goes with --model, not with --policy.")
        return self.policy if self.noise is None else arlenvs.Expert(self.noise)


def play_arguments(what: TaskFlags, who: PolicyFlags) -> dict[str, Any]:
    """A model that `arlenvs-train` saved plays under the protocol that it learnt, if that is one of ours."""
    from arlenvs.rollout.protocol import shipped

    arguments = what.arguments() | who.arguments()
    with suppress(OSError, ValueError, AttributeError):
        learnt = who.is_local and json.loads(Path(who.model or "", "config.json").read_text()).get("arlenvs_protocol")
        if what.protocol is None and learnt in shipped():
            say(f"This model was trained under the protocol {learnt}, so that is used. --protocol chooses another.")
            arguments["protocol"] = learnt
    return arguments


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as flags of the command."""
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation for parameter in parameters if is_dataclass(parameter.annotation)
    }

    @wraps(command)
    def flat(**flags: Any) -> None:
        built = {name: group(**{f.name: flags.pop(f.name) for f in fields(group)}) for name, group in groups.items()}
        command(**built, **flags)

    spread = [
        inner.replace(kind=inner.KEYWORD_ONLY)
        for outer in parameters
        for inner in (inspect.signature(outer.annotation).parameters.values() if outer.name in groups else [outer])
    ]
    flat.__signature__ = inspect.Signature(spread)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return flat


def _body(text: str | None) -> dict[str, Any] | None:
    try:
        body = None if text is None else json.loads(text)
    except ValueError as error:
        raise OptionError(f"--extra-body is not valid JSON: {error}") from None
    if not isinstance(body, dict | None):
        raise OptionError("""--extra-body takes a JSON object, such as '{"min_p": 0.05}'.""")
    return body
