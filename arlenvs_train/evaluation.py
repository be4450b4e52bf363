"""Validation and tests, as ordinary run folders that the engine's workers play."""

import warnings
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

from arlenvs import BackendError, Run
from arlenvs._support.threads import run_to_end
from arlenvs.rollout.spec import EnvSpec
from arlenvs.rollout.tokens import TokenPolicy
from arlenvs.runs.evaluate import play_run
from arlenvs.runs.plan import plan_run
from arlenvs_train.config.recipe import EnvEntry, Evaluation, Recipe
from arlenvs_train.engine import Engine
from arlenvs_train.tasks import spec_of

Split = Literal["validation", "test"]


def validate(engine: Engine, folder: Path, step: int) -> dict[str, float]:
    """The validation metrics after `step`, or none if no validation is due then."""
    recipe = engine.recipe
    if recipe.validation is None or (step % recipe.validation.every and step != recipe.steps):
        return {}
    runs = _evaluate(engine, "validation", folder / f"validation/step-{step:06}", name=f"step {step}")
    if errors := sum(run.summary()["errors"] for run in runs):  # the rest would flatter it: faults meet long losses
        warnings.warn(f"Step {step} has no validation score: {errors} episodes ended in errors.", stacklevel=2)
        return {"validation/errors": errors}
    values = {f"validation/{outcome}": _mean(runs, outcome) for outcome in ("success", "score")}
    if len(runs) > 1:
        values |= {f"validation/success/{run.path.name}": _mean([run], "success") for run in runs}
    return values


def test(engine: Engine, folder: Path, when: str) -> dict[str, float]:
    """Held-out success, sampled and greedy: a gain in the first alone may be only a sharper distribution."""
    if engine.recipe.test is None:
        return {}
    sampled = _evaluate(engine, "test", folder / "test" / when / "sampled", name=when)
    greedy = _evaluate(engine, "test", folder / "test" / when / "greedy", name=when, temperature=0)
    return {when: _mean(sampled, "success"), f"{when}_greedy": _mean(greedy, "success")}


def held_out_spec(recipe: Recipe, entry: EnvEntry, split: Split) -> EnvSpec:
    """What one environment is evaluated on. A server has one split, so the name may be another's address."""
    own = dict(getattr(entry, split))
    name = own.pop("name", entry.name)
    return spec_of(recipe, entry, name, options=entry.all_options | {"split": split} | own, purpose="test")


def run_paths(recipe: Recipe, folder: Path) -> list[Path]:
    """A run folder for each of the recipe's environments."""
    return [folder] if len(recipe.env) == 1 else [folder / label for label in labels(recipe)]


def labels(recipe: Recipe) -> list[str]:
    """A short name for each of the recipe's environments, for metrics and folders."""
    given = ("served" if "://" in entry.name else entry.name for entry in recipe.env)  # an address may hold a token
    names = ["".join(filter(str.isalnum, name.rpartition("/")[2])).lower() for name in given]
    return [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names)]


def _evaluate(engine: Engine, split: Split, folder: Path, *, name: str, **sampling: Any) -> list[Run]:
    recipe = engine.recipe
    size: Evaluation = getattr(recipe, split)
    sampling = {"max_tokens": recipe.shared_max_tokens} | size.sampling.model_dump(exclude_none=True) | sampling
    policy = recipe.player_of(TokenPolicy(engine.sampler, engine.tokenizer, name=name, **sampling))
    samples = 1 if sampling.get("temperature") == 0 else size.samples
    paths = run_paths(recipe, folder)
    for entry, path in zip(recipe.env, paths, strict=True):
        spec = held_out_spec(recipe, entry, split)
        with spec.env:
            plan = plan_run([spec], policy, tasks=size.tasks, samples=samples)
            run_to_end(play_run(plan, engine.executor([spec], policy), path, progress=False))
        if split == "test" and Run(path).summary()["errors"]:
            raise BackendError(f"Episodes of {path} ended in errors, so it gives no fair score.")
    return list(map(Run, paths))


def _mean(runs: list[Run], outcome: str) -> float:
    """Environments weigh the same."""
    return fmean(env[outcome]["mean"] for run in runs for env in run.summary()["environments"].values())
