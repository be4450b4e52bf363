import pytest

from support import pytest_in, python_of


@pytest.mark.slow
def test_agent_frameworks_play_unchanged():
    pytest_in(python_of("ARLENVS_PEER_VENVS", "agents"), "tests/agents/with_frameworks.py")
