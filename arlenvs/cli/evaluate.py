"""`arlenvs eval`."""

import json
import os
import secrets
import time
from collections import deque
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

import arlenvs
from arlenvs.cli.arguments import AsJson, Data, EnvOptions, given, pairs, settings
from arlenvs.cli.output import say, show_json
from arlenvs.cli.report import show_summary
from arlenvs.core.errors import OptionError

_INTERRUPTED = 130


def command(
    names: Annotated[list[str], typer.Argument(metavar="ENV...", help="Names from 'arlenvs list', module:Id, or all.")],
    data: Data = None,
    split: Annotated[str | None, Option(help="Which tasks. The default is test.")] = None,
    tasks: Annotated[int | None, Option(help="Play the first N tasks of a fixed, seeded order.")] = None,
    where: Annotated[list[str] | None, Option(metavar="TAG=VALUE", help="Keep the tasks with this tag.")] = None,
    samples: Annotated[int, Option(help="Episodes for each task.")] = 1,
    option: EnvOptions = None,
    chat: Annotated[list[str] | None, Option("--chat", "-c", metavar="KEY=VALUE", help="An option of Chat.")] = None,
    protocol: Annotated[str | None, Option(help="A protocol's name or file.")] = None,
    policy: Annotated[str | None, Option(help="expert, random or module:callable, in place of --model.")] = None,
    model: Annotated[str | None, Option(help="The model's name at an OpenAI-compatible endpoint.")] = None,
    base_url: Annotated[str | None, Option(help="The endpoint. The default is $OPENAI_BASE_URL.")] = None,
    api_key_env: Annotated[str | None, Option(help="The variable that holds the key, if not OPENAI_API_KEY.")] = None,
    api: Annotated[str | None, Option(help="chat, or completions for raw text.")] = None,
    temperature: float | None = None,
    top_p: float | None = None,
    top_k: int | None = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None,
    stop: Annotated[list[str] | None, Option(help="A stop string.")] = None,
    extra_body: Annotated[str | None, Option(metavar="JSON", help="More fields for every request.")] = None,
    timeout: Annotated[float | None, Option(help="Seconds to wait for one reply. The default is 600.")] = None,
    retries: Annotated[int | None, Option(help="Further tries of a failed request. The default is 5.")] = None,
    seed: Annotated[int | None, Option(help="The run's seed. If it is given, requests carry seeds too.")] = None,
    concurrency: Annotated[int, Option(help="Episodes at a time.")] = 32,
    out: Annotated[Path | None, Option(help="The run folder. The same command resumes it.")] = None,
    as_json: AsJson = False,
) -> None:
    """Evaluate a model or another policy. Exits 1 if any episode ended in an error."""
    endpoint = given(
        base_url=base_url,
        api_key=_key(api_key_env),
        api=api,
        temperature=temperature,
        top_p=top_p,
        top_k=top_k,
        max_tokens=max_tokens,
        stop=stop or None,
        extra_body=_body(extra_body),
        timeout=timeout,
        retries=retries,
    )
    tags: dict[str, list[str]] = {}
    for tag, value in pairs("--where", where):
        tags.setdefault(tag, []).append(value)
    folder = out or Path("runs", f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")
    resume = "The same command resumes it." if out else f"To resume it, add --out {folder}"
    try:
        run = arlenvs.evaluate(
            names,
            _policy(policy, model, endpoint, seed is not None),
            out=folder,
            data=data,
            split=split,
            tasks=tasks,
            samples=samples,
            where=tags,
            options=settings("-o", option),
            chat=settings("-c", chat),
            protocol=protocol,
            seed=seed or 0,
            concurrency=concurrency,
        )
    except KeyboardInterrupt:
        say(f"The run was interrupted. {resume}", "yellow")
        os._exit(_INTERRUPTED)  # all is on disk, and a clean exit would wait for any policy that is stuck
    summary = {"run": str(run.path)} | run.summary()
    (show_json if as_json else show_summary)(summary)
    if summary["errors"]:
        (last,) = deque(run.errors(), maxlen=1)
        say(
            f"Episodes that ended in an error: {summary['errors']}. The last: {last.error}\n"
            f"The run is incomplete. {resume}",
            "red",
        )
        raise typer.Exit(1)


def _policy(policy: str | None, model: str | None, endpoint: dict[str, Any], seeded: bool) -> Any:
    if model and not policy:
        return arlenvs.Endpoint(model, send_seed=seeded, **endpoint)
    if not policy or model:
        raise OptionError("Give either --model with --base-url, or --policy: expert, random or module:callable.")
    for key in endpoint:
        raise OptionError(f"--{key.replace('_', '-')} goes with --model, not with --policy.")
    return policy


def _key(variable: str | None) -> str | None:
    if variable and not os.environ.get(variable):
        raise OptionError("--api-key-env takes the name of a variable that holds the key, and that one is not set.")
    return os.environ[variable] if variable else None


def _body(text: str | None) -> dict[str, Any] | None:
    try:
        body = None if text is None else json.loads(text)
    except ValueError as error:
        raise OptionError(f"--extra-body is not valid JSON: {error}") from None
    if not isinstance(body, dict | None):
        raise OptionError("""--extra-body takes a JSON object, such as '{"min_p": 0.05}'.""")
    return body
