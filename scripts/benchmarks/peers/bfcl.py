"""BFCL's own loop and checkers, out of its wheel, on replies that are given. The tests use this too.

It reads `{"wheel", "episodes"}` or `{"wheel", "timed"}`. An episode has `id`, `native` and `replies`, which are the
messages that a server would give.
"""

import copy
import json
import os
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from functools import cache
from importlib import import_module
from itertools import count
from types import SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

# Providers' SDKs, and the parsers of Java and JavaScript.
_NOT_NEEDED = ("openai", "dotenv", "tree_sitter", "tree_sitter_java", "tree_sitter_javascript")
_MODELS: dict[str, Any] = defaultdict(lambda: SimpleNamespace(underscore_to_dot=False))
# It keeps an episode's state for ever, under the model's name.
_new_names = (f"model{number}" for number in count())


def original(module: str) -> Any:
    return import_module(f"bfcl_eval.{module}")


@cache
def tasks_of(category: str) -> dict[str, tuple[Any, Any]]:
    utils = original("utils")
    golds = [] if "relevance" in category else utils.load_ground_truth_entry(category)
    gold_of = {row["id"]: row["ground_truth"] for row in golds}
    return {row["id"]: (row, gold_of.get(row["id"])) for row in utils.load_dataset_entry(category)}


def play(episode: dict[str, Any]) -> dict[str, Any]:
    """The verdict, and each request that the original would have sent."""
    task_id = episode["id"]
    category = task_id.rpartition("_")[0]
    task, gold = copy.deepcopy(tasks_of(category)[task_id])
    model = next(_new_names)
    _MODELS[model].underscore_to_dot = episode["native"]
    kind = original("model_handler.api_inference.openai_completion").OpenAICompletionsHandler
    handler = kind(model, 0.001, model, episode["native"])
    replies = iter(episode["replies"])
    requests = []

    def answer(**request: Any) -> tuple[Any, float]:
        requests.append(json.loads(json.dumps(request, default=vars)))
        message = json.loads(json.dumps(next(replies)), object_hook=lambda fields: SimpleNamespace(**fields))
        usage = SimpleNamespace(prompt_tokens=0, completion_tokens=0)
        return SimpleNamespace(choices=[SimpleNamespace(message=message)], usage=usage), 0.0

    handler.generate_with_backoff = answer
    result, _ = handler.inference(copy.deepcopy(task), include_input_log=False, exclude_state_log=True)
    runner = original("eval_checker.eval_runner")
    if "multi_turn" in category:
        verdict = runner._evaluate_single_multi_turn_entry(handler, task_id, result, gold, task, model, category)
    elif "relevance" in category:
        verdict = runner._evaluate_single_relevance_entry(handler, task_id, result, task, model, category)
    else:
        python = (runner.Language.PYTHON, runner.ReturnFormat.PYTHON)
        verdict = runner._evaluate_single_ast_entry(handler, task_id, result, gold, task, model, category, *python)
    return {"valid": verdict["valid"], "requests": requests}


def seconds_for(task_ids: list[str]) -> float:
    """To run the gold calls of these multi-turn tasks and check them, without the loop that talks to a model."""
    execute = original("eval_checker.multi_turn_eval.multi_turn_utils").execute_multi_turn_func_call
    check = original("eval_checker.multi_turn_eval.multi_turn_checker").multi_turn_checker
    tasks = [tasks_of(task_id.rpartition("_")[0])[task_id] for task_id in task_ids]
    started = time.process_time()
    for task, gold in tasks:
        model = next(_new_names)
        category = task["id"].rpartition("_")[0]
        for calls in gold:
            execute(calls, task["initial_config"], task["involved_classes"], model, task["id"], "long" in category)
        assert check([[calls] if calls else [] for calls in gold], gold, task, category, model)["valid"]
    return time.process_time() - started


def main(request: dict[str, Any], folder: str) -> Any:
    with zipfile.ZipFile(request["wheel"]) as wheel:
        wheel.extractall(folder)
    sys.path.insert(0, folder)
    os.environ["BFCL_PROJECT_ROOT"] = folder
    sys.modules |= {name: MagicMock() for name in _NOT_NEEDED}
    sys.modules["overrides"] = MagicMock(final=lambda method: method)
    sys.modules["bfcl_eval.constants.model_config"] = MagicMock(MODEL_CONFIG_MAPPING=_MODELS)
    if "timed" in request:
        return [seconds_for(request["timed"]) for _ in range(request["repeats"])]
    return list(map(play, request["episodes"]))


with tempfile.TemporaryDirectory() as scratch:
    print(json.dumps(main(json.load(sys.stdin), scratch)))
