"""Settings as users give them: typed keys, YAML files, `key=value` pairs and `module:name` references."""

import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from importlib import import_module, invalidate_caches
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from arlenvs._support.hashing import fingerprint
from arlenvs.errors import DataError, OptionError, unknown

# A name or a path, kept as text so that settings are JSON.
Location = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path) else value)]

# Text from a web page has no-break spaces, which YAML takes for letters.
_PASTED_SPACE = re.compile(r"(?:^|(?<=:))[ \xa0]+", re.MULTILINE)
_FILE_MODULE = "arlenvs_file_"
_MOST_YAML_VALUES = 100_000


class Settings(BaseModel):
    """Frozen settings in which an unknown key is an error."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], owner: str = "") -> Self:
        """Check `values`, or raise an `OptionError` that names `owner`, the key and the choices."""
        prefix = f"{owner}: " if owner else ""
        for key in values:
            if key not in cls.model_fields:
                raise OptionError(prefix + unknown("option" if owner else "key", key, cls.model_fields))
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise OptionError(prefix + explain(error)) from None


class NestedSettings(Settings):
    """Settings that stand inside others, where `parse` does not see their keys, and so check those themselves."""

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and (misspelt := values.keys() - cls.model_fields.keys()):
            raise ValueError(unknown("key", misspelt.pop(), cls.model_fields))
        return values


def explain(error: ValidationError) -> str:
    """One of pydantic's complaints as a sentence: that of our own validator, or else the first."""
    chosen = max(error.errors(), key=lambda complaint: complaint["type"] == "value_error")
    reason = chosen["msg"].removeprefix("Value error, ").rstrip(".")
    where = ".".join(str(part) for part in chosen["loc"] if "[" not in str(part))  # brackets mark pydantic's own
    if not where:
        return f"{reason}."
    if chosen["type"] in ("missing", "extra_forbidden") or isinstance(chosen["input"], Mapping):
        return f"{where}: {reason}."
    return f"{where}={chosen['input']!r:.80}: {reason}."


def check_counts(**counts: int | None) -> None:
    """Refuse any of these arguments that is given and below 1."""
    for name, value in counts.items():
        if value is not None and value < 1:
            raise OptionError(f"{name} must be at least 1, not {value}.")


def given(**values: Any) -> dict[str, Any]:
    """The arguments that are not None."""
    return {key: value for key, value in values.items() if value is not None}


def changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """Both values of each setting that differs. One that a side lacks counts as None there."""
    both = {key: (before.get(key), after.get(key)) for key in {**before, **after}}
    return {key: (was, now) for key, (was, now) in both.items() if was != now}


def key_value_pairs(flag: str, items: Iterable[str] | None) -> Iterator[tuple[str, str]]:
    """Split each `KEY=VALUE` that was given to `flag`."""
    for item in items or ():
        key, equals, value = item.partition("=")
        if not (key.strip() and equals):
            raise OptionError(f"{flag} takes KEY=VALUE, not {item!r}.")
        yield key.strip(), value


def parse_yaml(text: str, origin: Path) -> Any:
    """The content of a YAML or JSON file, or a `DataError` that names the line of `origin`."""
    try:
        return yaml.load(_PASTED_SPACE.sub(lambda spaces: " " * len(spaces[0]), text), _UniqueKeyLoader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{origin}, line {mark.line + 1}" if mark else origin
        raise DataError(f"{where}: this is not valid YAML ({getattr(error, 'problem', error)}).") from None


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys without a word, and lets a few aliases stand for billions."""

    def construct_document(self, node: yaml.Node) -> Any:
        unseen = [node]
        for _ in range(_MOST_YAML_VALUES):
            if not unseen:
                return super().construct_document(node)
            if len(unseen) > _MOST_YAML_VALUES:
                break
            value = unseen.pop()
            if isinstance(value, yaml.CollectionNode):
                unseen += chain.from_iterable(value.value) if isinstance(value, yaml.MappingNode) else value.value
        raise yaml.MarkedYAMLError(problem=f"with its aliases, it is over the limit of {_MOST_YAML_VALUES:,} values")

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        seen: set[str] = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} stands twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def load_object(reference: str) -> Any:
    """The object named by `module:attribute` or `file.py:attribute`."""
    module, _, attribute = reference.rpartition(":") if ":" in reference else reference.partition(":")
    value = load_module(module)
    for name in attribute.split("."):
        if not hasattr(value, name):
            raise OptionError(f"{reference}: module {module!r} has no {attribute!r}.")
        value = getattr(value, name)
    return value


def find_program(name: str) -> str | None:
    """A program on PATH, or one of this Python's own, although its venv is not activated."""
    return shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))


def load_module(module: str) -> Any:
    """Import a module that a user has named. An import that fails inside it is passed on as it is."""
    if names_a_file(module):
        return _load_file(Path(module).expanduser().absolute())
    if not all(part.isidentifier() for part in module.split(".")):
        raise OptionError(f"{module!r} is not a module name. Write it as you would after 'import'.")
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        if error.name and f"{module}.".startswith(f"{error.name}."):
            raise OptionError(f"There is no module {module!r} here or on PYTHONPATH.") from None
        raise


def names_a_file(module: str) -> bool:
    """Whether it is the path of a Python file. A bare `tools.py` may also be the module `py` of a package."""
    return module.endswith(".py") and (Path(module).is_file() or not all(map(str.isidentifier, module.split("."))))


def _load_file(path: Path) -> Any:
    """As with `python file.py`, it can import the files beside it. It hides no module that has its name."""
    if not path.is_file():
        raise OptionError(f"There is no file {path}.")
    path = path.resolve()
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    invalidate_caches()
    with suppress(ValueError):  # `__main__` has no spec
        usual = find_spec(path.stem) if path.stem.isidentifier() else None
        if usual and usual.origin and Path(usual.origin).resolve() == path:
            return import_module(path.stem)
    name = f"{_FILE_MODULE}{fingerprint([str(path)])}"
    if name not in sys.modules:
        spec = spec_from_file_location(name, path)
        assert spec
        assert spec.loader
        sys.modules[name] = module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def pickle_files_by_value(cloudpickle: Any) -> None:
    """Have this copy of cloudpickle send the code of each file that another process could not import by its name."""
    for name, module in list(sys.modules.items()):
        if name.startswith(_FILE_MODULE):
            cloudpickle.register_pickle_by_value(module)
