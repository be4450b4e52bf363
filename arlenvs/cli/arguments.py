"""The arguments that several commands share."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from arlenvs.core import registry
from arlenvs.core.errors import OptionError

EnvName = Annotated[str, typer.Argument(metavar="ENV", help="A name from 'arlenvs list', module:Id or a server's URL.")]
Data = Annotated[str | None, typer.Option(help="'builtin', a catalogue name such as 'official', or a path.")]
Split = Annotated[str | None, typer.Option(help="Which tasks, such as train, validation, test or all.")]
EnvOptions = Annotated[
    list[str] | None, typer.Option("--option", "-o", metavar="KEY=VALUE", help="An option of the environment.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the file if it exists.")]
RunFolder = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
OwnEnvs = Annotated[
    list[str] | None, typer.Option(metavar="MODULE:ID", help="Your own environment, if the run has one.")
]
Rewards = Annotated[
    list[str] | None, typer.Option(metavar="KIND,KEY=VALUE", help="A reward, a shaping mode or module:function.")
]


def pairs(flag: str, items: list[str] | None) -> Iterator[tuple[str, str]]:
    for item in items or ():
        key, equals, value = item.partition("=")
        if not (key.strip() and equals):
            raise OptionError(f"{flag} takes KEY=VALUE, not {item!r}.")
        yield key.strip(), value


def settings(flag: str, items: list[str] | None) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is JSON where it can be, and otherwise text."""
    return {key: _value(text) for key, text in pairs(flag, items)}


def env_options(items: list[str] | None, data: str | None, split: str | None) -> dict[str, Any]:
    return settings("-o", items) | given(data=data, split=split)


def rebuild_options(own_envs: list[str] | None, items: list[str] | None) -> dict[str, Any]:
    """The options for building a run's environments again, once the user's own are registered."""
    for name in own_envs or ():
        registry.resolve(name)
    return settings("-o", items)


def given(**flags: Any) -> dict[str, Any]:
    return {key: value for key, value in flags.items() if value is not None}


def _value(text: str) -> Any:
    try:
        return json.loads({"True": "true", "False": "false", "None": "null"}.get(text, text))
    except (ValueError, RecursionError):
        return text
