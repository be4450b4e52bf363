"""SWE-bench's published recipes, read from the last release of its package that has them."""

import re
import shlex
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from arlenvs._support.threads import shared
from arlenvs.datasets import catalogue
from arlenvs.envs.code.builds import CONDA_FORGE, ENV, MICROMAMBA, PIP
from arlenvs.errors import DataError, FatalBackendError

_TABLE = "swebench/harness/constants/python.py"
_SOLVER_SECONDS = 120
_NEEDS_ROOT = re.compile(r"\bapt(-get)? |locale[-.]gen")
_NOT_EDITABLE = re.compile(r"python setup\.py install|python -m pip install \.$")
# Lines of a requirements file that install the project itself, and a package that its publishers have withdrawn.
_MEND_REQUIREMENTS = r"sed -E '/^\s*(-e \.|\.\[test)/d; s/^types-pkg_resources.*/types-setuptools/'"
# Where a recipe pins nothing, these keep out releases that came after it and have dropped what its project imports.
_LATER_RELEASES = ("docutils<0.22",)
_CONSTRAIN = (
    f"printf '%s\\n' {shlex.join(_LATER_RELEASES)} >{ENV}/constraints.txt\n"
    f'export PIP_CONSTRAINT="{ENV}/constraints.txt ${{PIP_CONSTRAINT:-}}"'
)


class Recipe(NamedTuple):
    python: str
    shared: str  # commands that install what the tasks of one version have in common
    install: str  # commands that install the project, in a local workspace
    reinstall: str  # the published command, which the harness repeats before the tests
    before_tests: Sequence[str]
    test: str


def recipe(repo: str, version: str) -> Recipe | None:
    """The published one, if there is any.

    Raises:
        FatalBackendError: The package cannot be downloaded.
    """
    table = _table()
    spec = table["MAP_REPO_VERSION_TO_SPECS_PY"].get(repo, {}).get(version)
    if spec is None:
        return None
    reinstall = spec.get("install", "")
    # The harness goes on after a command that fails, and a local workspace has no root.
    before = [f"{{ {line}\n}} || true" for line in spec.get("pre_install", ()) if not _NEEDS_ROOT.search(line)]
    editable = _NOT_EDITABLE.sub("python -m pip install -e .", reinstall)
    install = "\n".join(["export PIP_NO_CACHE_DIR=1", _CONSTRAIN, *before, editable])
    pins = f"{PIP} {shlex.join(spec['pip_packages'])}" if spec.get("pip_packages") else ""
    return Recipe(
        python=spec["python"],
        shared="\n".join([_packages(repo, spec, table), pins, install]),
        install=install,
        reinstall=reinstall,
        before_tests=spec.get("eval_commands", ()),
        test=spec["test_cmd"],
    )


def _packages(repo: str, spec: Mapping[str, Any], table: Mapping[str, Any]) -> str:
    """The harness installs a list of names with conda. Pip has the same ones."""
    named = spec.get("packages", "")
    if named == "requirements.txt":
        first = f"file=$(ls -U {shlex.join(table['MAP_REPO_TO_REQS_PATHS'][repo])} 2>/dev/null | head -1)"
        return f'{first}\n{_MEND_REQUIREMENTS} -i "$(dirname "$file")"/*.txt\n{PIP} -r "$file"'
    if named == "environment.yml":
        first = f"file=$(ls -U {shlex.join(table['MAP_REPO_TO_ENV_YML_PATHS'][repo])} 2>/dev/null | head -1)"
        pin = f"echo 'python {spec['python']}.*' >{ENV}/conda-meta/pinned"
        install = f'{MICROMAMBA} install {CONDA_FORGE} --prefix {ENV} --file "$file"'
        # An old list may have no solution among today's packages, and the solver then never ends. The recipe's own
        # pins may still do: admission tells.
        return f"{first}\n{pin}\nif timeout {_SOLVER_SECONDS} {install} --dry-run; then {install}; fi"
    return f"{PIP} {named}" if named else ""


@shared(keep=1)
def _table() -> dict[str, Any]:
    """The file is plain data with a few loops, and the wheel's checksum is pinned. The package is never imported."""
    entry = catalogue.named("swe-bench-recipes").entry
    try:
        with zipfile.ZipFile(entry.fetch() / entry.downloads[0].name) as wheel:
            source = wheel.read(_TABLE)
    except DataError as error:
        raise FatalBackendError(str(error)) from None
    table: dict[str, Any] = {}
    exec(compile(source, _TABLE, "exec"), table)
    return table
