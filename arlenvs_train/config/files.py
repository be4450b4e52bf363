"""From a YAML file and `key=value` overrides to the settings of each stage."""

import copy
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from arlenvs import DataError, OptionError
from arlenvs._support.settings import key_value_pairs, parse_yaml
from arlenvs.datasets.files import read_text
from arlenvs.errors import unknown
from arlenvs_train.algorithms import PRESETS
from arlenvs_train.algorithms.switches import on_or_off
from arlenvs_train.config.recipe import Common, Recipe, Sft
from arlenvs_train.sections import SECTIONS

RecipeSource = str | Path | Mapping[str, Any]

_SHIPPED = Path(__file__).parents[1] / "recipes"
_FORMAT = 1
# The depth of a stage's or a method's settings. Below it a key stays dotted, so that it changes one value only.
_STRUCTURE = {"stages": 3, "per_method": 2}


class Plan(NamedTuple):
    """A recipe, with every setting of every stage worked out."""

    stages: list[Sft | Recipe]
    recipe: Recipe  # the last stage of RL, whose environments an expert plays for cloning


def load_plan(source: RecipeSource, overrides: Mapping[str, Any]) -> Plan:
    """From weakest to strongest: the method's preset, the file, the stage, `per_method`, and the overrides."""
    top = _with(_read(source), {key: value for key, value in overrides.items() if _is_structure(key)})
    given = {key: value for key, value in overrides.items() if not _is_structure(key)}
    listed = top.pop("stages", None) or [{"rl": {}}]
    per_method = top.pop("per_method", None) or {}
    if not (
        isinstance(listed, list)
        and isinstance(per_method, dict)
        and all(isinstance(own, dict) for own in per_method.values())
    ):
        raise OptionError("stages is a list, and per_method maps a method's name to its settings.")
    per_method = {method_name(method): own for method, own in per_method.items()}
    known = [*Recipe.model_fields, "stages", "per_method"]
    for key in (str(key).partition(".")[0] for keys in (top, given, *per_method.values()) for key in keys):
        if key not in known:
            raise OptionError(unknown("key", key, known))
    shared = {key: value for key, value in top.items() if key in Common.model_fields}
    shared_given = {key: value for key, value in given.items() if key.partition(".")[0] in Common.model_fields}
    stages: list[Sft | Recipe] = []
    for number, (kind, own) in enumerate(map(_stage, listed), 1):
        if kind == "sft":
            stages.append(Sft.parse(_with(_with(shared, own), shared_given)))
            continue
        method = method_name(given.get("method") or own.get("method") or top.get("method") or "grpo")
        # Later stages rest on the earlier ones, so a longer run means a longer last stage.
        given_here = {key: value for key, value in given.items() if key != "steps" or number == len(listed)}
        values = _with(_with(_with(PRESETS[method] | top, own), per_method.get(method) or {}), given_here)
        stages.append(Recipe.parse(values | _sections(PRESETS[method], values) | {"method": method}))
    if not isinstance(stages[-1], Recipe):
        raise OptionError("The last stage of a recipe is rl. For cloning alone, use 'arlenvs-train sft'.")
    return Plan(stages, stages[-1])


def sft_from(overrides: Mapping[str, Any]) -> Sft:
    return Sft.parse(_with({}, overrides))


def parse_overrides(items: Iterable[str]) -> dict[str, Any]:
    """`key=value` pairs. A value is YAML, and a dot in a key goes one level down."""
    overrides = {}
    for key, text in key_value_pairs("An override", items):
        try:
            overrides[key] = yaml.safe_load(text)
        except yaml.YAMLError:
            overrides[key] = text
    return overrides


def method_name(name: object) -> str:
    """`GRPO-ST`, `Dr.GRPO` and `REINFORCE++` as their presets are spelt."""
    spelt = str(name).strip().lower().replace("++", "_pp").replace("-", "_").replace(".", "_")
    if spelt not in PRESETS:
        raise OptionError(unknown("method", name, PRESETS))
    return spelt


def _sections(preset: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """A section that a recipe gives keeps the method's own values for the keys that it leaves out."""
    given = {name: on_or_off(values[name]) for name in SECTIONS if name in preset}
    return {name: preset[name] | section for name, section in given.items() if isinstance(section, dict)}


def _is_structure(key: str) -> bool:
    return key.partition(".")[0] in _STRUCTURE


def _stage(entry: Any) -> tuple[str, dict[str, Any]]:
    kind, own = next(iter(entry.items())) if isinstance(entry, dict) and len(entry) == 1 else (entry, None)
    if kind not in ("sft", "rl") or not isinstance(own or {}, dict):
        raise OptionError(f"A stage is 'sft:' or 'rl:' with its settings below it, not {entry!r:.80}.")
    return kind, own or {}


def _read(source: RecipeSource) -> dict[str, Any]:
    if isinstance(source, Mapping):
        return dict(source)
    shipped = {path.stem: path for path in sorted(_SHIPPED.glob("*.yaml"))}
    path = shipped.get(str(source), Path(source).expanduser())
    if not path.is_file():
        raise DataError(f"{unknown('recipe', str(source), shipped)} Or give the path of a YAML file.")
    content = parse_yaml(read_text(path), path)
    if not isinstance(content, dict):
        raise DataError(f"{path} is not a recipe: it needs keys such as model and env.")
    if str(content.pop("format", _FORMAT)) != str(_FORMAT):
        raise DataError(f"{path} is in a newer format than {_FORMAT}. Upgrade arlenvs.")
    return content


def _with(values: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = copy.deepcopy(dict(values))
    for key, value in changes.items():
        path = str(key).split(".", _STRUCTURE.get(str(key).partition(".")[0], -1))
        result = _set(result, path, value, key)
    return result


def _set(node: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return value
    step, *rest = path
    node = [node] if step == "0" and not isinstance(node, list) else node  # one environment is also a mix
    if isinstance(node, list):
        if not step.isdecimal():  # `env.data=...` is for every environment of a mix
            return [_set(item, path, value, key) for item in node]
        if int(step) >= len(node):
            raise OptionError(f"{key}: there are only {len(node)} entries, counted from 0.")
        return [_set(item, rest, value, key) if at == int(step) else item for at, item in enumerate(node)]
    node = {"name": node} if isinstance(node, str) else node if isinstance(node, dict) else {}
    return node | {step: _set(node.get(step), rest, value, key)}
