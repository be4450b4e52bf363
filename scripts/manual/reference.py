"""The reference: a page for each public module, from its docstrings, and one for each program, from its flags."""

import html
import inspect
from collections.abc import Iterator
from importlib import import_module
from typing import Any

import typer

MODULES = (
    "arlenvs",
    "arlenvs.rewards",
    "arlenvs.retrieval",
    "arlenvs.sandbox",
    "arlenvs.rollout.tokens",
    "arlenvs.rollout.tokens.hf",
    "arlenvs.adapters.trl",
    "arlenvs.adapters.verl_agent",
    "arlenvs.adapters.skyrl",
    "arlenvs_train",
    "arlenvs_train.algorithms",
)
_PROGRAMS = {"arlenvs": "arlenvs.cli", "arlenvs-train": "arlenvs_train.cli"}


def pages() -> Iterator[tuple[str, str]]:
    """Each page's name and its Markdown."""
    for name in MODULES:
        yield name, "\n".join(_module(name))
    for program, module in _PROGRAMS.items():
        command = typer.main.get_command(import_module(module).app)
        yield f"command-{program}", "\n".join([f"# The command `{program}`\n", *_commands(program, command)])


def _module(name: str) -> Iterator[str]:
    module = import_module(name)
    yield f"# `{name}`\n\n{inspect.getdoc(module)}\n"
    for key in sorted(module.__all__, key=str.lower):
        value = getattr(module, key)
        if not inspect.ismodule(value):
            # By where it is written, since mkdocstrings reads the source and many names load lazily.
            home = getattr(value, "__module__", "")
            yield f"::: {home if home.startswith('arlenvs') else name}.{key}\n"


def _commands(name: str, command: Any) -> Iterator[str]:
    inner = getattr(command, "commands", {})
    if not inner:
        yield f"## `{name}`\n\n{_text(command.help)}\n\n| Argument or flag | Default | Meaning |\n|---|---|---|"
        for parameter in command.params:
            is_flag = parameter.opts[0].startswith("-")
            spellings = [*parameter.opts, *parameter.secondary_opts] if is_flag else [parameter.name.upper()]
            default = "" if parameter.default is None or parameter.default is False else f"`{parameter.default}`"
            names = ", ".join(f"`{spelling}`" for spelling in spellings)
            yield f"| {names} | {'Required' if parameter.required else default} | {_text(parameter.help)} |"
        yield ""
    for key, each in inner.items():
        yield from _commands(f"{name} {key}", each)


def _text(words: str | None) -> str:
    return html.escape(" ".join((words or "").split()), quote=False).replace("|", "&#124;")
