"""The arguments and the groups of flags that several commands share."""

import inspect
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import arlenvs
from arlenvs._support.progress import log_to_terminal
from arlenvs._support.settings import given, key_value_pairs
from arlenvs.cli.output import say
from arlenvs.errors import OptionError

EnvName = Annotated[str, Argument(metavar="ENV", help="A name from 'arlenvs list', module:Id or a server's URL.")]
Data = Annotated[list[str] | None, Option(help="'builtin', a catalogue name such as 'official', or a path.")]
Split = Annotated[str | None, Option(help="Which tasks, such as train, validation, test or all.")]
EnvOptions = Annotated[
    list[str] | None, Option("--option", "-o", metavar="KEY=VALUE", help="An option of the environment.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace the file if it exists.")]
RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
OwnEnvs = Annotated[list[str] | None, Option(metavar="MODULE:ID", help="Your own environment, if the run has one.")]
Rewards = Annotated[
    list[str] | None, Option(metavar="KIND,KEY=VALUE", help="A reward, a shaping mode or module:function.")
]


Verbose = Annotated[
    bool, Option("--verbose", "-v", callback=log_to_terminal, help="Show retries, waits and slow starts.")
]
SamplingValue = Annotated[str | None, Option(metavar="NUMBER", help="With none, not even the protocol's is sent.")]
_SAMPLING = ("temperature", "top_p", "top_k", "max_tokens", "stop")
_FOR_ONE_ENV = re.compile(r"((?:arlenvs/)?[\w-]+)=(.+)", re.DOTALL)
_ENDPOINT = ("base_url", "api_key_env", "api", "extra_body", "timeout", "retries")


def settings(flag: str, items: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is JSON where it can be, and otherwise text."""
    return {key: _value(text) for key, text in key_value_pairs(flag, items)}


def env_options(items: list[str] | None, data: list[str] | None, split: str | None) -> dict[str, Any]:
    """The options of a command's one environment."""
    if len(set(data or ())) > 1:
        raise OptionError("--data is given more than once, and this command has one environment.")
    if _data_options(data).keys() - {"data"}:
        raise OptionError("This command has one environment, so write --data PATH, without ENV=.")
    return settings("-o", items) | given(data=data[0] if data else None, split=split)


def _data_options(items: list[str] | None) -> dict[str, str]:
    """`data` for every environment, and `name.data` for each `--data name=PATH`."""
    options: dict[str, str] = {}
    for item in items or ():
        named = None if os.path.exists(item) else _FOR_ONE_ENV.fullmatch(item)  # noqa: PTH110
        key, value = (f"{named[1].lower()}.data", named[2]) if named else ("data", item)
        if options.setdefault(key, value) != value:
            raise OptionError(
                f"--data is given twice: {options[key]} and {value}. For several environments, write --data ENV=PATH."
            )
    return options


def rebuild_options(own_envs: list[str] | None, items: list[str] | None) -> dict[str, Any]:
    """The options for building a run's environments again, once the user's own are registered."""
    from arlenvs.rollout.spec import find_environments

    find_environments(own_envs or ())
    return settings("-o", items)


def _value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text


@dataclass(frozen=True)
class TaskFlags:
    data: Annotated[
        list[str] | None,
        Option(metavar="[ENV=]DATA", help="'builtin', a catalogue name or a path; for one or for all."),
    ] = None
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
        for tag, value in key_value_pairs("--where", self.where):
            tags.setdefault(tag, []).append(value)
        options, data = settings("-o", self.option), _data_options(self.data)
        if twice := {key.lower() for key in options if "." in key} & data.keys():
            raise OptionError(f"{twice.pop()} is given twice, with --data and with -o.")
        return {
            "split": self.split,
            "tasks": self.tasks,
            "task_file": self.task_file,
            "samples": self.samples,
            "protocol": self.protocol,
            "options": options | data,
            "chat": settings("-c", self.chat),
            "where": tags,
            "rewards": self.reward,
        }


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
    temperature: SamplingValue = None
    top_p: SamplingValue = None
    top_k: SamplingValue = None
    max_tokens: Annotated[str | None, Option(metavar="NUMBER", help="The most tokens in one reply, or none.")] = None
    stop: Annotated[list[str] | None, Option(help="A stop string, or none.")] = None
    extra_body: Annotated[str | None, Option(metavar="JSON", help="More fields for every request.")] = None
    timeout: Annotated[float | None, Option(help="Seconds to wait for one reply. The default is 600.")] = None
    retries: Annotated[int | None, Option(help="Further tries of a failed request. The default is 5.")] = None
    seed: Annotated[int | None, Option(help="The run's seed. If it is given, requests carry seeds too.")] = None
    keep_going: Annotated[
        bool, Option("--keep-going", help="Record an exception of the policy as that episode's error, and go on.")
    ] = False

    def arguments(self) -> dict[str, Any]:
        return {"policy": self._policy(), "seed": self.seed or 0, "keep_going": self.keep_going}

    @property
    def is_local(self) -> bool:
        return (self.policy or "").lower() == "hf"

    def _policy(self) -> Any:
        from arlenvs.policies.endpoint import key_from

        chosen = given(**{name: getattr(self, name) for name in (*_ENDPOINT, *_SAMPLING)})
        chosen |= {name: None for name in _SAMPLING if chosen.get(name) in ("none", "None", ["none"])}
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
        if chosen:
            raise OptionError(f"--{next(iter(chosen)).replace('_', '-')} goes with --model, not with --policy.")
        return self.policy if self.noise is None else arlenvs.Expert(self.noise)


@dataclass(frozen=True)
class AgentFlags:
    agent: Annotated[str | None, Option(metavar="MODULE:NAME", help="Your own agent, which calls the model.")] = None
    agent_command: Annotated[str | None, Option(metavar="COMMAND", help="An agent that is a program.")] = None
    max_calls: Annotated[int | None, Option(help="An agent's model calls in an episode. The default is 500.")] = None
    idle_seconds: Annotated[float | None, Option(help="How long an agent may do nothing. The default is 600.")] = None
    tokens: Annotated[bool, Option("--tokens", help="Store each reply's token ids and log-probs.")] = False

    def arguments(self, model: Any) -> dict[str, Any]:
        limits = given(max_calls=self.max_calls, idle_seconds=self.idle_seconds)
        if self.agent is not None or self.agent_command is not None:
            model = arlenvs.Agent(self.agent, model, command=self.agent_command, **limits)
        elif limits:
            raise OptionError(f"--{next(iter(limits)).replace('_', '-')} goes with --agent or --agent-command.")
        return {"policy": model, "tokens": self.tokens}


@dataclass(frozen=True)
class WorkerFlags:
    concurrency: Annotated[int, Option(help="Episodes at a time, over all workers.")] = 32
    workers: Annotated[int | None, Option(metavar="N", help="Use this many processes, on Ray.")] = None
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="Use this Ray cluster, with a worker for each CPU.")] = (
        None
    )
    verbose: Verbose = False

    def arguments(self) -> dict[str, Any]:
        return {"concurrency": self.concurrency, "workers": self.workers, "ray": self.ray}


def play_arguments(what: TaskFlags, who: PolicyFlags, agent: AgentFlags) -> dict[str, Any]:
    """A model that `arlenvs-train` saved plays under the protocol that it learnt, if that is one of ours."""
    from arlenvs.chat.protocol import shipped

    arguments = what.arguments() | who.arguments()
    arguments |= agent.arguments(arguments["policy"])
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
