import tarfile
import tempfile
from pathlib import Path

import numpy
import pytest
from benchmarks.daemon import can_start, libraries_of, own_daemon

from support import unavailable


@pytest.fixture(scope="module")
def docker_client():
    """A real daemon of the tests' own, with no network and an image made from this machine's Python."""
    if not can_start():
        unavailable("the Docker tests need dockerd, root and the system's Python 3.11")
    with own_daemon() as client, tempfile.TemporaryDirectory() as folder:
        client.api.import_image_from_file(root_file_system(folder), repository="arlenvs-python")
        yield client


def root_file_system(folder):
    binaries = ["/usr/bin/python3", *Path("/usr/lib/python3.11/lib-dynload").glob("*.so")]
    packages = Path(numpy.__file__).parents[1]
    binaries += packages.glob("numpy/_core/*.so")
    with tarfile.open(f"{folder}/root.tar", "w", dereference=True) as archive:
        for path in {"/usr/bin/python3", "/usr/lib/python3.11", *libraries_of(binaries)}:
            archive.add(path)
        for name in ("numpy", "numpy.libs", "sympy", "mpmath"):
            archive.add(
                packages / name,
                f"usr/lib/python3.11/{name}",
                filter=lambda file: None if "/tests" in file.name else file,
            )
    return f"{folder}/root.tar"
