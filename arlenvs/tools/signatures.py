"""A function's signature and docstring as a tool's schema, and as the check of a model's arguments."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any

import docstring_parser
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from arlenvs.core.calls import ToolSpec
from arlenvs.errors import OptionError

_CONFIG = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
_MOST_COMPLAINTS = 5


class WrongArgumentsError(Exception):
    """The message tells the model what to mend."""


class Signature:
    """The parameters of a typed function.

    Raises:
        OptionError: They cannot be described to a model. The message names the parameter.
    """

    def __init__(self, function: Callable[..., Any], *, name: str | None = None) -> None:
        plain = function.func if isinstance(function, partial) else function
        self._name = name or getattr(plain, "__name__", "")
        if not self._name.isidentifier():
            raise OptionError(f"A tool needs a name, and {function!r:.80} has none. Write it with def.")
        self._parameters = _parameters_of(function, self._name)
        description, notes = _read_docstring(inspect.getdoc(plain) or "")
        try:
            self._model = _model_of(self._name, self._parameters, notes)
            schema = self._model.model_json_schema(schema_generator=_PlainSchema)
        except PydanticUserError as error:
            reason = error.message.partition(". ")[0]
            raise OptionError(f"The tool {self._name} takes a type that JSON cannot give: {reason}.") from None
        parameters = {"type": "object"} | {key: value for key, value in schema.items() if key != "title"}
        self.spec: ToolSpec = {"name": self._name, "description": description, "parameters": parameters}

    def call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        """Call `function` with the JSON `arguments` as the types that it asks for.

        Raises:
            WrongArgumentsError: They do not fit, and it was not called.
        """
        try:
            values = vars(self._model.model_validate(arguments)).values()
        except ValidationError as error:
            raise WrongArgumentsError(self._explain(error)) from None
        positional = []
        named = {}
        for parameter, value in zip(self._parameters, values, strict=True):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            else:
                named[parameter.name] = value
        return function(*positional, **named)

    def _explain(self, error: ValidationError) -> str:
        complaints = error.errors()[:_MOST_COMPLAINTS]
        problems = "; ".join(f"{'.'.join(map(str, each['loc'])):.100}: {each['msg']}" for each in complaints)
        names = ", ".join(parameter.name for parameter in self._parameters)
        return f"Wrong arguments for {self._name}({names}). {problems}."


def _parameters_of(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    """Without those that a `partial` has fixed, which may be secrets."""
    try:
        signature = inspect.signature(function, eval_str=True)
    except (NameError, ValueError, AttributeError, SyntaxError, TypeError) as error:
        raise OptionError(f"The signature of the tool {name} cannot be read: {error}.") from None
    fixed = function.keywords if isinstance(function, partial) else {}
    parameters = [parameter for parameter in signature.parameters.values() if parameter.name not in fixed]
    for parameter in parameters:
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise OptionError(f"The tool {name} takes {parameter}, which no schema can list. Name each parameter.")
        if parameter.annotation is parameter.empty:
            raise OptionError(
                f"The parameter {parameter.name!r} of the tool {name} has no type annotation, so a model cannot know "
                f"what to give. Write, say, {parameter.name}: str."
            )
    return parameters


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """What it says of the function, and of each parameter, in Google's, NumPy's or Sphinx's style."""
    docstring = docstring_parser.parse(text)
    returned = docstring.returns and docstring.returns.description
    parts = ((docstring.description or "").strip(), f"Returns: {returned}" if returned else "")
    notes = {each.arg_name: each.description for each in docstring.params if each.description}
    return "\n\n".join(filter(None, parts)), notes


def _model_of(name: str, parameters: list[inspect.Parameter], notes: Mapping[str, str]) -> type[BaseModel]:
    """Its fields are numbered, since a parameter may have a name that pydantic keeps for itself."""
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        default = parameter.default
        own = default if isinstance(default, FieldInfo) else Field(... if default is parameter.empty else default)
        note: dict[str, Any] = {"description": notes[parameter.name]} if parameter.name in notes else {}
        fields[f"p{index}"] = (Annotated[parameter.annotation, Field(alias=parameter.name, **note)], own)
    return create_model(name, __config__=_CONFIG, **fields)


class _PlainSchema(GenerateJsonSchema):
    """Titles would only repeat the names, at a cost in tokens."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
