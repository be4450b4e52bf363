"""A Docker daemon of our own, which has no network, and an image made from this machine's programs."""

import os
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from unittest import mock

import docker

_DAEMON = (
    "mount -t tmpfs none /run; exec dockerd --config-file $0/config.json -H unix://$0/sock --data-root $0/data "
    "--exec-root $0/x --pidfile $0/pid --bridge=none --iptables=false --ip6tables=false --ip-forward=false "
    "--ip-masq=false --cgroup-parent=arlenvs-test"
)
_PROGRAMS = (
    *("bash", "sh", "git", "tar", "gzip", "find", "xargs", "grep", "sed", "cat", "cp", "mv", "rm", "ln", "ls", "mkdir"),
    *("chmod", "touch", "mktemp", "head", "wc", "sleep", "truncate", "base64", "sort", "python3"),
)
_PYTEST = ("pytest", "_pytest", "pluggy", "iniconfig", "packaging", "pygments", "py")


def can_start() -> bool:
    return bool(shutil.which("dockerd")) and os.geteuid() == 0 and Path("/usr/lib/python3.11").is_dir()


@contextmanager
def own_daemon() -> Iterator[Any]:
    """Gives its client. Meanwhile DOCKER_HOST names it."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, DOCKER_HOST=f"unix://{folder}/sock"):
        Path(folder, "config.json").write_text(f'{{"deprecated-key-path": "{folder}/key"}}')
        with subprocess.Popen(
            ["unshare", "-n", "-m", "sh", "-c", _DAEMON, folder], stderr=subprocess.DEVNULL
        ) as daemon:
            try:
                while not Path(folder, "sock").exists() and daemon.poll() is None:
                    time.sleep(0.05)
                yield docker.from_env(timeout=300)
            finally:
                daemon.terminate()
        for group in Path("/sys/fs/cgroup").glob("*/arlenvs-test"):
            with suppress(OSError):
                group.rmdir()


def libraries_of(binaries: list[Path]) -> set[str]:
    """The system's shared libraries that they need."""
    listed = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    return set(re.findall(r"\s(/(?:usr/)?lib\S+) \(", listed))


def add_shell_image(client: Any, name: str) -> None:
    """It has bash, git, the usual small programs, and Python with pytest."""
    programs = [Path("/usr/bin", program) for program in _PROGRAMS]
    libraries = libraries_of([*programs, *Path("/usr/lib/python3.11/lib-dynload").glob("*.so")])
    with tempfile.TemporaryDirectory() as folder:
        with tarfile.open(f"{folder}/root.tar", "w", dereference=True) as root:
            for name_here in (*map(str, programs), *libraries, "/usr/lib/python3.11"):
                root.add(name_here, filter=lambda file: None if "/config-3" in file.name else file)
            for program, place in (("python3", "usr/bin/python"), ("bash", "bin/bash"), ("sh", "bin/sh")):
                root.add(f"/usr/bin/{program}", place)
            for empty in ("tmp", "root"):
                root.add(folder, empty, recursive=False)
            for spec in filter(None, map(find_spec, _PYTEST)):
                source = Path(str(spec.origin))
                source = source.parent if spec.submodule_search_locations else source
                for path in (source, *source.parent.glob(f"{source.name}-*.dist-info")):
                    root.add(path, f"usr/lib/python3.11/{path.name}")
        client.api.import_image_from_file(f"{folder}/root.tar", repository=name)
