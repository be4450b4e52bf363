"""The training loop. Every method runs through it, and differs only in its switches and sections."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch

from arlenvs import BackendError, Env, OptionError
from arlenvs_train import diagnostics
from arlenvs_train.algorithms import Group, Objective, Tokens, advantages, select_groups, weights
from arlenvs_train.algorithms.advantages import value_targets
from arlenvs_train.algorithms.filters import success_of
from arlenvs_train.algorithms.values import Array, ValueLoss
from arlenvs_train.batch import Batch, Layout, batch_of
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.engine import Engine
from arlenvs_train.evaluation import validate
from arlenvs_train.folder import Counters, StageFolder
from arlenvs_train.groups import PlayedGroup
from arlenvs_train.judge import Judge
from arlenvs_train.learner.local import Learner, Scores, Update
from arlenvs_train.metrics import Metrics
from arlenvs_train.tasks import TaskSource


def train_rl(engine: Engine, folder: StageFolder) -> None:
    """Take the steps of the engine's recipe that `folder` does not have yet."""
    recipe = engine.recipe
    learners = engine.learners
    counters = folder.resume(learners)
    tasks = TaskSource(recipe, engine.specs, counters.drawn, counters.curriculum)
    judge = Judge(recipe, engine.judge_sampler) if recipe.judge else None
    engine.publish(counters.step)
    with Metrics("RL", folder.path, recipe, steps=recipe.steps, done=counters.step) as metrics:
        if counters.step == 0:
            metrics.log(counters, validate(engine, folder.path, 0))
        for step in range(counters.step + 1, recipe.steps + 1):
            rng = np.random.default_rng([recipe.seed, step])
            values: dict[str, float] = {}

            # 1. Play groups of episodes, filter them, and have a judge vote on their steps.
            draws = _Draws(engine, tasks, step)
            with _timed(values, "rollout"), folder.saving_on_faults(learners, counters):
                groups = select_groups(draws.draw, size=recipe.groups, step=step, switches=recipe, rng=rng)
                lessons: list[Group] = []
                if judge:
                    groups, lessons, of_judge = engine.wait(judge.judge(draws.with_envs(groups), step))
                    values |= of_judge
            values |= diagnostics.of_play(draws.played, groups, recipe)  # of all of them: a filter biases success

            # 2. Learn from them, and hand the new weights to the samplers.
            with _timed(values, "learn"):
                engine.sleep()
                learn_now = partial(learn, step=step, max_tokens=engine.max_tokens, rng=rng)
                if batch := batch_of(groups, recipe):
                    values |= learn_now(batch, learners.policy, recipe, critic=learners.critic)
                if learners.judge and (batch := batch_of(lessons, recipe.of_judge())):
                    values |= diagnostics.of_judge(learn_now(batch, learners.judge, recipe.of_judge()))
                engine.publish(step)

            # 3. Validate, log and save.
            counters = _after(counters, draws.played, recipe)._replace(curriculum=tasks.state())
            with folder.saving_on_faults(learners, counters):
                try:
                    values |= validate(engine, folder.path, step)
                finally:
                    metrics.log(counters, values)
            if step % recipe.save_every == 0:
                folder.save(learners, counters)
    folder.save(learners, counters)


def learn(
    batch: Batch,
    learner: Learner,
    recipe: Recipe,
    *,
    step: int,
    max_tokens: int,
    rng: np.random.Generator,
    critic: Learner | None = None,
) -> dict[str, float]:
    """One pass over the batch, with an optimiser step for each mini-batch. A critic goes first."""
    order = rng.permutation(len(batch.tokens)).tolist()
    size = recipe.mini_batch_rows or len(order)
    mini_batches = [order[first : first + size] for first in range(0, len(order), size)]
    critic_values, of_critic = _teach_critic(batch, critic, recipe, mini_batches) if critic else (None, {})
    if not recipe.trains_policy_at(step):
        return of_critic

    # The old policy and the reference model are scored once, before any update.
    old = _scored(learner, batch, mini_batches, by_reference=False)
    sample = None if recipe.kl_coef or recipe.kl_sample_rows is None else mini_batches[0][: recipe.kl_sample_rows]
    reference = _scored(learner, batch, mini_batches if sample is None else [sample], by_reference=True)
    sampled = Layout.of(batch.tokens).in_rows
    rows = batch.rows._replace(entropy=(old.entropy.sum(1) / sampled.sum(1)).double().numpy())
    advantage = torch.from_numpy(advantages(rows, recipe, rng, critic_values=critic_values))

    mask = torch.from_numpy(batch.rows.mask)
    updates: list[tuple[Objective, Update]] = []
    for numbers in mini_batches:
        layout = Layout.of([batch.tokens[number] for number in numbers])
        part = numbers, slice(layout.in_rows.shape[1])
        if not mask[part].any():
            continue
        now = Scores(old.log_prob[part], old.entropy[part])
        if updates and (recipe.seq_mask_delta is not None or recipe.aepo):  # these look at the present policy
            now = Scores(*map(layout.by_row, learner.score(layout.sequences)))
        tokens = Tokens(mask[part], advantage[part], old.log_prob[part], now.log_prob)
        by_sampler = batch.sampled_log_prob[part]
        objective = Objective.of(tokens, reference.log_prob[part], recipe, max_tokens, by_sampler, now.entropy)
        update = learner.update(layout.sequences, objective._rearranged(layout.by_sequence), recipe.lr_at(step))
        updates.append((objective, update._replace(scores=Scores(*map(layout.by_row, update.scores)))))
    of_updates = diagnostics.of_updates(updates, with_kl=sample is None)
    if sample:
        seen = Tokens(mask[sample], advantage[sample], old.log_prob[sample], old.log_prob[sample])
        of_updates |= diagnostics.of_kl_sample(seen, reference.log_prob[sample], old.entropy[sample])
    return diagnostics.of_batch(batch, sampled, old, step) | of_updates | of_critic


def _teach_critic(
    batch: Batch, critic: Learner, recipe: Recipe, mini_batches: Sequence[list[int]]
) -> tuple[Array, dict[str, float]]:
    """Returns its values from before the updates, and the step's metrics."""
    assert recipe.critic
    mask = torch.from_numpy(batch.rows.mask)
    old = _scored(critic, batch, mini_batches, by_reference=False)[0].double()
    targets = torch.from_numpy(value_targets(batch.rows, old.numpy(), recipe))
    updates: list[tuple[ValueLoss, Update]] = []
    for numbers in mini_batches:
        layout = Layout.of([batch.tokens[number] for number in numbers])
        part = numbers, slice(layout.in_rows.shape[1])
        if mask[part].any():
            token_weights = weights(mask[part], recipe.aggregation)
            before, wanted, token_weights = map(layout.by_sequence, (old[part], targets[part], token_weights))
            loss = ValueLoss(before, wanted, token_weights, recipe.critic.value_clip)
            updates.append((loss, critic.update(layout.sequences, loss, recipe.critic.lr)))
    return old.numpy(), diagnostics.of_critic(old[mask], targets[mask], updates)


def _scored(learner: Learner, batch: Batch, mini_batches: Sequence[list[int]], *, by_reference: bool) -> Scores:
    """In the batches of the update itself. Another shape rounds otherwise, and the first ratios would not be 1."""
    scores = Scores(torch.zeros(batch.rows.mask.shape), torch.zeros(batch.rows.mask.shape))
    for numbers in filter(None, mini_batches):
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
        fresh = list(map(self._observed, self._engine.play(self._tasks, count, self._step)))
        self.played += fresh
        dropped = [played for played in self.played if not played.episodes]
        if len(dropped) > self._engine.recipe.max_error_share * len(self.played):
            raise BackendError(
                f"{len(dropped)} of {len(self.played)} groups were lost to errors, which is over max_error_share. "
                f"The last: {dropped[-1].errors[-1]}"
            )
        groups = [
            played.episodes for played in fresh if played.episodes and not (played.is_stale or played.is_rejected)
        ]
        if groups and not any(episode.turns or episode.model_calls for group in groups for episode in group):
            raise OptionError(f"No episode could play a turn. {groups[0][0].error} Raise context_length.")
        return groups

    def with_envs(self, groups: Sequence[Group]) -> list[tuple[Group, Env[Any]]]:
        """Each of the groups that a filter has kept, with its environment."""
        entries = {episode.sample: played.task.entry for played in self.played for episode in played.episodes}
        return [(group, self._engine.specs[entries[group[0].sample]].env) for group in groups]

    def _observed(self, played: PlayedGroup) -> PlayedGroup:
        is_kept = not played.episodes or self._tasks.observe(played.task, success_of(played.episodes))
        return played._replace(is_rejected=not is_kept)


def _after(counters: Counters, played: Sequence[PlayedGroup], recipe: Recipe) -> Counters:
    """Groups that are being played ahead do not count yet, so a resumed run draws their tasks again."""
    drawn = np.bincount([group.task.entry for group in played], minlength=len(recipe.env)) + (counters.drawn or 0)
    return Counters(counters.step + 1, counters.episodes + len(played) * recipe.group_size, tuple(drawn.tolist()))


@contextmanager
def _timed(values: dict[str, float], phase: str) -> Iterator[None]:
    started = time.perf_counter()
    yield
    values[f"seconds/{phase}"] = time.perf_counter() - started
