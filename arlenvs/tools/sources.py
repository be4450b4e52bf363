"""Where tools come from, and the two kinds that live in this process: functions and classes."""

import copy
import inspect
import json
import warnings
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from arlenvs.core.calls import ToolSpec
from arlenvs.errors import BackendError, OptionError
from arlenvs.tools.signatures import Signature, WrongArgumentsError
from arlenvs.tools.time_limit import Runner, TimeLimitError, ToolLoop

# One for all episodes, so that async tools can share a client.
_loop = ToolLoop("arlenvs-tools")


class Result(NamedTuple):
    """What came of a call."""

    text: str
    failed: bool = False
    valid: bool = True  # the tool is known, and took the arguments
    late: bool = False  # it was given up at its time limit


class Context(NamedTuple):
    """What a source has for one episode."""

    row: Mapping[str, Any]  # of its task
    runner: Runner
    seconds: float  # for a call
    chars: int  # for a result


class Source(ABC):
    """One entry of `tools=`. What it keeps for an episode is its holder: an instance, a connection or nothing.

    Attributes:
        name: What a run records. It has no secret.
        specs: Its tools.
        can_replay: Whether a holder may be made again by repeating its calls.
    """

    name: str
    specs: list[ToolSpec]
    can_replay = True

    @abstractmethod
    def call(self, holder: Any, tool: str, arguments: dict[str, Any], context: Context) -> Result:
        """Make one call. Only a `BackendError` and a `TimeLimitError` are raised."""

    def keeps(self, tool: str) -> bool:
        """Whether a call of `tool` needs the episode's holder, because it may change what later calls give."""
        return False

    def open(self, context: Context) -> Any:
        """A new holder."""
        return None

    def copy(self, holder: Any) -> Any:
        """A copy of a holder for a fork, or None if there can be none."""
        return None

    def release(self, holder: Any) -> Any:
        """Give back what a holder has taken. Returns what can be kept of it, or None."""
        return holder

    def check(self) -> None:  # noqa: B027
        """Raise `BackendError` if a service behind it does not answer."""

    def close(self) -> None:  # noqa: B027
        """Stop what all episodes share. A later call starts it again."""


class FunctionSource(Source):
    """A typed function, sync or async. It is taken to keep nothing from one call to the next."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        self._signature = Signature(function)
        self.name = name_of(function)
        self.specs = [self._signature.spec]
        if inspect.ismethod(function) and not isinstance(function.__self__, type):
            _warn_of_sharing(f"the object whose method {function.__name__} is a tool", "give the class or the object")

    def call(self, holder: None, tool: str, arguments: dict[str, Any], context: Context) -> Result:
        return _call(self._function, self._signature, arguments, context)


class ClassStateWarning(UserWarning):
    """A class of tools has an empty container of its own, which can only be there to be filled."""


class ClassSource(Source):
    """A class, whose public methods are tools, with an instance for each episode. Given an instance, it copies that."""

    def __init__(self, given: Any) -> None:
        kind = given if isinstance(given, type) else type(given)
        self._given = given
        self.class_name = kind.__name__
        self.name = name_of(kind)
        self._signatures = {name: Signature(method, name=name) for name, method in _public_methods(kind)}
        self.specs = [signature.spec for signature in self._signatures.values()]
        if not self.specs:
            raise OptionError(f"{given!r:.80} is no tool: it is not a function, and it has no public methods.")
        for name, value in vars(kind).items():
            if isinstance(value, list | dict | set) and not value and not name.startswith("__"):
                shared = f"{kind.__name__}.{name}, which belongs to the class"
                _warn_of_sharing(shared, "set it in __init__", ClassStateWarning)
        self._takes_row = given is kind and _takes_row(kind)
        if given is not kind and self.copy(given) is None:
            raise OptionError(
                f"Each episode needs its own {self.class_name}, and this one cannot be copied. Give the class."
            )

    def call(self, holder: Any, tool: str, arguments: dict[str, Any], context: Context) -> Result:
        return _call(getattr(holder, tool), self._signatures[tool], arguments, context)

    def keeps(self, tool: str) -> bool:
        return True

    def open(self, context: Context) -> Any:
        if not isinstance(self._given, type):
            return copy.deepcopy(self._given)
        arguments = {"row": copy.deepcopy(dict(context.row))} if self._takes_row else {}
        try:
            return context.runner.run(partial(self._given, **arguments), context.seconds)
        except BackendError:
            raise
        except TimeLimitError:
            raise BackendError(f"Making a {self.class_name} took over {context.seconds:g} s.") from None
        except Exception as error:
            raise OptionError(f"Making a {self.class_name} raised {error!r}.") from error

    def copy(self, holder: Any) -> Any:
        if any(getattr(value, "__closure__", None) for value in getattr(holder, "__dict__", {}).values()):
            return None  # the copy of a closure would still change the original
        try:
            return copy.deepcopy(holder)
        except Exception:  # it holds a lock or a connection, say
            return None


def name_of(code: Any) -> str:
    """A function or a class as `module:name`."""
    code = code.func if isinstance(code, partial) else code
    named = code if hasattr(code, "__qualname__") else type(code)
    return f"{named.__module__}:{named.__qualname__}"


def _warn_of_sharing(what: str, remedy: str, category: type[Warning] = UserWarning) -> None:
    message = f"All episodes share {what}. If a call changes it, scores will be wrong: {remedy}."
    warnings.warn(message, category, stacklevel=2)


def _public_methods(kind: type) -> Iterator[tuple[str, Callable[..., Any]]]:
    """In the order in which they are written, and without `self`. Those of a library's base class do not count."""
    own = [base for base in reversed(kind.__mro__) if base.__module__.partition(".")[0] not in ("builtins", "pydantic")]
    for name in dict.fromkeys(name for base in own for name in vars(base) if not name.startswith("_")):
        member = inspect.getattr_static(kind, name)
        if inspect.isfunction(member):
            yield name, member.__get__(kind)
        elif inspect.isfunction(inner := getattr(member, "__wrapped__", None)) and hasattr(member, "cache_info"):
            yield name, inner.__get__(kind)
        elif isinstance(member, staticmethod | classmethod):
            yield name, getattr(kind, name)


def _takes_row(kind: type) -> bool:
    parameters = inspect.signature(kind).parameters
    for name, parameter in parameters.items():
        is_many = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        if name != "row" and parameter.default is parameter.empty and not is_many:
            raise OptionError(
                f"{kind.__name__} needs the argument {name!r}, and a class is given only its task's `row`. "
                "Give that a default, or give an instance, which is copied for each episode."
            )
    return "row" in parameters


def _call(function: Callable[..., Any], signature: Signature, arguments: dict[str, Any], context: Context) -> Result:
    def work() -> Any:
        value = signature.call(function, arguments)
        if isinstance(value, AsyncIterator):
            return _listed(value, context.chars)
        return value if inspect.isawaitable(value) else _as_text(value, context.chars)

    try:
        value = context.runner.run(work, context.seconds)
        return Result(value if isinstance(value, str) else _as_text(_loop.run(value, context.seconds), context.chars))
    except (BackendError, TimeLimitError):
        raise
    except WrongArgumentsError as error:
        return Result(f"Error: {error}", failed=True, valid=False)
    except Exception as error:
        return Result(f"Error: {type(error).__name__}: {error}".removesuffix(": "), failed=True)


def _as_text(value: Any, chars: int) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Iterator):  # it may never end, and each item takes a character at least
        value = list(islice(value, chars))
    return json.dumps(_with_text_keys(value), ensure_ascii=False, default=_as_json)


async def _listed(items: AsyncIterator[Any], most: int) -> list[Any]:
    listed = []
    async for item in items:
        listed.append(item)
        if len(listed) == most:
            break
    return listed


def _with_text_keys(value: Any) -> Any:
    """JSON takes no date or tuple as a key."""
    if isinstance(value, dict):
        return {str(key): _with_text_keys(item) for key, item in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, list | tuple) else value


def _as_json(value: Any) -> Any:
    if isinstance(value, set | frozenset):  # their order differs from process to process
        return sorted(value, key=repr)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.tolist() if hasattr(value, "tolist") else to_jsonable_python(value, fallback=str)
