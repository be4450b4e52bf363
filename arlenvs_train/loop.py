"""The training loop. Every method runs through it, and differs only in its switches."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from arlenvs import BackendError, OptionError
from arlenvs_train import diagnostics
from arlenvs_train.algorithms import Group, Objective, Tokens, advantages, select_groups
from arlenvs_train.batch import Batch, Layout, batch_of
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.engine import Engine
from arlenvs_train.evaluation import validate
from arlenvs_train.folder import Counters, StageFolder
from arlenvs_train.groups import PlayedGroup
from arlenvs_train.learner.local import Learner, Scores, Update
from arlenvs_train.metrics import Metrics
from arlenvs_train.tasks import TaskSource


def train_rl(engine: Engine, folder: StageFolder) -> None:
    """Take the steps of the engine's recipe that `folder` does not have yet."""
    recipe = engine.recipe
    counters = folder.resume(engine.learner)
    tasks = TaskSource(recipe, engine.specs, counters.drawn)
    engine.publish(counters.step)
    with Metrics(folder.path, recipe, recipe.steps, counters.step) as metrics:
        if counters.step == 0:
            metrics.log(counters, validate(engine, folder.path, 0))
        for step in range(counters.step + 1, recipe.steps + 1):
            rng = np.random.default_rng([recipe.seed, step])
            values: dict[str, float] = {}

            # 1. Play groups of episodes, and filter them.
            draws = _Draws(engine, tasks, step)
            with _timed(values, "rollout"), folder.saving_on_faults(engine.learner, counters):
                groups = select_groups(draws.draw, size=recipe.groups, step=step, switches=recipe, rng=rng)
            values |= diagnostics.of_play(draws.played, groups, recipe)  # of all of them: a filter biases success

            # 2. Learn from them, and hand the new weights to the sampler.
            with _timed(values, "learn"):
                engine.sleep()
                if batch := batch_of(groups, recipe):
                    values |= learn(batch, engine.learner, recipe, step=step, max_tokens=engine.max_tokens, rng=rng)
                engine.publish(step)

            # 3. Validate, log and save.
            counters = _after(counters, draws.played, recipe)
            with folder.saving_on_faults(engine.learner, counters):
                try:
                    values |= validate(engine, folder.path, step)
                finally:
                    metrics.log(counters, values)
            if step % recipe.save_every == 0:
                folder.save(engine.learner, counters)
    folder.save(engine.learner, counters)


def learn(
    batch: Batch, learner: Learner, recipe: Recipe, *, step: int, max_tokens: int, rng: np.random.Generator
) -> dict[str, float]:
    """One pass over the batch, with an optimiser step for each mini-batch."""
    mask = torch.from_numpy(batch.rows.mask)
    order = rng.permutation(len(batch.tokens)).tolist()
    size = recipe.mini_batch_rows or len(order)
    mini_batches = [order[first : first + size] for first in range(0, len(order), size)]

    # The old policy and the reference model are scored once, before any update.
    old = _scored(learner, batch, mini_batches, by_reference=False)
    reference = _scored(learner, batch, mini_batches, by_reference=True)
    sampled = Layout.of(batch.tokens).in_rows
    entropy = old.entropy.sum(1) / sampled.sum(1)
    advantage = torch.from_numpy(advantages(batch.rows._replace(entropy=entropy.double().numpy()), recipe, rng))

    updates: list[tuple[Objective, Update]] = []
    for numbers in mini_batches:
        layout = Layout.of([batch.tokens[number] for number in numbers])
        part = numbers, slice(layout.in_rows.shape[1])
        tokens = Tokens(mask[part], advantage[part], old.log_prob[part], old.log_prob[part])
        if not tokens.mask.any():
            continue
        if recipe.seq_mask_delta is not None and updates:
            tokens = tokens._replace(log_prob=layout.by_row(learner.score(layout.sequences).log_prob))
        objective = Objective.of(tokens, reference.log_prob[part], recipe, max_tokens, batch.sampled_log_prob[part])
        update = learner.update(layout.sequences, objective._rearranged(layout.by_sequence), recipe.lr_at(step))
        updates.append((objective, update._replace(scores=Scores(*map(layout.by_row, update.scores)))))
    return diagnostics.of_batch(batch, sampled, old, step) | diagnostics.of_updates(updates)


def _scored(learner: Learner, batch: Batch, mini_batches: Sequence[list[int]], *, by_reference: bool) -> Scores:
    """In the batches of the update itself. Another shape rounds otherwise, and the first ratios would not be 1."""
    scores = Scores(torch.zeros(batch.rows.mask.shape), torch.zeros(batch.rows.mask.shape))
    for numbers in mini_batches:
        layout = Layout.of([batch.tokens[number] for number in numbers])
        part = learner.score(layout.sequences, by_reference=by_reference)
        for whole, values in zip(scores, map(layout.by_row, part), strict=True):
            whole[numbers, : values.shape[1]] = values
    return scores


class _Draws:
    """The groups that one step's filter draws. It stops a run whose backend is broken."""

    def __init__(self, engine: Engine, tasks: TaskSource, step: int) -> None:
        self.played: list[PlayedGroup] = []
        self._engine = engine
        self._tasks = tasks
        self._step = step

    def draw(self, count: int) -> list[Group]:
        fresh = self._engine.play(self._tasks, count, self._step)
        self.played += fresh
        dropped = [played for played in self.played if not played.episodes]
        if len(dropped) > self._engine.recipe.max_error_share * len(self.played):
            raise BackendError(
                f"{len(dropped)} of {len(self.played)} groups were lost to errors, which is over max_error_share. "
                f"The last: {dropped[-1].errors[-1]}"
            )
        groups = [played.episodes for played in fresh if played.episodes and not played.is_stale]
        if groups and not any(episode.turns or episode.model_calls for group in groups for episode in group):
            raise OptionError(f"No episode could play a turn. {groups[0][0].error} Raise context_length.")
        return groups


def _after(counters: Counters, played: Sequence[PlayedGroup], recipe: Recipe) -> Counters:
    """Groups that are being played ahead do not count yet, so a resumed run draws their tasks again."""
    drawn = np.bincount([group.task.entry for group in played], minlength=len(recipe.env)) + (counters.drawn or 0)
    return Counters(counters.step + 1, counters.episodes + len(played) * recipe.group_size, tuple(drawn.tolist()))


@contextmanager
def _timed(values: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    values[f"seconds/{phase}"] = time.perf_counter() - started
