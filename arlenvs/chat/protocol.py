"""A protocol is one small file that makes a number comparable with a paper's. It fixes the settings here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from pydantic import Field, field_validator, model_validator

from arlenvs._support.settings import Location, Settings, load_object, parse_yaml
from arlenvs.chat.tool_prompt import ToolPrompt
from arlenvs.core import registry
from arlenvs.core.prompt import Prompt
from arlenvs.core.types import EDITION_KEYS, Edition
from arlenvs.datasets.cache import Download, Entry
from arlenvs.datasets.files import read_text
from arlenvs.errors import DataError, OptionError, unknown

_SHIPPED = Path(__file__).with_name("protocols")
_MERGED_KEYS = ("options", "chat", "sampling")
_SYSTEM_KEYS = ("system", "system_file")
_PATH_OPTIONS = ("data", "retriever", "corpus", "encoder")


class ChatOptions(Settings):
    """The options of `Chat`, whose docstring explains them."""

    history: int | Literal["all"] | None = None
    think: Literal["optional", "required"] = "optional"
    actions: Literal["tags", "tools"] = "tags"
    images: bool = False
    show_actions: bool = True
    template: Location | None = None
    wording: Edition = "current"
    reading: Edition = "current"
    system: str | None = None
    system_file: Location | None = None
    examples: Location | None = None
    shots: int = Field(2, ge=1, le=32)

    @model_validator(mode="after")
    def _check_system(self) -> Self:
        if self.system is not None and self.system_file is not None:
            raise ValueError("give either system or system_file")
        return self

    @field_validator("history", mode="before")
    @classmethod
    def _check_history(cls, value: Any) -> Any:
        if value not in (None, "all") and not str(value).isdecimal():
            raise ValueError("give a number of turns from 0 up, or 'all'")
        return value


class Sampling(Settings):
    """How replies are drawn. What is left unset is the server's own choice."""

    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    max_tokens: int | None = Field(None, ge=1)
    stop: tuple[str, ...] | None = None
    api: Literal["chat", "completions"] | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    def given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_none=True)


class PromptFile(Settings):
    """Someone else's prompt, which is downloaded like catalogue data."""

    url: str
    sha256: str


class Section(Settings):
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
        found = load_object(self.prompt)
        if not (isinstance(found, type) and issubclass(found, Prompt)):
            raise OptionError(f"{self.prompt} is not a subclass of arlenvs.Prompt.")
        return found

    def chat_options(self, prompt: type[Prompt], given: Mapping[str, Any]) -> ChatOptions:
        """Those that are `given`, over the protocol's, over the defaults for this kind of prompt."""
        usual = {"actions": "tools"} if issubclass(prompt, ToolPrompt) else {}
        # A system prompt that is given in either form takes the place of the protocol's.
        unset = dict.fromkeys(_SYSTEM_KEYS) if given.keys() & _SYSTEM_KEYS else {}
        return ChatOptions.parse({**usual, **self.chat, **unset, **given}, "Chat")

    def fetch_prompt_file(self) -> Path | None:
        if self.prompt_file is None:
            return None
        name = self.prompt_file.url.rpartition("/")[2].strip(".") or "prompt"
        try:
            return Entry("prompt", (Download(self.prompt_file.url, name, self.prompt_file.sha256),)).fetch() / name
        except DataError as error:
            raise DataError(f"{error}\nOr give your own copy as the chat option template=PATH.") from None


SectionT = TypeVar("SectionT", bound=Section)


class _File(Section):
    """The top level of the file holds for every environment, unless that one's own section says otherwise."""

    format: int = Field(default=1, ge=1, le=1)
    name: str | None = None
    left_out_of_all: tuple[str, ...] = ()  # environments that are played only where they are named
    environments: dict[str, Section] = Field(default_factory=dict)


@dataclass(frozen=True)
class Protocol:
    """A protocol file, with a section for each environment that it covers."""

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

    def is_in_all(self, env_id: str) -> bool:
        """Whether `all` takes in this environment."""
        return self.covers(env_id) and not any(registry.is_called(env_id, n) for n in self._file.left_out_of_all)

    def section(self, env_id: str) -> Section:
        """What holds for one environment: its own settings over those at the top of the file."""
        sections = self._file.environments
        if not self.covers(env_id):
            raise OptionError(f"The protocol {self.name} has no part for {env_id}. It covers: {', '.join(sections)}.")
        own = next((section for name, section in sections.items() if registry.is_called(env_id, name)), Section())
        merged = {key: getattr(own, key) or getattr(self._file, key) for key in Section.model_fields}
        merged |= {key: getattr(self._file, key) | getattr(own, key) for key in _MERGED_KEYS}
        if merged["prompt_file"]:  # it reproduces someone's setting, which our own improvements would change
            merged["chat"] = dict.fromkeys(EDITION_KEYS, "classic") | merged["chat"]
        ChatOptions.parse(merged["chat"], f"Protocol {self.name}, chat")
        merged["sampling"] = Sampling.parse(merged["sampling"], f"Protocol {self.name}, sampling").given()
        for key in ("template", "system_file", "examples"):
            self._anchor(merged["chat"], key)
        if merged["prompt"] and (self._folder / merged["prompt"].rpartition(":")[0]).is_file():
            merged["prompt"] = str(self._folder / merged["prompt"])
        for key in _PATH_OPTIONS:
            self._anchor(merged["options"], key)
        return Section(**merged)

    def with_max_tokens(self, limit: int) -> "Protocol":
        """This protocol with another limit on each reply."""

        def limited(section: SectionT) -> SectionT:
            return section.model_copy(update={"sampling": section.sampling | {"max_tokens": limit}})

        sections = {name: limited(section) for name, section in self._file.environments.items()}
        return replace(self, _file=limited(self._file).model_copy(update={"environments": sections}))

    def _anchor(self, settings: dict[str, Any], key: str) -> None:
        """A path in the file is relative to the file."""
        value = settings.get(key)
        if isinstance(value, str) and value != "builtin" and (self._folder / value).expanduser().exists():
            settings[key] = str(self._folder / value)


def shipped() -> list[str]:
    return ["default", *sorted(path.stem for path in _SHIPPED.glob("*.yaml"))]


def _read(path: Path) -> _File:
    content = parse_yaml(read_text(path), path)
    if not isinstance(content, dict):
        raise DataError(f"{path} is not a protocol: it needs keys such as options, chat and sampling.")
    try:
        return _File.parse(_without_empty(content), str(path))
    except OptionError as error:
        raise DataError(str(error)) from None


def _without_empty(content: dict[Any, Any]) -> dict[str, Any]:
    """A heading with nothing under it reads as null."""
    return {str(key): value for key, value in content.items() if value is not None}
