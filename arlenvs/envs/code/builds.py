"""The steps that build a repository's workspace: a Python, its packages, the files, and their one commit."""

import platform
import re
import shlex
from collections.abc import Sequence

from arlenvs._support.hashing import fingerprint
from arlenvs._support.settings import find_program
from arlenvs.envs.code.sources import Source
from arlenvs.errors import BackendError
from arlenvs.workspaces import bubblewrap
from arlenvs.workspaces.interface import ROOT, BuildStep

ENV = "/opt/env"
HIDDEN = "/opt/hidden"  # holds what only the grader's workspace has
UNPACK = f"mkdir -p {ROOT}; cd {ROOT}; tar -x --no-same-owner"
PIP = "python -m pip install --quiet --no-cache-dir --disable-pip-version-check"
MICROMAMBA = f"{bubblewrap.MICROMAMBA} --root-prefix /tmp/mamba --yes --quiet"
CONDA_FORGE = "--always-copy --override-channels --channel conda-forge"
VARIABLES = {
    # Python would run a stale .pyc after an edit that keeps the size within a second. They would swell the state too.
    "PYTHONDONTWRITEBYTECODE": "1",
    "GIT_OPTIONAL_LOCKS": "0",  # so that `git status` changes no file
    "PAGER": "cat",
}

# A Python that is installed in one of these folders is mounted there, read-only, and stays.
_TIDY = "cd /; rm -rf /tmp/* /tmp/.[!.]* ~/.cache ~/.conda ~/.mamba 2>/dev/null || true"
# Later releases have dropped what the projects of those years need in order to install.
_OLD_TOOLS = "'pip<25' 'setuptools<76' wheel"
# Nothing that git held before is left: no later commit, tag, reflog or loose object.
_ONE_COMMIT = """
tracked=$(mktemp)
[ ! -e .git ] || git -c safe.directory='*' ls-files -z >"$tracked"
rm -rf .git
git init --quiet --template= .
mkdir -p .git/info
printf '%s\\n' __pycache__/ '*.pyc' '*.egg-info/' .pytest_cache/ .hypothesis/ .tox/ .venv/ >.git/info/exclude
for setting in 'user.name agent' 'user.email agent@workspace' 'core.checkStat minimal' 'core.trustCtime false' \\
    'core.logAllRefUpdates false' 'gc.auto 0' 'core.looseCompression 1'; do git config $setting; done
git config --global --add safe.directory "$PWD" || true
git update-index --add --remove -z --stdin <"$tracked" 2>/dev/null || true
rm "$tracked"
git add --all 2>/dev/null
export GIT_AUTHOR_DATE='1000000000 +0000' GIT_COMMITTER_DATE='1000000000 +0000'
git commit --quiet --allow-empty --no-verify --message 'Initial commit'
"""
# Without this, each command would compile the project again. An edit gives a file a later date than its .pyc has.
_COMPILE = """
for package in */__init__.py src/*/__init__.py; do
  name=$(basename "$(dirname "$package")")
  PYTHONDONTWRITEBYTECODE= timeout 300 python -c "import $name" >/dev/null 2>&1 || true
done
"""
# A file's dates would show that it has the bug, so all are written anew.
_REWRITE = """
find . -name .git -prune -o -name .venv -prune -o -type f -name '*.py' -print0 | sort -z |
  tar -cf /tmp/all.tar --mtime @1000000000 --null --files-from -
tar -xf /tmp/all.tar
rm /tmp/all.tar
"""
# Python 3.15 complains of a missing folder each time it starts, and the model would read that.
_IMPORTABLE = f"""
packages=$(python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
mkdir -p "$packages"
for folder in {ROOT} {ROOT}/src; do [ ! -d "$folder" ] || echo "$folder"; done >"$packages/testbed.pth"
"""
OWN_INSTALL = f"""
if [ -f setup.py ] || [ -f pyproject.toml ]; then
  {PIP} --no-deps --editable . || {PIP} --no-deps --no-build-isolation --editable . || true
fi
"""


def python(version: str | None, *, with_pip: bool) -> BuildStep:
    """A venv of this Python if it has that version, and otherwise conda-forge's build."""
    if version is None or f"{platform.python_version()}.".startswith(f"{version}."):
        flag = "" if with_pip else "--without-pip"
        script = f"unset PYTHONDONTWRITEBYTECODE; {shlex.quote(str(bubblewrap.own_python()))} -m venv {flag} {ENV}"
        return BuildStep("make a venv", script, platform.python_version())

    def needs_micromamba() -> bytes:
        if not find_program("micromamba"):
            raise BackendError(
                f"This task needs Python {version}, which micromamba installs. To install that: "
                "curl -L https://micro.mamba.pm/install.sh | bash"
            )
        return b""

    wanted = shlex.quote(f"python={version}")
    script = f"{MICROMAMBA} create {CONDA_FORGE} --prefix {ENV} {wanted} {_OLD_TOOLS}\n{_TIDY}"
    return BuildStep(f"install Python {version}", script, stdin=needs_micromamba, installs=True)


def packages(requirements: Sequence[str]) -> BuildStep:
    return BuildStep("install the task's packages", f"{PIP} -- {shlex.join(requirements)}\n{_TIDY}", installs=True)


def shared_packages(source: Source, script: str, *, version: str) -> BuildStep:
    """Run `script` among a project's files, and keep only what it installs."""
    lines = (UNPACK, _pretending(version), script, f"find {ROOT} -mindepth 1 -delete", _TIDY)
    return BuildStep("install the project's packages", "\n".join(lines), source.name, source.tar, installs=True)


def checkout(source: Source, *, install: str, version: str, commits: bool) -> BuildStep:
    """A local workspace's repository, importable as if it were installed.

    Args:
        source: Its files.
        install: Commands to run among them.
        version: What the project is to call itself, since there are no tags to tell it.
        commits: Whether these are the task's files. If a bug is yet to come, no trace of them may stay in git or in
            a .pyc.
    """
    lines = (
        UNPACK,
        "git init --quiet --template= .; git add --force --intent-to-add . 2>/dev/null",
        _pretending(version),
        install,
        f"cd {ROOT}",
        _IMPORTABLE,
        f"{_COMPILE}{_ONE_COMMIT}" if commits else "rm -rf build/lib*",
        _TIDY,
    )
    return BuildStep("install the project", "\n".join(lines), source.name, source.tar, installs=bool(install))


def upload(source: Source) -> BuildStep:
    """The files of a task that has no image of its own."""
    return BuildStep("copy the project", f"rm -rf {ROOT}; {UNPACK}", source.name, source.tar)


def commit(*, before: str = "", bug: str = "") -> BuildStep:
    """Apply any bug, run `before`, and make the result the repository's one commit."""
    patch = bug.encode(errors="surrogateescape")
    breaking = "git apply --whitespace=nowarn -; find . -name '*.pyc' -not -path './.venv/*' -delete" if bug else ""
    script = "\n".join((f"cd {ROOT}", breaking, before, _REWRITE if bug else "", _ONE_COMMIT))
    return BuildStep("make the task's one commit", script, fingerprint([patch]), lambda: patch)


def empty_root() -> BuildStep:
    return BuildStep("make the task's folder", f"mkdir -p {ROOT}")


def hide() -> BuildStep:
    return BuildStep("hide the tests", f"rm -rf {HIDDEN}")


def _pretending(version: str) -> str:
    numbers = re.match(r"\d+(\.\d+)*", version)
    return f"export SETUPTOOLS_SCM_PRETEND_VERSION={numbers[0] if numbers else '99.0'}"
