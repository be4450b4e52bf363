"""The download cache. An entry never changes once it is there, so many machines can share one."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from importlib.util import find_spec
from pathlib import Path

import platformdirs

from arlenvs._support.files import atomic_write, locked
from arlenvs._support.hashing import fingerprint
from arlenvs._support.privacy import without_secrets
from arlenvs._support.progress import logged_if_slow
from arlenvs.errors import DataError

_HUB = "https://huggingface.co/"
_PIP = "pip:"
_PIP_SECONDS = 600
_WRONG_CHECKSUM = "a file with the wrong checksum"
# How those things begin that a proxy or a mirror sends in place of data, with the status 200.
_NOT_DATA = {
    "a web page": rb"(\xef\xbb\xbf)?\s*<",
    "a Git LFS pointer": rb"version https://git-lfs\.",
    "an empty file": rb"\Z",
}


@dataclass(frozen=True, slots=True)
class Download:
    url: str
    name: str  # its path inside the entry's folder
    sha256: str | None = None

    @property
    def origin(self) -> str:
        """Where a user gets it by hand."""
        if not self.url.startswith(_PIP):
            return self.url
        return f"the file from: pip download --no-deps {_requirement(self)}"


@dataclass(frozen=True, slots=True)
class Entry:
    """Files that are published together, in a folder that is named after their checksums or addresses.

    An entry that was first released with other pins keeps its `first_folder`. What lies there may differ from
    today's checksums, and still opens, since runs depend on it.
    """

    name: str
    downloads: tuple[Download, ...]
    first_folder: str | None = None

    @property
    def folder(self) -> Path:
        identity = fingerprint((file.name, file.sha256 or file.url) for file in self.downloads)
        return home() / "downloads" / (self.first_folder or f"{self.name}-{identity}")

    @property
    def is_cached(self) -> bool:
        return all((self.folder / file.name).is_file() for file in self.downloads)

    def fetch(self) -> Path:
        """The folder of the entry's files, which are downloaded if they are missing.

        Raises:
            DataError: A file cannot be downloaded, or what lies in its place is not that file.
        """
        for file in self.downloads:
            target = self.folder / file.name
            if not target.is_file():
                try:
                    _download(file, target)
                except Exception as error:  # the Hub's client has other errors in each release, and for each proxy
                    raise DataError(self._explain(error)) from error
            self._verify(file, target)
        return self.folder

    def _explain(self, error: Exception) -> str:
        reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        missing = [file for file in self.downloads if not (self.folder / file.name).is_file()]
        mirror = " HF_ENDPOINT can name a mirror." if self.downloads[0].url.startswith(_HUB) else ""
        steps = "".join(f"\n  {file.origin}\n    as {self.folder / file.name}" for file in missing)
        return f"Cannot download {self.name}: {reason}.{mirror}\nTo supply it yourself, save{steps}"

    def _verify(self, file: Download, target: Path) -> None:
        """Check a file that was put there by hand, or has changed since it was checked."""
        with suppress(OSError):
            # Earlier releases stamped whatever a server sent, so the first bytes are always looked at.
            if _stamp_file(target).read_text() == _stamp(target) and not _not_data(target):
                return
        flaw = _flaw(file, target)
        message = f"{target} is {flaw}. Delete it, or replace it with {file.origin}."
        if flaw is None:
            _mark_verified(target)
        elif flaw == _WRONG_CHECKSUM and self.first_folder:
            warnings.warn(f"{message} Until then it is used, and scores may not compare with others.", stacklevel=1)
        else:
            raise DataError(message)


def home() -> Path:
    """The folder of the cache."""
    return Path(os.environ.get("ARLENVS_HOME") or platformdirs.user_cache_dir("arlenvs")).expanduser()


def _download(file: Download, target: Path) -> None:
    import tenacity  # on demand, like the Hub's client: a start from the cache needs neither

    # The Hub's client waits out rate limits and broken connections, but gives up at a server's first fault.
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_is_server_fault),
        stop=tenacity.stop_after_attempt(4),
        wait=tenacity.wait_exponential(0.5),
        reraise=True,
    )
    with locked(target.parent, name=f".{target.name}.lock", wait=True):
        if target.is_file():  # another process got it while this one waited
            return
        with atomic_write(target, resumes=True) as draft, logged_if_slow(f"Downloading {file.url}"):
            retrying(_pip_download if file.url.startswith(_PIP) else _complete, file, draft)
            if flaw := _flaw(file, draft):
                draft.unlink()
                raise DataError(f"the server sent {flaw}")
        _mark_verified(target)


def _complete(file: Download, draft: Path) -> None:
    """Add what `draft` lacks. Unlike `hf_hub_download`, `http_get` resumes after a kill, and takes any address."""
    from huggingface_hub import constants, errors, file_download, get_token

    url = file.url
    headers = {"accept-encoding": "identity"}  # offsets count the bytes as stored
    if url.startswith(_HUB):
        url = f"{constants.ENDPOINT}/{url.removeprefix(_HUB)}"
        # Not `build_hf_headers`, which makes a request of its own, for telemetry.
        if not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN and (token := get_token()):
            headers["authorization"] = f"Bearer {token}"
    try:
        with draft.open("ab") as stream:
            file_download.http_get(url, stream, resume_size=stream.tell(), headers=headers)
    except errors.HfHubHTTPError as error:
        held = draft.stat().st_size
        if not held or error.response.status_code != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            raise
        if error.response.headers.get("content-range") != f"bytes */{held}":  # else the draft is whole already
            draft.unlink()
            _complete(file, draft)


def _requirement(file: Download) -> str:
    return file.url.removeprefix(_PIP).partition("/")[0]


def _pip_download(file: Download, draft: Path) -> None:
    """Through pip, so that the user's own index, proxy and certificates apply. Only a wheel, so nothing is built."""
    pip = [sys.executable, "-m", "pip"] if find_spec("pip") else [shutil.which("pip3") or "pip"]
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--quiet", "--no-input", "--no-deps", "--only-binary=:all:", "--ignore-requires-python"]
        command = [*pip, "download", *flags, "--dest", folder, _requirement(file)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_PIP_SECONDS)
        if done.returncode:
            last_line = done.stderr.strip().rpartition("\n")[2]
            raise DataError(f"pip said: {without_secrets(last_line)}")
        shutil.copyfile(Path(folder, file.name), draft)


def _is_server_fault(error: BaseException) -> bool:
    return getattr(getattr(error, "response", None), "status_code", 0) >= HTTPStatus.INTERNAL_SERVER_ERROR


def _flaw(file: Download, path: Path) -> str | None:
    """What lies at `path`, if that is not `file`."""
    if file.sha256 is None:
        return _not_data(path)
    with path.open("rb") as stream:
        matches = hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256
    return None if matches else _not_data(path) or _WRONG_CHECKSUM


def _not_data(path: Path) -> str | None:
    with path.open("rb") as stream:
        head = stream.read(1024)
    return next((kind for kind, start in _NOT_DATA.items() if re.match(start, head)), None)


def _mark_verified(target: Path) -> None:
    with suppress(OSError):  # a read-only cache is checked at each start instead
        _stamp_file(target).write_text(_stamp(target))


def _stamp(path: Path) -> str:
    stat = path.stat()
    return f"{stat.st_size} {stat.st_mtime_ns}"


def _stamp_file(target: Path) -> Path:
    return target.with_name(f".{target.name}.ok")
