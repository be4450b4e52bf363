"""A protocol is one small file that makes a number comparable with a paper's."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic import Field

from arlenvs.core import registry
from arlenvs.core.errors import DataError, OptionError, unknown
from arlenvs.core.options import Settings
from arlenvs.core.prompt import Prompt
from arlenvs.datasets.cache import Download, Entry
from arlenvs.datasets.files import read_text
from arlenvs.rollout.settings import ChatOptions, Sampling

_SHIPPED = Path(__file__).with_name("protocols")
_SECTIONS = ("options", "chat", "sampling")
# Text from a web page has no-break spaces, which YAML takes for letters.
_PASTED_SPACE = re.compile(r"(?:^|(?<=:))[ \xa0]+", re.MULTILINE)


class PromptFile(Settings):
    """Someone else's prompt, which is downloaded like catalogue data."""

    url: str
    sha256: str


class Part(Settings):
    """What a protocol fixes for one environment."""

    options: dict[str, Any] = Field(default_factory=dict)
    chat: dict[str, Any] = Field(default_factory=dict)
    sampling: dict[str, Any] = Field(default_factory=dict)
    prompt: str | None = None  # a Prompt subclass, as module:Class
    prompt_file: PromptFile | None = None
    note: str | None = None  # shown in reports

    def prompt_class(self) -> type[Prompt] | None:
        if self.prompt is None:
            return None
        found = registry.load_object(self.prompt)
        if not (isinstance(found, type) and issubclass(found, Prompt)):
            raise OptionError(f"{self.prompt} is not a subclass of arlenvs.Prompt.")
        return found

    def fetch_prompt_file(self) -> Path | None:
        if self.prompt_file is None:
            return None
        name = self.prompt_file.url.rpartition("/")[2].strip(".") or "prompt"
        try:
            return Entry("prompt", (Download(self.prompt_file.url, name, self.prompt_file.sha256),)).fetch() / name
        except DataError as error:
            raise DataError(f"{error}\nOr give your own copy as the chat option template=PATH.") from None


class _File(Part):
    """The top level of the file holds for every environment, unless that one's own part says otherwise."""

    format: int = Field(default=1, ge=1, le=1)
    name: str | None = None
    environments: dict[str, Part] = Field(default_factory=dict)


@dataclass(frozen=True)
class Protocol:
    name: str
    _file: _File
    _folder: Path

    @classmethod
    def load(cls, source: "str | Path | Protocol | None") -> "Protocol":
        """A shipped protocol by name, or a user's YAML or JSON file. None is the default: our own."""
        if isinstance(source, Protocol):
            return source
        if source in (None, "default"):
            return cls("default", _File(), Path())
        path = _SHIPPED / f"{str(source).lower()}.yaml" if str(source).lower() in shipped() else Path(str(source))
        if not path.expanduser().exists():
            raise DataError(f"{unknown('protocol', str(source), shipped())} Or give the path of a file.")
        file = _read(path)
        is_shipped = path.parent == _SHIPPED
        name = file.name or path.stem
        # A user's copy of a shipped protocol must not pass for it in a report.
        return cls(name if is_shipped or name not in shipped() else f"{name} (own file)", file, path.parent)

    def covers(self, env_id: str) -> bool:
        return not self._file.environments or any(registry.is_called(env_id, n) for n in self._file.environments)

    def part(self, env_id: str) -> Part:
        parts = self._file.environments
        if not self.covers(env_id):
            raise OptionError(f"The protocol {self.name} has no part for {env_id}. It covers: {', '.join(parts)}.")
        own = next((part for name, part in parts.items() if registry.is_called(env_id, name)), Part())
        merged = {key: getattr(own, key) or getattr(self._file, key) for key in Part.model_fields}
        merged |= {key: getattr(self._file, key) | getattr(own, key) for key in _SECTIONS}
        ChatOptions.parse(merged["chat"], f"Protocol {self.name}, chat")
        merged["sampling"] = Sampling.parse(merged["sampling"], f"Protocol {self.name}, sampling").given()
        self._anchor(merged["chat"], "template")
        self._anchor(merged["options"], "data")
        return Part(**merged)

    def _anchor(self, section: dict[str, Any], key: str) -> None:
        """A path in the file is relative to the file."""
        value = section.get(key)
        if isinstance(value, str) and value != "builtin" and (self._folder / value).expanduser().exists():
            section[key] = str(self._folder / value)


def shipped() -> list[str]:
    return ["default", *sorted(path.stem for path in _SHIPPED.glob("*.yaml"))]


class _Loader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys without a word."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set[str]()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value} stands twice", problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def _read(path: Path) -> _File:
    try:
        content = yaml.load(_PASTED_SPACE.sub(lambda spaces: " " * len(spaces[0]), read_text(path)), _Loader)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{path}, line {mark.line + 1}" if mark else path
        raise DataError(f"{where}: this is not valid YAML ({getattr(error, 'problem', error)}).") from None
    if not isinstance(content, dict):
        raise DataError(f"{path} is not a protocol: it needs keys such as options, chat and sampling.")
    try:
        return _File.parse(_without_empty(content), str(path))
    except OptionError as error:
        raise DataError(str(error)) from None


def _without_empty(content: dict[Any, Any]) -> dict[str, Any]:
    """A heading with nothing under it reads as null."""
    return {str(key): value for key, value in content.items() if value is not None}
