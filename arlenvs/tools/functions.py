"""The reverse of `signatures`: a tool's schema as a typed Python function, for libraries that read those."""

import inspect
import json
import keyword
import operator
import re
from collections.abc import Callable
from functools import reduce
from types import GenericAlias, NoneType
from typing import Any, Literal

from arlenvs.core.calls import ToolSpec

_PYTHON_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "object": dict, "null": NoneType}


def describe(function: Callable[..., Any], spec: ToolSpec, *, is_method: bool = False) -> None:
    """Give `function` the name, the signature and the docstring of a tool. Parameters have their `python_name`."""
    parameters = spec["parameters"]
    signature = []
    notes = []
    for key, schema in parameters.get("properties", {}).items():
        default = inspect.Parameter.empty if key in parameters.get("required", ()) else schema.get("default")
        kind = _type(schema) | None if default is None else _type(schema)
        name = python_name(key)
        signature.append(
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=kind)
        )
        # What a Python type cannot say is said in words.
        shape = schema | {key: parameters[key] for key in ("$defs",) if key in parameters}
        form = f" Its schema: {json.dumps(shape)}" if "properties" in schema or "$ref" in json.dumps(schema) else ""
        notes.append(f"    {name}: {' '.join(schema.get('description', f'The {key}.').split())}{form}")
    signature.sort(key=lambda parameter: parameter.default is not parameter.empty)
    function.__name__ = function.__qualname__ = spec["name"]
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in signature}
    own = [inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)] if is_method else []
    function.__signature__ = inspect.Signature(own + signature)  # type: ignore[attr-defined]
    description = spec["description"].replace("Returns:", "It returns:").replace("Args:", "It takes:")
    summary = " ".join(description.split()) or spec["name"]
    function.__doc__ = "\n".join([f"{summary}\n", "Args:", *notes]) if notes else summary


def arguments_for(spec: ToolSpec, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a call of such a function as the tool takes them. None stands for an optional one left out."""
    parameters = spec["parameters"]
    keys = {python_name(key): key for key in parameters.get("properties", {})}
    arguments = {keys.get(name, name): value for name, value in given.items()}
    required = parameters.get("required", ())
    return {key: value for key, value in arguments.items() if value is not None or key in required}


def python_name(key: str) -> str:
    """`from` as `from_`, and `max-count` as `max_count`."""
    name = re.sub(r"\W|^(?=\d|$)", "_", key)
    return f"{name}_" if keyword.iskeyword(name) or name == "self" else name


def _type(schema: dict[str, Any]) -> Any:
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    if choices := schema.get("anyOf"):
        return reduce(operator.or_, map(_type, choices))
    if schema.get("type") == "array":
        return GenericAlias(list, _type(schema["items"])) if schema.get("items") else list
    return _PYTHON_TYPES.get(str(schema.get("type")), dict if "$ref" in schema else Any)
