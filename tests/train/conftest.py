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


def shrunk(name, folder):
    """A published model's tokenizer, processor and architecture, with one narrow layer of random weights."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(name)
    narrow = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 1}
    config.get_text_config().update(narrow | {"num_key_value_heads": 1, "head_dim": 64})
    if sees := hasattr(config, "vision_config"):
        config.vision_config.update(narrow)
    kind = transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
    torch.manual_seed(0)
    kind.from_config(config, dtype=torch.float32).save_pretrained(folder)
    transformers.AutoProcessor.from_pretrained(name).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def narrow_smollm2(tmp_path_factory):
    return shrunk("HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path_factory.mktemp("smollm2"))


@pytest.fixture(scope="session")
def narrow_smolvlm(tmp_path_factory):
    return shrunk("HuggingFaceTB/SmolVLM-256M-Instruct", tmp_path_factory.mktemp("smolvlm"))
