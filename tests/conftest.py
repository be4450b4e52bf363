import gc
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import pytest

from support import ROOT, Server, unavailable

# These begin first, so that no core is left idle at the end while another finishes one of them.
LONGEST_FILES = [
    "test_vllm.py",
    "test_training.py",
    "test_peers.py",
    "test_code_swebench.py",
    "test_code_programs.py",
    "test_code_repair.py",
    "test_methods.py",
    "test_conformance.py",
    "test_alfworld.py",
    "test_real_model.py",
    "test_install.py",
    "test_index.py",
    "test_workers.py",
    "test_real_models.py",
    "test_cluster.py",
    "test_agents.py",
    "test_mcp.py",
    "test_manual.py",
]

with suppress(ImportError):  # the reference vectors are checked with pytest alone
    from hypothesis import settings

    settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
    settings.load_profile("seeded")


def pytest_configure():
    gc.set_threshold(20_000)  # with torch and its peers loaded, the collector has a million objects to go through
    # A shell's background job ignores Ctrl-C, and so would the commands that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests that build or start heavy things")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=[item for item in items if "slow" in item.keywords])
        items[:] = [item for item in items if "slow" not in item.keywords]
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ARLENVS_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("RAY_worker_niceness", "0")  # or the tests that run beside Ray's would starve its workers
        # vLLM's CPU build then runs the model in its core, which spares each start a process and its imports.
        patch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
        for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL", "ALFWORLD_DATA"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(autouse=True)
def _own_hub_client():
    """Hugging Face's client reads the proxy variables once, so one that outlived its test would pass `offline` by."""

    def close():
        if hub := sys.modules.get("huggingface_hub"):
            hub.close_session()

    close()
    yield
    close()


@pytest.fixture(scope="session")
def reference():
    """The folder of real benchmark files and recordings of the original programs."""
    folder = os.environ.get("ARLENVS_REFERENCE_DATA")
    if not folder or not Path(folder).is_dir():
        unavailable("ARLENVS_REFERENCE_DATA does not name the reference data")
    return Path(folder).resolve()


@pytest.fixture
def server():
    with Server() as running:
        yield running


@pytest.fixture
def dead_url():
    """A loopback port that this test holds and nothing listens on."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def offline(monkeypatch, tmp_path, server):
    """An empty cache, with every download sent to a local proxy that refuses it."""
    monkeypatch.setenv("ARLENVS_HOME", str(tmp_path / "home"))
    for name in ("https_proxy", "HTTPS_PROXY"):
        monkeypatch.setenv(name, server.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def only_ours(monkeypatch):
    """Hides what other tests have registered in this process, which `all` would take in."""
    for env_id in [env_id for env_id in gym.registry if not env_id.startswith("arlenvs/")]:
        monkeypatch.delitem(gym.registry, env_id)


@pytest.fixture
def guess(monkeypatch):
    """The name of the manual's own environment, which is registered for this test alone."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    yield "guess:Guess"
    sys.modules.pop("guess", None)
    gym.registry.pop("me/Guess-v0", None)
