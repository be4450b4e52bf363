"""The peers that need venvs of their own. `scripts/install-peers` builds them."""

import pkgutil
import subprocess
import sys

import pytest

import arlenvs.adapters

from support import pytest_in, python_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("venv", "peer"), [("openenv", "openenv"), ("openenv", "skyrl"), ("verifiers", "verifiers"), ("verl", "verl")]
)
def test_with_the_real_peer(venv, peer):
    pytest_in(python_of("ARLENVS_PEER_VENVS", venv), f"tests/adapters/with_{peer}.py")


def test_no_adapter_imports_its_peer_until_it_is_used():
    modules = ", ".join(module.name for module in pkgutil.iter_modules(arlenvs.adapters.__path__, "arlenvs.adapters."))
    heavy = {"datasets", "fastapi", "openenv", "skyrl_gym", "torch", "transformers", "trl", "verifiers", "verl"}
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert not sys.modules.keys() & {heavy}"], check=True
    )
