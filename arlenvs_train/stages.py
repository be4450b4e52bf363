"""Running a recipe: its stages in order, each from the model of the one before."""

import gc
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch

from arlenvs import OptionError
from arlenvs._support.files import atomic_write
from arlenvs.rollout.spec import EnvSpec
from arlenvs_train import preflight, sft
from arlenvs_train.config.files import Plan, RecipeSource, load_plan, sft_from
from arlenvs_train.config.recipe import Recipe, Sft
from arlenvs_train.engine import Engine, OneProcess
from arlenvs_train.evaluation import test
from arlenvs_train.folder import StageFolder, check_same, in_use, read_json, write_json
from arlenvs_train.learner.local import Learner, TorchLearner
from arlenvs_train.learner.models import context_length, load_tokenizer, save_fresh_model
from arlenvs_train.loop import train_rl
from arlenvs_train.tasks import training_specs

_LENGTH = "length.json"


def train(recipe: RecipeSource, out: str | Path, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Run a recipe, as `arlenvs-train run` does. The same call resumes.

    Args:
        recipe: A shipped recipe's name, a file, or a mapping with a file's content.
        out: The training folder.
        overrides: Settings by their dotted keys, as in `{"lora.rank": 8}`.

    Returns:
        What `result.json` holds: the folder of the `model` and, with a `test`, the success `before` and `after`.

    Raises:
        OptionError: A setting is wrong.
        DataError: A file cannot be read, or `out` was trained with other settings.
        BackendError: A service or a worker failed. What was learnt is saved.
    """
    plan = load_plan(recipe, overrides or {})
    folder = Path(out).expanduser().absolute()
    preflight.check_stages(plan.stages)
    preflight.warn_of_idle_switches(plan.recipe, overrides or {})
    with in_use(folder):
        return run_rl(earlier_stages(plan, folder / "stages"), folder)


def clone(data: str | Path | Sequence[str | Path], out: str | Path, settings: Mapping[str, Any]) -> Path:
    """Train a model to repeat the replies in some data, as `arlenvs-train sft` does. The same call resumes.

    Args:
        data: Exports, or tables of conversations.
        out: The training folder.
        settings: `model`, and any other keys of a recipe's `sft` stage.

    Returns:
        The folder of the trained model.

    Raises:
        OptionError: A setting is wrong.
        DataError: A file cannot be read, or `out` was trained with other settings.
    """
    stage = sft_from({"data": data, **settings})
    if stage.expert_tasks:
        raise OptionError("expert_tasks needs a recipe's environments. Use 'arlenvs collect' and 'arlenvs export'.")
    preflight.check_stages([stage])
    with in_use(folder := Path(out).expanduser().absolute()):
        _run_sft(stage, None, folder)
        write_json(folder / _LENGTH, {"length": _length(stage)})
    return folder / "model"


def earlier_stages(plan: Plan, folder: Path, wait: bool = False) -> Recipe:
    """Run all stages but the last, and give that one with the model that it starts from."""
    model = plan.stages[0].model
    for number, listed in enumerate(plan.stages[:-1], 1):
        stage = listed.model_copy(update={"model": model})
        path = folder / f"{number}-{'sft' if isinstance(stage, Sft) else 'rl'}"
        with in_use(path, wait):
            if (path / _LENGTH).exists():  # it is finished, and the next stage rests on it
                check_same(path, read_json(path / _LENGTH)["length"], _length(stage))
            if isinstance(stage, Sft):
                _run_sft(stage, next(later for later in plan.stages[number:] if isinstance(later, Recipe)), path)
            else:
                run_rl(stage, path)
            write_json(path / _LENGTH, {"length": _length(stage)})
        model = str(path / "model")
    return plan.recipe.model_copy(update={"model": model})


def _length(stage: Sft | Recipe) -> dict[str, Any]:
    return stage.model_dump(include={"steps", "epochs", "expert_tasks"})


def _run_sft(stage: Sft, played_in: Recipe | None, path: Path) -> None:
    folder = StageFolder(path, stage.keep_checkpoints)
    files: list[str | Path] = list(stage.data)
    if stage.expert_tasks and played_in:
        files += sft.expert_files(played_in, stage.expert_tasks, path)
    examples = sft.read_examples(files)
    folder.claim(preflight.identity(stage, examples=examples))
    if folder.model.exists() and (path / _LENGTH).exists() and read_json(path / _LENGTH)["length"] == _length(stage):
        return
    if not isinstance(stage.model, str):
        texts = (str(message["content"]) for example in examples for message in example.messages)
        save_fresh_model(stage.model, texts, stage.seed, path / "start")
        stage = stage.model_copy(update={"model": str(path / "start")})
    rows = sft.encode(examples, load_tokenizer(stage), context_length(stage))
    folder.reopen(sft.steps_of(stage, len(rows)))
    with _explaining_memory_errors(), _open_learner(stage, path) as learner:
        sft.train_sft(stage, rows, learner, folder)
        with atomic_write(folder.model) as draft:
            learner.export(draft, _notes(played_in))


def run_rl(recipe: Recipe, path: Path, before: Mapping[str, float] | None = None) -> dict[str, Any]:
    """In a folder that the caller has locked. `before` is the test of the start, if it is known."""
    folder = StageFolder(path, recipe.keep_checkpoints)
    recipe = _continuing(recipe, folder.trained_with())
    specs = training_specs(recipe)
    folder.claim(preflight.identity(recipe, specs), recipe.model_dump(mode="json")["test"])
    if not (folder.model.exists() and is_finished(recipe, path)):
        folder.reopen(recipe.steps)
        with _explaining_memory_errors(), open_engine(recipe, specs, path) as engine, _frozen_heap():
            scores = dict(before or test(engine, path, "before"))
            train_rl(engine, folder)
            scores |= test(engine, path, "after")
            if engine.learners.judge:
                with atomic_write(folder.judge) as draft:
                    engine.learners.judge.export(draft, {})
            with atomic_write(folder.model) as draft:
                engine.learners.policy.export(draft, _notes(recipe))
        used = {"method": recipe.method, "steps": recipe.steps, "episodes": folder.latest().episodes}
        write_json(path / "result.json", scores | used)
    return read_json(path / "result.json") | {"model": str(folder.model)}


def _continuing(recipe: Recipe, settings: Mapping[str, Any]) -> Recipe:
    """A folder that began with the classic wording or reading goes on with it, in validation too."""
    if len(settings.get("env", ())) != len(recipe.env):
        return recipe
    entries = [
        entry.model_copy(update={"chat": dict(spec.continuing(was["chat"]).chat_options)})
        for entry, spec, was in zip(recipe.env, training_specs(recipe), settings["env"], strict=True)
    ]
    return recipe.model_copy(update={"env": type(recipe.env)(entries)})


def is_finished(recipe: Recipe, path: Path) -> bool:
    return (path / "result.json").exists() and read_json(path / "result.json")["steps"] == recipe.steps


@contextmanager
def open_engine(recipe: Recipe, specs: Sequence[EnvSpec], folder: Path) -> Iterator[Engine]:
    if not recipe.ray:
        yield OneProcess(recipe, load_tokenizer(recipe), specs)
        return
    from arlenvs_train.cluster.engine import OnRay

    with ExitStack() as opened:
        yield OnRay(recipe, load_tokenizer(recipe), specs, folder=folder, opened=opened)


@contextmanager
def _open_learner(stage: Sft, folder: Path) -> Iterator[Learner]:
    if not stage.ray:
        yield TorchLearner(stage, load_tokenizer(stage))
        return
    from arlenvs_train.cluster.engine import ranks_on_ray

    with ranks_on_ray(stage, folder) as (ranks, *_):
        yield ranks.add(stage)


def _notes(recipe: Recipe | None) -> dict[str, Any]:
    """Lets `arlenvs eval --policy hf` use the prompt that the model learnt, if it learnt one protocol's."""
    protocols = {recipe.protocol_of(entry) for entry in recipe.env} if recipe else set()
    return {"arlenvs_protocol": Path(protocols.pop() or "default").name} if len(protocols) == 1 else {}


@contextmanager
def _frozen_heap() -> Iterator[None]:
    """Otherwise each step's episodes set off collections that walk all of torch and transformers."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


@contextmanager
def _explaining_memory_errors() -> Iterator[None]:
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
