"""`arlenvs list`."""

from typing import Any

from arlenvs.cli.arguments import AsJson
from arlenvs.cli.output import show, show_json, show_table
from arlenvs.core import registry


def command(as_json: AsJson = False) -> None:
    """List the environments, with their data sets, protocols and options."""
    environments = [_describe(env_id) for env_id in registry.registered()]
    if as_json:
        return show_json(environments)
    for env in environments:
        show(f"{env['name']}  ({env['id']})", "bold")
        show(env["about"])
        rows = [(key, ", ".join(env[key])) for key in ("data", "protocols")]
        rows += [(f"-o {name}={option['default']}", option["about"]) for name, option in env["options"].items()]
        show_table(("", ""), rows)
        show()
    return None


def _describe(env_id: str) -> dict[str, Any]:
    from arlenvs.core.options import Options
    from arlenvs.datasets.catalogue import names_for
    from arlenvs.rollout.protocol import Protocol, shipped

    cls, name = registry.env_class(env_id), registry.short_name(env_id)
    own = {key: field for key, field in cls.options_type.model_fields.items() if key not in Options.model_fields}
    return {
        "name": name,
        "id": env_id,
        "about": (cls.__doc__ or "").strip().partition("\n")[0],
        "data": ["builtin", *names_for(name)],
        "protocols": [protocol for protocol in shipped() if Protocol.load(protocol).covers(env_id)],
        "options": {key: {"default": field.default, "about": field.description} for key, field in own.items()},
    }
