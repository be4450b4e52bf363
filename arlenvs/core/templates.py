"""Prompt templates: text with `{placeholders}`."""

import ast
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from arlenvs.core.errors import DataError, unknown

# Stands where the picture goes, until the text becomes a message.
PICTURE = "\ufffc"

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
_FORMAT_TOKEN = re.compile(r"\{\{|\}\}|\{([A-Za-z_]\w*)\}")
# Braces after a LaTeX command, as in \boxed{answer}, are the author's own.
_LATEX_GROUP = re.compile(r"\\[A-Za-z]+(\{\w*\})+")
_CONSTANT_ROLES = {"_VISUAL_TEMPLATE": "visual", "_TEMPLATE_NO_HIS": "first", "_TEMPLATE": "main"}


@dataclass(frozen=True, slots=True)
class Templates:
    """The text of a prompt, with its variants for a turn without history and for pictures."""

    main: str
    first: str | None = None
    visual: str | None = None

    @classmethod
    def from_python(cls, source: str, origin: str) -> "Templates":
        """Read the string constants of a prompt file in ARLArena's form. The file is never executed."""
        try:
            statements = ast.parse(source).body
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise DataError(f"{origin} is not valid Python: {error}") from None
        found: dict[str, str] = {}
        for statement in statements:
            match statement:
                case ast.Assign(targets=[ast.Name(id=name)], value=ast.Constant(value=str(text))):
                    roles = (role for suffix, role in _CONSTANT_ROLES.items() if name.endswith(suffix))
                    if role := next(roles, None):
                        found.setdefault(role, text)
        if "main" not in found:
            raise DataError(f"{origin} has no string constant named <NAME>_TEMPLATE.")
        return cls(**found)

    def check(self, known: Collection[str], origin: str) -> None:
        for text in (self.main, self.first or "", self.visual or ""):
            for name in _FORMAT_TOKEN.findall(_LATEX_GROUP.sub("", text)):
                if name and name not in known:
                    problem = unknown("placeholder", name, known)
                    raise DataError(f"{origin}: {problem} For plain braces, write {{{{{name}}}}}.")


def fill(template: str, fields: Mapping[str, str]) -> str:
    """Fill a template as `str.format` would. One that has stray braces, as JSON does, keeps them all."""
    stray_braces = re.search("[{}]", _FORMAT_TOKEN.sub("", template))
    if stray_braces:
        return _PLACEHOLDER.sub(lambda match: fields.get(match[1], match[0]), template)
    return _FORMAT_TOKEN.sub(lambda m: fields.get(m[1], m[0]) if m[1] else m[0][0], template)


def fill_paragraphs(template: str, fields: Mapping[str, str]) -> str:
    """Fill a template, leaving out each paragraph that has an empty field."""
    kept = (
        paragraph
        for paragraph in template.split("\n\n")
        if all(fields.get(name) != "" for name in _PLACEHOLDER.findall(paragraph))
    )
    return fill("\n\n".join(kept), fields)
