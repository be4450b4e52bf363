"""Whether the calls of a single-turn task are right, by the original's rules and with its names for what is wrong.

The rules are uneven, and scores depend on that: see docs/bfcl.md.
"""

from collections.abc import Sequence
from typing import Any

from arlenvs.core.calls import Call
from arlenvs.envs.bfcl.benchmark import Answer, Doc, Entry

_OPTIONAL = ""  # among the accepted values, it means that the argument may be left out
_TYPES = {
    "string": str,
    "any": str,
    "integer": int,
    "float": float,
    "boolean": bool,
    "array": list,
    "tuple": list,
    "dict": dict,
}
_IGNORED = str.maketrans("", "", " ,./-_*^")


def error_in(entry: Entry, calls: Sequence[Call]) -> str | None:
    """The first thing that is wrong with these calls, or None if they are right."""
    category = entry.category
    if "irrelevance" in category:
        return "irrelevance_error:decoder_success" if calls else None
    if "relevance" in category:
        return None if calls else "relevance_error:decoder_failed"
    if "parallel" in category:
        if len(calls) != len(entry.gold):
            return "parallel_function_checker_no_order:wrong_count"
        return None if all(matched(entry, calls)) else "parallel_function_checker_no_order:cannot_find_match"
    if len(calls) != len(entry.gold):
        return f"{'multiple' if 'multiple' in category else 'simple'}_function_checker:wrong_count"
    return _error_in_call(entry, entry.gold[0], calls[0])


def matched(entry: Entry, calls: Sequence[Call]) -> list[bool]:
    """Whether each answer has a call of its own. Each takes the first that fits, so their order can matter."""
    unused = list(calls)
    found = []
    for answer in entry.gold:
        place = next((at for at, call in enumerate(unused) if not _error_in_call(entry, answer, call)), None)
        found.append(place is not None)
        if place is not None:
            del unused[place]
    return found


def right_calls(entry: Entry) -> list[Call] | None:
    """Calls that pass, or None for the few tasks whose answers contradict their own functions."""
    if "irrelevance" in entry.category:
        return []
    if "relevance" in entry.category:
        return [{"name": doc["name"], "arguments": {}} for doc in entry.functions[:1]]
    calls = [_right_call(entry, answer) for answer in entry.gold]
    return None if error_in(entry, calls) else calls


def _right_call(entry: Entry, answer: Answer) -> Call:
    ((name, accepted),) = answer.items()
    parameters = _doc_of(entry, name)["parameters"]
    arguments = {}
    for key, values in accepted.items():
        schema = parameters["properties"].get(key)
        is_needed = _OPTIONAL not in values or key in parameters["required"]
        candidates = (_one_of(value) for value in values if value != _OPTIONAL or is_needed)
        fitting = [value for value in candidates if schema and not _error_in_value(value, schema, values)]
        if fitting:
            arguments[key] = fitting[0]
    return {"name": name, "arguments": arguments}


def _one_of(accepted: Any) -> Any:
    """A dict lists the accepted values of each key in turn."""
    if isinstance(accepted, list):
        return list(map(_one_of, accepted))
    if not (isinstance(accepted, dict) and all(isinstance(values, list) for values in accepted.values())):
        return accepted
    given = {key: [value for value in values if value != _OPTIONAL] for key, values in accepted.items()}
    return {key: values[0] for key, values in given.items() if values}


def _doc_of(entry: Entry, name: str) -> Doc:
    is_simple = "simple" in entry.category  # its one function counts, whatever name the answer gives
    return entry.functions[0] if is_simple else next(doc for doc in entry.functions if doc["name"] == name)


def _error_in_call(entry: Entry, answer: Answer, call: Call) -> str | None:
    ((name, accepted),) = answer.items()
    doc = _doc_of(entry, name)
    schemas = doc["parameters"]["properties"]
    arguments = call["arguments"]
    if call["name"] != doc["name"]:
        return "simple_function_checker:wrong_func_name"
    if any(key not in arguments for key in doc["parameters"]["required"]):
        return "simple_function_checker:missing_required"
    for key, value in arguments.items():
        if key not in schemas or key not in accepted:
            return "simple_function_checker:unexpected_param"
        if error := _error_in_value(value, schemas[key], accepted[key]):
            return error
    if any(key not in arguments and _OPTIONAL not in values for key, values in accepted.items()):
        return "simple_function_checker:missing_optional"
    return None


def _error_in_value(value: Any, schema: Doc, accepted: list[Any]) -> str | None:
    wanted = _TYPES[schema["type"]]
    item_type = _TYPES[schema["items"]["type"]] if wanted is list else None
    if schema["type"] == "tuple" and type(value) is tuple:
        value = list(value)
    if wanted is float and type(value) is int and value.bit_length() < 1024:
        value = float(value)
    own_type = _type_of(accepted)
    if type(value) not in (wanted, own_type):
        return "type_error:simple"
    if item_type and type(value) is list and not any(_items_fit(value, item_type, each) for each in accepted):
        return "type_error:nested" if own_type is list else "type_error:simple"
    # An answer of another type than the schema's names a variable, and is compared as it stands.
    if own_type not in (None, wanted) or wanted not in (str, list, dict):
        return None if value in accepted else "value_error:others"
    if wanted is dict:
        return _last_error([_error_in_dict(value, each) for each in accepted if each != _OPTIONAL])
    if item_type is dict:
        return _last_error([_error_in_dicts(value, each) for each in accepted])
    if wanted is list:
        is_right = list(map(_plain, value)) in [list(map(_plain, each)) for each in accepted]
        return None if is_right else "value_error:list/tuple"
    return None if _plain(value) in map(_plain, accepted) else "value_error:string"


def _type_of(accepted: list[Any]) -> type | None:
    return next((type(value) for value in accepted if value != _OPTIONAL), None)


def _items_fit(items: list[Any], wanted: type, accepted: Any) -> bool:
    """An accepted value that is no list, such as the mark of an optional argument, lets any items through."""
    return type(accepted) is not list or all(type(item) in (wanted, _type_of(accepted)) for item in items)


def _last_error(errors: Sequence[str | None]) -> str | None:
    """None if any alternative fits."""
    return (errors[-1] if all(errors) else None) if errors else "dict_checker:unclear"


def _error_in_dicts(values: list[Any], accepted: Any) -> str | None:
    if len(values) != len(accepted):
        return "value_error:list_dict_count"
    return next(filter(None, map(_error_in_dict, values, accepted)), None)


def _error_in_dict(value: Any, accepted: Any) -> str | None:
    if not (isinstance(value, dict) and isinstance(accepted, dict)):  # the original raises
        return "type_error:nested"
    if any(key not in value and _OPTIONAL not in values for key, values in accepted.items()):
        return "value_error:dict_key"
    for key, item in value.items():
        if key not in accepted:
            return "value_error:dict_key"
        if _plain(item) not in map(_plain, accepted[key]):
            return "value_error:dict_value"
    return None


def _plain(value: Any) -> Any:
    return value.translate(_IGNORED).lower().replace("'", '"') if type(value) is str else value
