"""The training loop. Every method runs through it, and differs only in its switches."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from arlenvs import BackendError, OptionError
from arlenvs_train import diagnostics
from arlenvs_train.algorithms import Group, Objective, Tokens, advantages, select_groups
from arlenvs_train.algorithms.filters import Draw
from arlenvs_train.batch import Batch, batch_of
from arlenvs_train.engine import Engine
from arlenvs_train.folder import Progress, StageFolder
from arlenvs_train.learner import Learner, Scores, Update
from arlenvs_train.metrics import Metrics
from arlenvs_train.recipe import Recipe
from arlenvs_train.rollouts import Played
from arlenvs_train.scorer import sampled_mask
from arlenvs_train.scoring import validate


def reinforce(recipe: Recipe, engine: Engine, folder: StageFolder) -> None:
    progress = folder.resume(engine.learner, Progress(drawn=(0,) * len(recipe.env)))
    engine.publish(progress.step)
    with Metrics(folder.path, recipe, recipe.steps, progress.step) as metrics:
        if progress.step == 0:
            metrics.log(progress, validate(recipe, engine, folder.path, 0))
        for step in range(progress.step + 1, recipe.steps + 1):
            rng, drawn = np.random.default_rng([recipe.seed, step]), list(progress.drawn)
            played: list[Played] = []
            values: dict[str, float] = {}

            # 1. Play groups of episodes, and filter them.
            with _timed(values, "rollout"), folder.saving_on_faults(engine.learner, progress):
                groups = select_groups(_drawing(recipe, engine, drawn, step, played), recipe.groups, step, recipe, rng)
            values |= diagnostics.of_play(played, groups, recipe)  # of all that was played: a filter biases success

            # 2. Learn from them, and hand the new weights to the sampler.
            with _timed(values, "learn"):
                engine.rest()
                if batch := batch_of(groups, recipe):
                    values |= learn(batch, engine.learner, recipe, step, engine.max_tokens, rng)
                engine.publish(step)

            # 3. Validate, log and save.
            progress = Progress(step, progress.episodes + len(played) * recipe.group_size, tuple(drawn))
            with folder.saving_on_faults(engine.learner, progress):
                try:
                    values |= validate(recipe, engine, folder.path, step)
                finally:
                    metrics.log(progress, values)
            if step % recipe.save_every == 0:
                folder.save(engine.learner, progress)
    folder.save(engine.learner, progress)


def learn(
    batch: Batch, learner: Learner, recipe: Recipe, step: int, max_tokens: int, rng: np.random.Generator
) -> dict[str, float]:
    """One pass over the batch, with an optimiser step for each mini-batch."""
    mask, order = torch.from_numpy(batch.rows.mask), rng.permutation(len(batch.tokens)).tolist()
    size = recipe.mini_batch_rows or len(order)
    mini_batches = [order[start : start + size] for start in range(0, len(order), size)]

    # The old policy and the start are scored once, before any update.
    old = _scored(learner, batch, mini_batches, at_start=False)
    start = _scored(learner, batch, mini_batches, at_start=True)
    entropy = old.entropy.sum(1) / sampled_mask(batch.tokens).sum(1)
    advantage = torch.from_numpy(advantages(batch.rows._replace(entropy=entropy.double().numpy()), recipe, rng))

    updates: list[tuple[Objective, Update]] = []
    for numbers in mini_batches:
        rows = [batch.tokens[number] for number in numbers]
        part = numbers, slice(max(sum(row.mask) for row in rows))
        tokens = Tokens(mask[part], advantage[part], old.log_prob[part], old.log_prob[part])
        if not tokens.mask.any():
            continue
        if recipe.seq_mask_delta is not None and updates:
            tokens = tokens._replace(log_prob=learner.score(rows).log_prob)
        objective = Objective.of(tokens, start.log_prob[part], recipe, max_tokens, batch.sampled_log_prob[part])
        updates.append((objective, learner.update(rows, objective, recipe.lr_at(step))))
    return diagnostics.of_batch(batch, old, step) | diagnostics.of_updates(updates)


def _scored(learner: Learner, batch: Batch, mini_batches: Sequence[list[int]], at_start: bool) -> Scores:
    """In the batches of the update itself. Another shape rounds otherwise, and the first ratios would not be 1."""
    scores = Scores(torch.zeros(batch.rows.mask.shape), torch.zeros(batch.rows.mask.shape))
    for numbers in mini_batches:
        part = learner.score([batch.tokens[number] for number in numbers], at_start=at_start)
        for whole, values in zip(scores, part, strict=True):
            whole[numbers, : values.shape[1]] = values
    return scores


def _drawing(recipe: Recipe, engine: Engine, drawn: list[int], step: int, played: list[Played]) -> Draw:
    """Gives a filter its `draw`, which also adds to `played` and stops a run whose backend is broken."""

    def draw(count: int) -> list[Group]:
        played.extend(fresh := engine.play(count, drawn, step))
        errors = [error for result in played for error in result.errors]
        dropped = sum(not result.group for result in played)
        if dropped > recipe.max_error_share * len(played):
            raise BackendError(
                f"{dropped} of {len(played)} groups were lost to errors, which is over max_error_share. "
                f"The last: {errors[-1]}"
            )
        groups = [result.group for result in fresh if result.group and not result.is_stale]
        if groups and not any(episode.turns for group in groups for episode in group):
            raise OptionError(f"No episode could play a turn. {groups[0][0].error} Raise context_length.")
        return groups

    return draw


@contextmanager
def _timed(values: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    values[f"seconds/{phase}"] = time.perf_counter() - started
