"""mini-swe-agent repairs a repository through the gateway and our workspace. The model is a script."""

import json

import arlenvs
from arlenvs import Reply, ToolCall

from code_support import MEND, make_clone, stats_row
from support import ROOT, write_jsonl

COMMANDS = ["python -c 'import stats; assert stats.mean([2]) == 2'", MEND, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"]


def model(messages):
    turn = sum(message["role"] == "tool" for message in messages)
    return Reply("Next.", tool_calls=(ToolCall(f"c{turn}", "bash", json.dumps({"command": COMMANDS[turn]})),))


def test_it_repairs_an_instance(tmp_path, monkeypatch):
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path))
    monkeypatch.syspath_prepend(ROOT / "examples")
    data = write_jsonl(tmp_path / "rows.jsonl", [stats_row(make_clone(tmp_path / "stats"))])
    policy = arlenvs.Agent("mini_swe:agent", model)
    (episode,) = arlenvs.evaluate("code", policy, data=data, options={"repos": tmp_path}).episodes()
    assert (episode.success, len(episode.model_calls)) == (True, 3)
    assert "AssertionError" in episode.model_calls[1].messages[-1]["content"]
    assert "+    return sum(values) / len(values)" in episode.info["submitted"]
