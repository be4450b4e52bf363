"""Where a task's repository comes from: a clone, an archive, a folder, or GitHub. Each is given as a tar file."""

import io
import os
import re
import stat
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from arlenvs._support.hashing import fingerprint
from arlenvs._support.privacy import without_secrets
from arlenvs.datasets.built import file_fingerprint
from arlenvs.datasets.files import reading
from arlenvs.errors import BackendError, DataError
from arlenvs.workspaces.changes import Change, archive

_ARCHIVES = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar", ".zip")
_NOT_SOURCE = re.compile(r"\.(git|hg|venv|tox|nox|DS_Store|\w+_cache)|__pycache__|__MACOSX|.*\.pyc")
_COMMIT = re.compile(r"[\w][\w./^~-]*")
_GITHUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MOST_BYTES = 2 << 30
_GIT_SECONDS = 1800


class Source(NamedTuple):
    name: str  # of its content
    tar: Callable[[], bytes]


def find(repos: Path | None, *, repo: str, commit: str, task_id: str) -> Source:
    """A task's files: under `repos` if that is given, and otherwise from GitHub.

    Raises:
        BackendError: `repos` lacks them.
    """
    if repos is None:
        return Source(f"{repo}@{commit}", partial(_download, repo, commit))
    names = [name for name in dict.fromkeys((repo.rpartition("/")[2], repo.replace("/", "__"))) if _is_plain(name)]
    places = [repos / name for name in names]
    for place in (*places, repos) if _is_plain(task_id) else ():
        for path in (place / f"{task_id}{suffix}" for suffix in ("", *_ARCHIVES)):
            if path.exists():
                return at(path)
    clones = (path for place in places for path in (place, place.with_name(f"{place.name}.git")))
    if clone := next(filter(_git_folder, clones), None):
        return in_clone(clone, commit)
    raise BackendError(
        f"{repos} has no source for {task_id}. Put a git clone at {repos / repo.rpartition('/')[2]}, "
        f"or in that folder an archive or a folder named {task_id}."
    )


def in_clone(clone: Path, commit: str) -> Source:
    """Raises `BackendError` if the clone lacks the commit."""
    git = _git_folder(clone)
    assert git
    try:
        tree = _git(git, "rev-parse", "--verify", f"{_checked(commit)}^{{tree}}").decode().strip()
    except BackendError:
        raise BackendError(f"The clone {clone} has no commit {commit}. Run 'git fetch' in it.") from None
    return Source(tree, partial(_export, git, commit))


def at(path: Path) -> Source:
    """The files of an archive, or of a folder as it is now."""
    if not path.is_dir():
        return Source(file_fingerprint(path), lambda: archive(files_at(path)))
    packed = archive(files_at(path))
    return Source(fingerprint([packed]), lambda: packed)


def files_at(path: Path) -> list[Change]:
    """The files and links of a folder or an archive, by their paths under any one folder that wraps an archive's.

    Raises:
        DataError: It cannot be read, or is too large.
    """
    files = []
    size = 0
    with reading(str(path)):
        if not (path.is_dir() or tarfile.is_tarfile(path) or zipfile.is_zipfile(path)):
            raise DataError(f"{path} is neither a folder nor a whole tar or zip archive.")
        for file in (_in_folder if path.is_dir() else _in_tar if tarfile.is_tarfile(path) else _in_zip)(path):
            if (size := size + len(file.content)) > _MOST_BYTES:
                raise DataError(f"{path} holds over {_MOST_BYTES >> 30} GB, which is too much for a repository.")
            parts = [part for part in file.path.split("/") if part not in ("", ".")]
            if ".." not in parts and not any(map(_NOT_SOURCE.fullmatch, parts)):
                files.append(file._replace(path="/".join(parts), mode=0o755 if file.mode & 0o100 else 0o644))
    tops = {file.path.partition("/")[0] for file in files}
    if not path.is_dir() and len(tops) == 1 and all("/" in file.path for file in files):
        files = [file._replace(path=file.path.partition("/")[2]) for file in files]
    return sorted(files)


def _in_folder(top: Path) -> Iterator[Change]:
    """Links are not followed. What git ignores, or without git a top `.env`, may be secrets and is left out."""
    if (top / ".git").exists():
        listed = _git(top / ".git", f"--work-tree={top}", "-C", str(top), "ls-files", "-zco", "--exclude-standard")
        paths = [top / os.fsdecode(name) for name in set(listed.split(b"\0")) if name]
    else:
        paths = []
        for parent, folders, files in os.walk(top):
            is_venv = "pyvenv.cfg" in files
            folders[:] = [name for name in folders if not (is_venv or _NOT_SOURCE.fullmatch(name))]
            paths += [Path(parent, name) for name in folders + files if not is_venv]
        paths = [path for path in paths if path != top / ".env"]
    for path in paths:
        name = path.relative_to(top).as_posix()
        if path.is_symlink():
            yield Change(name, "link", content=os.fsencode(path.readlink()))
        elif path.is_file():
            with path.open("rb") as file:
                yield Change(name, "file", path.stat().st_mode, file.read(_MOST_BYTES + 1))


def _in_tar(path: Path) -> Iterator[Change]:
    with tarfile.open(path) as tar:
        for member in tar:
            if member.issym():
                yield Change(member.name, "link", content=os.fsencode(member.linkname))
            elif file := tar.extractfile(member):
                yield Change(member.name, "file", member.mode, file.read(_MOST_BYTES + 1))


def _in_zip(path: Path) -> Iterator[Change]:
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as packed:
        for member in packed.infolist():
            mode = member.external_attr >> 16
            if not member.is_dir():
                with packed.open(member) as file:
                    content = file.read(_MOST_BYTES + 1)
                yield Change(member.filename, "link" if stat.S_ISLNK(mode) else "file", mode, content)


def _is_plain(name: str) -> bool:
    """A row must not name a place outside `repos`."""
    return bool(re.fullmatch(r"[^/\\\0.][^/\\\0]{0,200}", name))


def _git_folder(clone: Path) -> Path | None:
    if (clone / ".git").exists():
        return clone / ".git"
    return clone if (clone / "HEAD").is_file() and (clone / "objects").is_dir() else None


def _checked(commit: str) -> str:
    if not _COMMIT.fullmatch(commit):
        raise BackendError(f"{commit!r:.80} is not the name of a commit.")
    return commit


def _download(repo: str, commit: str) -> bytes:
    """Only the one commit. The layer that is built from it is what the cache keeps."""
    if not _GITHUB_NAME.fullmatch(repo):
        raise BackendError(f"{repo!r:.80} is not the name of a repository on GitHub. Give its files in repos=.")
    with tempfile.TemporaryDirectory(prefix="arlenvs-clone-") as folder:
        git = Path(folder)
        _git(git, "init", "--quiet", "--bare")
        try:
            _git(git, "fetch", "--quiet", "--depth=1", f"https://github.com/{repo}", _checked(commit))
        except BackendError as error:
            raise BackendError(f"Cannot clone {repo}. {error} To use a clone of your own, set repos.") from None
        return _export(git, "FETCH_HEAD")


def _export(git: Path, commit: str) -> bytes:
    """With the attributes of an empty folder, since a project's own may keep its tests out of an archive."""
    with tempfile.TemporaryDirectory(prefix="arlenvs-clone-") as empty:
        flags = ("-C", empty, f"--work-tree={empty}", "-c", "core.autocrlf=false", "-c", "tar.umask=022")
        return _git(git, *flags, "archive", "--worktree-attributes", commit, index=f"{empty}/index")


def _git(folder: Path, *arguments: str, index: str | None = None) -> bytes:
    variables = os.environ | {"GIT_TERMINAL_PROMPT": "0"} | ({"GIT_INDEX_FILE": index} if index else {})
    command = ["git", f"--git-dir={folder.absolute()}", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, env=variables, timeout=_GIT_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackendError(f"Cannot run git: {error}. To install it: apt-get install git") from None
    if done.returncode:
        raise BackendError(f"git said: {without_secrets(done.stderr.decode(errors='replace').strip()[-500:])}")
    return done.stdout
