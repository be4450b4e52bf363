import pytest

from support import pytest_in, python_of


@pytest.mark.slow
def test_agent_frameworks_play_unchanged():
    pytest_in(python_of("ARLENVS_PEER_VENVS", "agents"), "tests/agents/with_frameworks.py")


@pytest.mark.slow
def test_mini_swe_agent_repairs_an_instance():
    pytest_in(python_of("ARLENVS_PEER_VENVS", "mini"), "tests/agents/with_mini_swe_agent.py")
