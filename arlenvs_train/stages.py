"""Running a recipe: its stages in order, each from the model of the one before."""

import gc
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from arlenvs import OptionError
from arlenvs_train import cloning, preflight
from arlenvs_train.engine import Engine, OneProcess
from arlenvs_train.folder import StageFolder, appearing, check_same, locked, read_json, write_json
from arlenvs_train.learner import Learner, TorchLearner
from arlenvs_train.loop import reinforce
from arlenvs_train.models import load_tokenizer, save_fresh_model
from arlenvs_train.recipe import Cloning, Recipe
from arlenvs_train.recipe_file import Plan, Source, cloning_from, load_plan
from arlenvs_train.rollouts import Environments
from arlenvs_train.scoring import mean_of, score

_LENGTH = "length.json"


def train(recipe: Source, out: str | Path, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Run or resume a recipe, given by name, path or content. Returns what `result.json` holds."""
    plan, folder = load_plan(recipe, overrides or {}), Path(out).expanduser().absolute()
    preflight.check(plan.stages)
    with locked(folder):
        return run_rl(earlier_stages(plan, folder / "stages"), folder)


def clone(data: str | Path | Sequence[str | Path], out: str | Path, settings: Mapping[str, Any]) -> Path:
    """Clone the replies in exports. Returns the folder of the model."""
    stage = cloning_from({"data": data, **settings})
    if stage.expert_tasks:
        raise OptionError("expert_tasks needs a recipe's environments. Use 'arlenvs collect' and 'arlenvs export'.")
    preflight.check([stage])
    with locked(folder := Path(out).expanduser().absolute()):
        _clone(stage, None, folder)
        write_json(folder / _LENGTH, {"length": _length(stage)})
    return folder / "model"


def earlier_stages(plan: Plan, folder: Path, wait: bool = False) -> Recipe:
    """Run all stages but the last, and give that one with the model that it starts from."""
    model = plan.stages[0].model
    for number, listed in enumerate(plan.stages[:-1], 1):
        stage = listed.model_copy(update={"model": model})
        path = folder / f"{number}-{'sft' if isinstance(stage, Cloning) else 'rl'}"
        with locked(path, wait):
            if (path / _LENGTH).exists():  # it is finished, and the next stage rests on it
                check_same(path, read_json(path / _LENGTH)["length"], _length(stage))
            if isinstance(stage, Cloning):
                _clone(stage, next(later for later in plan.stages[number:] if isinstance(later, Recipe)), path)
            else:
                run_rl(stage, path)
            write_json(path / _LENGTH, {"length": _length(stage)})
        model = str(path / "model")
    return plan.recipe.model_copy(update={"model": model})


def _length(stage: Cloning | Recipe) -> dict[str, Any]:
    return stage.model_dump(include={"steps", "epochs", "expert_tasks"})


def _clone(stage: Cloning, played_in: Recipe | None, path: Path) -> None:
    folder, files = StageFolder(path, stage.keep_checkpoints), list[str | Path](stage.data)
    if stage.expert_tasks and played_in:
        files += cloning.expert_files(played_in, stage.expert_tasks, path)
    examples = cloning.read_examples(files)
    folder.claim(preflight.identity(stage, None, examples))
    if folder.model.exists() and (path / _LENGTH).exists() and read_json(path / _LENGTH)["length"] == _length(stage):
        return
    if not isinstance(stage.model, str):
        texts = (str(message["content"]) for example in examples for message in example.messages)
        save_fresh_model(stage.model, texts, stage.seed, path / "start")
        stage = stage.model_copy(update={"model": str(path / "start")})
    rows = cloning.encode(examples, load_tokenizer(stage), preflight.context_length(stage))
    folder.reopen(cloning.steps_of(stage, len(rows)))
    with _naming_memory(), _open_learner(stage, path) as learner:
        cloning.imitate(stage, rows, learner, folder)
        with appearing(folder.model) as draft:
            learner.export(draft, _notes(played_in))


def run_rl(recipe: Recipe, path: Path, before: Mapping[str, float] | None = None) -> dict[str, Any]:
    """In a folder that the caller has locked. `before` is the test of the start, if it is known."""
    folder, environments = StageFolder(path, recipe.keep_checkpoints), Environments(recipe)
    folder.claim(preflight.identity(recipe, environments), recipe.model_dump(mode="json")["test"])
    if not (folder.model.exists() and is_finished(recipe, path)):
        folder.reopen(recipe.steps)
        with _naming_memory(), open_engine(recipe, environments, path) as engine, _frozen_heap():
            scores = dict(before or test(recipe, engine, path, "before"))
            reinforce(recipe, engine, folder)
            scores |= test(recipe, engine, path, "after")
            with appearing(folder.model) as draft:
                engine.learner.export(draft, _notes(recipe))
        used = {"method": recipe.method, "steps": recipe.steps, "episodes": folder.latest().episodes}
        write_json(path / "result.json", scores | used)
    return read_json(path / "result.json") | {"model": str(folder.model)}


def is_finished(recipe: Recipe, path: Path) -> bool:
    return (path / "result.json").exists() and read_json(path / "result.json")["steps"] == recipe.steps


def test(recipe: Recipe, engine: Engine, path: Path, when: str) -> dict[str, float]:
    """Held-out success, sampled and greedy: a gain in the first alone may be only a sharper distribution."""
    if recipe.test is None:
        return {}
    sampled = score(recipe, engine, "test", path / "test" / when / "sampled", when)
    greedy = score(recipe, engine, "test", path / "test" / when / "greedy", when, temperature=0)
    return {when: mean_of(sampled, "success"), f"{when}_greedy": mean_of(greedy, "success")}


@contextmanager
def open_engine(recipe: Recipe, environments: Environments, folder: Path) -> Iterator[Engine]:
    if not recipe.ray:
        yield OneProcess(recipe, load_tokenizer(recipe), environments)
        return
    from arlenvs_train.cluster.engine import OnRay

    with ExitStack() as opened:
        yield OnRay(recipe, load_tokenizer(recipe), environments, folder, opened)


@contextmanager
def _open_learner(stage: Cloning, folder: Path) -> Iterator[Learner]:
    if not stage.ray:
        yield TorchLearner(stage, load_tokenizer(stage))
        return
    from arlenvs_train.cluster.engine import ranks_on_ray

    with ranks_on_ray(stage, folder) as (learner, *_):
        yield learner


def _notes(recipe: Recipe | None) -> dict[str, Any]:
    """Lets `arlenvs eval --policy hf` use the prompt that the model learnt."""
    return {"arlenvs_protocol": Path(recipe.protocol or "default").name} if recipe else {}


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """Otherwise each step's episodes set off collections that walk all of torch and transformers."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _naming_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not (isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)):
            raise
        functions = {frame.name for frame in traceback.extract_tb(error.__traceback__)}
        if "sample_batch" in functions:
            remedy = "while sampling. Lower sample_batch_tokens"
        elif functions & {"update", "score"}:
            remedy = "while learning. Lower micro_batch_tokens, or set gradient_checkpointing=true"
        else:
            remedy = "while loading the model. Set lora=true, or choose a smaller model"
        raise OptionError(f"Out of memory {remedy}. The same command then resumes from the last checkpoint.") from None
