"""All that programs may rely on. `PYTHONPATH=scripts python tests/test_public_interface.py` prints it."""

import dataclasses
import inspect
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import pydantic
import typer
from manual.reference import MODULES

import arlenvs
import arlenvs.cli
import arlenvs_train.cli
from arlenvs.chat.protocol import ChatOptions
from arlenvs_train.config.recipe import Recipe, Sft

LISTED = Path(__file__).with_name("fixtures") / "public-interface.txt"
# These load their peers, so their own tests hold them.
ELSEWHERE = [
    "arlenvs.adapters.verl.AgentLoop",
    "arlenvs.adapters.verl.CONFIG",
    "arlenvs_verifiers.ArlenvsEnv",
    "arlenvs_verifiers.ArlenvsTaskset",
]


def arguments(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if not p.name.startswith(("_", "self"))]
    bare = [p.replace(annotation=p.empty, default=p.empty if p.default is p.empty else ...) for p in parameters]
    return str(inspect.Signature(bare)).replace("=Ellipsis", "=")


def members(name, cls):
    if issubclass(cls, pydantic.BaseModel):
        yield f"{name}: {' '.join(cls.model_fields)}".rstrip()
    else:
        is_ours = "__init__" in vars(cls) or hasattr(cls, "_fields") or dataclasses.is_dataclass(cls)
        yield name + (arguments(cls.__init__ if "__init__" in vars(cls) else cls) if is_ours else "")
    fields = {*getattr(cls, "_fields", ()), *getattr(cls, "__dataclass_fields__", ()), "model_config"}
    for key in sorted(vars(cls).keys() - fields):
        if not key.startswith("_"):
            yield f"{name}.{key}{arguments(value) if inspect.isroutine(value := getattr(cls, key)) else ''}"


def names():
    public = [(f"{module}.{key}", module, key) for module in MODULES for key in sorted(import_module(module).__all__)]
    for name, module, key in [*public, ("arlenvs.envs.math.grade", "arlenvs.envs.math", "grade")]:
        value = getattr(import_module(module), key)
        if inspect.isclass(value) and value.__module__.startswith("arlenvs"):
            yield from members(name, value)
        else:
            yield name + (arguments(value) if inspect.isfunction(value) else "")


def flags(name, command):
    yield " ".join([f"{name}:", *(flag for param in command.params for flag in param.opts)]).rstrip()
    for key, inner in sorted(getattr(command, "commands", {}).items()):
        yield from flags(f"{name} {key}", inner)


def keys(name, model):
    yield f"{name}: {' '.join(model.model_fields)}"
    for key, field in model.model_fields.items():
        for kind in (field.annotation, *getattr(field.annotation, "__args__", ())):
            if inspect.isclass(kind) and issubclass(kind, pydantic.BaseModel):
                yield from keys(f"{name}.{key}", kind)


def interface():
    yield from (*names(), *ELSEWHERE)
    for env_id in sorted(env_id for env_id in gym.registry if env_id.startswith("arlenvs/")):
        yield from keys(env_id, gym.envs.registration.load_env_creator(gym.spec(env_id).entry_point).options_type)
    yield from keys("chat options", ChatOptions)
    yield from keys("recipe rl", Recipe)
    yield f"recipe sft: {' '.join(Sft.model_fields)}"
    yield f"methods: {' '.join(import_module('arlenvs_train.algorithms').PRESETS)}"
    yield from flags("$ arlenvs", typer.main.get_command(arlenvs.cli.app))
    yield from flags("$ arlenvs-train", typer.main.get_command(arlenvs_train.cli.app))


def test_nothing_public_goes_and_nothing_comes_by_accident():
    assert list(interface()) == LISTED.read_text().splitlines()


def test_every_public_name_has_a_docstring():
    values = [getattr(module, key) for module in map(import_module, MODULES) for key in module.__all__]
    ours = [value for value in values if getattr(value, "__module__", "").startswith("arlenvs")]
    bare = [value for value in ours if (value.__doc__ or f"{value.__name__}(").startswith(f"{value.__name__}(")]
    for cls in filter(inspect.isclass, ours):
        members = (getattr(cls, key) for key in vars(cls) if not key.startswith("_"))
        routines = (each for each in members if inspect.isroutine(each) or isinstance(each, property))
        bare += [each for each in routines if not inspect.getdoc(each)]
    assert bare == []


if __name__ == "__main__":
    print(*interface(), sep="\n")
