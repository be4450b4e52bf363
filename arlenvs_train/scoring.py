"""Validation and tests, as ordinary run folders."""

import warnings
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import arlenvs
from arlenvs.rollout.tokens import TokenPolicy
from arlenvs_train.engine import Engine
from arlenvs_train.recipe import EnvEntry, Recipe, Scoring

Split = Literal["validation", "test"]


def validate(recipe: Recipe, engine: Engine, folder: Path, step: int) -> dict[str, float]:
    """Nothing, unless it is due."""
    if recipe.validation is None or (step % recipe.validation.every and step != recipe.steps):
        return {}
    runs = score(recipe, engine, "validation", folder / f"validation/step-{step:06}", f"step {step}")
    if errors := sum(run.summary()["errors"] for run in runs):  # the rest would flatter it: faults meet long losses
        warnings.warn(f"Step {step} has no validation score: {errors} episodes ended in errors.", stacklevel=2)
        return {"validation/errors": errors}
    values = {f"validation/{outcome}": mean_of(runs, outcome) for outcome in ("success", "score")}
    if len(runs) > 1:
        values |= {f"validation/success/{run.path.name}": mean_of([run], "success") for run in runs}
    return values


def score(recipe: Recipe, engine: Engine, split: Split, folder: Path, name: str, **sampling: Any) -> list[arlenvs.Run]:
    """A run for each of the recipe's environments."""
    how: Scoring = getattr(recipe, split)
    sampling = {"max_tokens": recipe.max_tokens} | how.sampling.model_dump(exclude_none=True) | sampling
    policy = TokenPolicy(engine.sampler, engine.tokenizer, name=name, **sampling)
    size = {"tasks": how.tasks, "samples": 1 if sampling.get("temperature") == 0 else how.samples}
    runs = []
    for entry, path in zip(recipe.env, run_paths(recipe, folder), strict=True):
        env, options = scored_on(entry, split)
        setting: dict[str, Any] = {"protocol": recipe.protocol, "options": options, "chat": entry.chat, **size}
        for _ in range(1 + recipe.retries):  # the same call plays the errors again
            run = arlenvs.evaluate(env, policy, out=path, concurrency=recipe.concurrency, progress=False, **setting)
            if not any(run.errors()) or run.summary()["complete"]:
                break
        else:
            if split == "test":
                raise arlenvs.BackendError(f"Episodes of {path} ended in errors, so it gives no fair score.")
        runs.append(run)
    return runs


def scored_on(entry: EnvEntry, split: Split) -> tuple[str, dict[str, Any]]:
    """The environment and its options. A server has one split, so the name may be another's address."""
    own = dict(getattr(entry, split))
    return own.pop("name", entry.name), entry.all_options | {"split": split} | own


def run_paths(recipe: Recipe, folder: Path) -> list[Path]:
    return [folder] if len(recipe.env) == 1 else [folder / label for label in labels(recipe)]


def labels(recipe: Recipe) -> list[str]:
    given = ("served" if "://" in entry.name else entry.name for entry in recipe.env)  # an address may hold a token
    names = ["".join(filter(str.isalnum, name.rpartition("/")[2])).lower() for name in given]
    return [name if names.count(name) == 1 else f"{name}-{at}" for at, name in enumerate(names)]


def mean_of(runs: list[arlenvs.Run], outcome: str) -> float:
    """Environments weigh the same."""
    estimates = [env[outcome] for run in runs for env in run.summary()["environments"].values()]
    return fmean(estimate["mean"] for estimate in estimates)
