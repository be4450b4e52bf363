"""A grid of methods and seeds, from one shared start."""

import re
import sys
from collections.abc import Mapping, Sequence
from itertools import product
from pathlib import Path
from typing import Any

from arlenvs import OptionError
from arlenvs.errors import unknown
from arlenvs_train import preflight
from arlenvs_train.config.files import RecipeSource, load_plan, method_name
from arlenvs_train.config.recipe import Evaluation, Recipe
from arlenvs_train.evaluation import test
from arlenvs_train.folder import check_same, in_use, read_json, write_json
from arlenvs_train.stages import earlier_stages, is_finished, open_engine, run_rl
from arlenvs_train.study.report import cell_path, write_study
from arlenvs_train.tasks import training_specs

# The start is made and scored once, so these must be the same in every cell.
_SHARED = (
    "model",
    "processor",
    "template_options",
    "env",
    "protocol",
    "max_tokens",
    "context_length",
    "test",
    "seed",
    "stages",
)


def compare(
    recipe: RecipeSource,
    out: str | Path,
    methods: Sequence[str] = (),
    seeds: int = 3,
    *,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    only: str | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any] | None:
    """Train one recipe with several methods and seeds, as `arlenvs-train compare` does. The same call resumes.

    Args:
        recipe: A shipped recipe's name, a file, or a mapping with a file's content.
        out: The study's folder.
        methods: The default is the recipe's own.
        seeds: How many to run for each.
        sweep: Maps a setting to the values that each method is run with.
        only: One cell to run, as in `sampo:2`.
        overrides: Settings by their dotted keys, as in `{"lora.rank": 8}`.

    Returns:
        What `study.json` holds, or None while some cell is not done. Its errors are those of `train`.
    """
    folder = Path(out).expanduser().absolute()
    given = dict(overrides or {})
    plan = load_plan(recipe, given)
    arms = _arms(recipe, given, methods or [plan.recipe.method], sweep or {})
    cells = _cells(arms, seeds, only)
    preflight.check_stages([*plan.stages[:-1], *arms.values()])
    model = earlier_stages(plan, folder / "stages", wait=True).model
    arms = {label: arm.model_copy(update={"model": model}) for label, arm in arms.items()}
    before = _test_start(next(iter(arms.values())), folder / "start")
    for label, seed in cells:
        with in_use(path := cell_path(folder, label, seed)):
            print(f"{label}, seed {seed}", file=sys.stderr)
            run_rl(arms[label].model_copy(update={"seed": seed}), path, before)
    if not all(is_finished(arms[label], cell_path(folder, label, seed)) for label, seed in _cells(arms, seeds, None)):
        return None
    for label, arm in arms.items():  # other jobs may have been given other settings
        identity = preflight.identity(arm, training_specs(arm))
        for seed in range(seeds):
            path = cell_path(folder, label, seed)
            check_same(path, read_json(path / "settings.json")["settings"], identity | {"seed": seed})
    with in_use(folder, wait=True):
        return write_study(folder, arms, seeds, before)


def _arms(
    source: RecipeSource, given: Mapping[str, Any], methods: Sequence[str], sweep: Mapping[str, Sequence[Any]]
) -> dict[str, Recipe]:
    for key in sweep:
        if key.partition(".")[0] in (*_SHARED, "method"):
            raise OptionError(
                f"{key} cannot be swept: the cells share their start and its test. Use a study for each value."
            )
    arms = {}
    for method, *values in product(map(method_name, methods), *sweep.values()):
        swept = dict(zip(sweep, values, strict=True))
        label = re.sub(r"[^\w=,.+-]", "_", ",".join([method, *(f"{key}={value}" for key, value in swept.items())]))
        arm = load_plan(source, {**given, **swept, "method": method}).recipe
        arms[label] = arm.model_copy(update={"test": arm.test or Evaluation()})
    for key in set(_SHARED) & Recipe.model_fields.keys():
        if len({repr(getattr(arm, key)) for arm in arms.values()}) > 1:
            raise OptionError(f"The methods differ in {key}, but they share their start and its test.")
    if not arms:
        raise OptionError("A sweep needs at least one value.")
    return arms


def _cells(arms: Mapping[str, Recipe], seeds: int, only: str | None) -> list[tuple[str, int]]:
    """Seed by seed, so that a study that is cut short has some of every method."""
    if seeds < 1:
        raise OptionError(f"seeds must be at least 1, not {seeds}.")
    cells = [(label, seed) for seed in range(seeds) for label in arms]
    if only is None:
        return cells
    name, _, number = only.rpartition(":")
    name = name if name in arms or not name else method_name(name)
    chosen = [(label, seed) for label, seed in cells if name in (label, arms[label].method) and str(seed) == number]
    if not chosen:
        raise OptionError(unknown("cell", only, (f"{label}:{seed}" for label, seed in cells)))
    return chosen


def _test_start(recipe: Recipe, path: Path) -> dict[str, float]:
    with in_use(path, wait=True):
        specs = training_specs(recipe)
        shared = {key: value for key, value in preflight.identity(recipe, specs).items() if key in _SHARED}
        shared |= recipe.model_dump(include={"test"})
        if not (path / "result.json").exists():
            with open_engine(recipe, specs, path) as engine:
                scores = test(engine, path, "before")
            write_json(path / "result.json", {"scores": scores, "settings": shared})
        stored = read_json(path / "result.json")
        check_same(path, stored["settings"], shared)
        return dict(stored["scores"])
