import os
import re
import shutil
import subprocess
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import docker
import numpy
import pytest

from support import unavailable, wait_until

DAEMON = (
    "mount -t tmpfs none /run; exec dockerd --config-file $0/config.json -H unix://$0/sock --data-root $0/data "
    "--exec-root $0/x --pidfile $0/pid --bridge=none --iptables=false --ip6tables=false --ip-forward=false "
    "--ip-masq=false --cgroup-parent=arlenvs-test"
)


@pytest.fixture(scope="module")
def docker_client():
    """A real daemon of the tests' own, with no network and an image made from this machine's Python."""
    if not (shutil.which("dockerd") and os.geteuid() == 0 and Path("/usr/lib/python3.11").is_dir()):
        unavailable("the Docker tests need dockerd, root and the system's Python 3.11")
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        Path(folder, "config.json").write_text(f'{{"deprecated-key-path": "{folder}/key"}}')
        patch.setenv("DOCKER_HOST", f"unix://{folder}/sock")
        with subprocess.Popen(["unshare", "-n", "-m", "sh", "-c", DAEMON, folder], stderr=subprocess.DEVNULL) as daemon:
            try:
                wait_until(lambda: Path(folder, "sock").exists())
                client = docker.from_env(timeout=300)
                client.api.import_image_from_file(root_file_system(folder), repository="arlenvs-python")
                yield client
            finally:
                daemon.terminate()
        for group in Path("/sys/fs/cgroup").glob("*/arlenvs-test"):
            with suppress(OSError):
                group.rmdir()


def root_file_system(folder):
    binaries = ["/usr/bin/python3", *Path("/usr/lib/python3.11/lib-dynload").glob("*.so")]
    packages = Path(numpy.__file__).parents[1]
    binaries += packages.glob("numpy/_core/*.so")
    linked = re.findall(
        r"\s(/(?:usr/)?lib\S+) \(", subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    )
    with tarfile.open(f"{folder}/root.tar", "w", dereference=True) as archive:
        for path in {"/usr/bin/python3", "/usr/lib/python3.11", *linked}:
            archive.add(path)
        for name in ("numpy", "numpy.libs", "sympy", "mpmath"):
            archive.add(
                packages / name,
                f"usr/lib/python3.11/{name}",
                filter=lambda file: None if "/tests" in file.name else file,
            )
    return f"{folder}/root.tar"
