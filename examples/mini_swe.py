"""mini-swe-agent with its own loop, prompts and client, whose commands run in the task's workspace.

arlenvs eval code --agent mini_swe:agent --model NAME --base-url URL
"""

import re
from typing import Any

from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.local import LocalEnvironment
from minisweagent.exceptions import Submitted
from minisweagent.models.litellm_model import LitellmModel

import arlenvs


class TaskShell(LocalEnvironment):
    def __init__(self, task: arlenvs.AgentTask) -> None:
        super().__init__()
        self._task = task
        self._bash, _, self._submit = task.tools

    def execute(self, action: dict[str, str], **more: Any) -> dict[str, Any]:
        text = self._bash(action["command"])
        failure = re.search(r"\[exit code (\d+)\]\Z|\[The command was stopped.*\Z", text)
        if not self._task.done and not failure and text.lstrip().startswith("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"):
            self._submit()
        if self._task.done:
            raise Submitted({"role": "exit", "content": ""})
        return {"output": text, "returncode": int(failure[1] or -1) if failure else 0, "exception_info": ""}


def agent(task: arlenvs.AgentTask) -> None:
    config = get_config_from_spec("mini.yaml")
    gateway = {"model_kwargs": {"api_base": task.base_url, "api_key": task.api_key}, "cost_tracking": "ignore_errors"}
    model = LitellmModel(model_name=f"openai/{task.model}", **config["model"] | gateway)
    DefaultAgent(model, TaskShell(task), **config["agent"]).run(task.instruction)
