import pytest


@pytest.fixture(scope="session")
def start(tmp_path_factory):
    """The tiny recipe's model after a short cloning."""
    import arlenvs_train

    short = {"stages.0.sft.expert_tasks": 150, "stages.0.sft.steps": 40, "stages.0.sft.batch_rows": 32}
    quiet = {"steps": 0, "validation": None, "test": None, "trackers": None, "device": "cpu"}
    return arlenvs_train.train("tiny-sokoban", tmp_path_factory.mktemp("start"), short | quiet)["model"]


@pytest.fixture
def small(start):
    """A recipe whose steps take a tenth of a second."""
    sizes = {"steps": 2, "groups": 4, "group_size": 4, "mini_batch_rows": 48, "lr": 1e-3, "device": "cpu"}
    return {"model": start, "env": "sokoban", "protocol": "compact", "validation": None, "trackers": None, **sizes}
