import pytest

from docker_daemon import docker_client  # noqa: F401
from support import serving


@pytest.fixture(scope="session")
def sandbox_url():
    with serving("sandbox") as url:
        yield url
