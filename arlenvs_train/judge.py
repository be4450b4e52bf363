"""RLAnything's judge. It votes on each step, and learns from how its votes agree with the outcome and each other.

A vote is a one-turn episode of a small environment. So any policy can judge, and the loop trains a model on its votes
as it trains the policy on its episodes.
"""

import asyncio
import html
import re
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import fmean
from typing import Any, NamedTuple

import arlenvs
from arlenvs import Advice, Episode, Message, Reply, Start, Step, Task
from arlenvs._support.threads import in_thread
from arlenvs.policies.named import as_policy
from arlenvs.rewards.base import with_parts
from arlenvs.rewards.shaping import distances
from arlenvs.rollout.tokens import Sampler, TokenPolicy
from arlenvs_train.algorithms import Group
from arlenvs_train.algorithms.filters import success_of
from arlenvs_train.config.recipe import Recipe
from arlenvs_train.learner.models import load_tokenizer
from arlenvs_train.sections import JUDGE_FIELDS, StepJudge

REWARD = "step_judge"

_UNREADABLE_REWARD = -2.0
_FIELD = re.compile(rf"\{{({'|'.join(JUDGE_FIELDS)})\}}")


class _Case(NamedTuple):
    """One step, as a judge is asked about it."""

    question: str
    truth: int  # 1 if it brought a win nearer, -1 if not, and 0 if that is not known


class _Plain(arlenvs.Prompt):
    """The question is the whole prompt, and the answer after any reasoning is the command."""

    def render(self, view: arlenvs.View) -> str:
        return view.observation

    def read_command(self, answer: str) -> str:
        return answer.strip()

    def write(self, advice: Advice, turn: int) -> Reply:
        return Reply(advice.command, finish_reason="stop")


class _Review(arlenvs.Env[None]):
    """Its reward is the vote: 1, -1, or 0 for a reply with no verdict. Of several verdicts, the last counts."""

    prompt = _Plain
    blocks = False
    verdicts: tuple[str, str]
    case: Task  # set on each fork

    def load_tasks(self, split: str) -> Sequence[Task]:
        return [Task("step")]

    def choose_task(self, options: Mapping[str, Any]) -> Task:
        return self.case

    def start(self, task: Task) -> Start[None]:
        return Start(None, task.data.question, "", self.verdicts)

    def transition(self, state: None, command: str) -> Step[None]:
        good, bad = (command.lower().rfind(verdict.strip().lower()) for verdict in self.verdicts)
        return Step(None, "", (good > bad) - (good < bad), done=True, valid=good != bad)

    def expert(self) -> Advice | None:
        truth = self.case.data.truth
        return Advice(self.verdicts[truth < 0], "") if truth else None


class Judged(NamedTuple):
    """What a judge made of a step's groups."""

    groups: list[Group]  # with its reward on each turn
    lessons: list[Group]  # the votes on each step that it is to be trained on, with their consistency as reward
    metrics: dict[str, float]


class Judge:
    """The recipe's judge. `sampler` runs its model, if the trainer has loaded one."""

    def __init__(self, recipe: Recipe, sampler: Sampler | None) -> None:
        assert recipe.judge
        self._recipe = recipe
        self._settings = recipe.judge
        if sampler:
            sampling = {"temperature": recipe.judge.temperature, "max_tokens": recipe.judge.max_tokens}
            self._policy: arlenvs.Policy = TokenPolicy(sampler, load_tokenizer(recipe.of_judge()), **sampling)  # type: ignore[arg-type]
        else:
            self._policy = foreign_policy(recipe.judge)
        review = _Review()
        review.verdicts = recipe.judge.verdicts
        self._chat = arlenvs.Chat(review, history=0)

    async def judge(self, groups: Sequence[tuple[Group, arlenvs.Env[Any]]], step: int) -> Judged:
        """Have it vote on every turn of these groups, each of which comes with its environment."""
        episodes = [(episode, env) for group, env in groups for episode in group]
        slots = asyncio.Semaphore(self._recipe.concurrency)
        asking: list[asyncio.Task[Group]] = []
        try:
            cases = await asyncio.gather(*(self._cases(episode, env, slots) for episode, env in episodes))
            asking += (asyncio.create_task(self._votes(case, step, slots)) for own in cases for case in own)
            votes = iter(await asyncio.gather(*asking))
        finally:
            for task in asking:
                task.cancel()
            await asyncio.gather(*asking, return_exceptions=True)
            await self._policy.aclose()
        low, high = self._settings.band
        judged = Judged([], [], {})
        marks: list[tuple[int, float]] = []  # the truth and the vote
        cases_of_each = iter(cases)
        for group, _ in groups:
            judged.groups.append([])
            for episode in group:
                own = [(case, next(votes)) for case in next(cases_of_each)]
                bonuses = [self._settings.weight * fmean(vote.reward for vote in cast) for _, cast in own]
                judged.groups[-1].append(with_parts(episode, {REWARD: "turn"}, {REWARD: bonuses}))
                marks += [(case.data.truth, vote.reward) for case, cast in own for vote in cast]
                if self._settings.trained and low <= success_of(group) <= high:
                    rewards = ((1 if episode.success else -1) + bonus for bonus in bonuses)
                    judged.lessons.extend(map(_with_consistency, (cast for _, cast in own), rewards))
        if marks and not any(vote for _, vote in marks):
            warnings.warn(
                "The judge gave no verdict in a whole step. See judge.verdicts and judge.max_tokens.", stacklevel=1
            )
        return judged._replace(metrics=_metrics(marks))

    async def _cases(self, episode: Episode, env: arlenvs.Env[Any], slots: asyncio.Semaphore) -> list[Task]:
        truths = [0] * len(episode.turns)
        if env.has("distance") and episode.turns:
            async with slots:
                found = await in_thread(partial(distances, env, episode), waits=env.blocks)
            truths = [0 if was is None or now is None else 1 if now < was else -1 for was, now in pairwise(found)]
        questions = (_question(self._settings.template, episode, turn) for turn in range(len(truths)))
        cases = map(_Case, questions, truths)
        return [Task(f"{episode.sample}/{turn}", data=case) for turn, case in enumerate(cases)]

    async def _votes(self, case: Task, step: int, slots: asyncio.Semaphore) -> Group:
        async def vote(number: int) -> Episode:
            chat = self._chat.fork()
            chat.unwrapped.case = case  # type: ignore[attr-defined]
            play = partial(
                arlenvs.run_episode, chat, self._policy, case, seed=self._recipe.seed, sample=number, step=step
            )
            for _ in range(self._recipe.retries):
                with suppress(arlenvs.BackendError):
                    return await play()
            return await play()

        async with slots:
            return await asyncio.gather(*map(vote, range(self._settings.votes)))


def foreign_policy(settings: StepJudge) -> arlenvs.Policy:
    """A judge that the trainer does not load: a policy by its name, or a model at an endpoint."""
    if settings.policy:
        return as_policy(settings.policy)
    sampling = settings.model_dump(include={"temperature", "max_tokens"})
    return arlenvs.Endpoint(str(settings.model), settings.base_url, **sampling)


def _with_consistency(votes: Group, step_reward: float) -> Group:
    return [
        replace(vote, turns=[replace(turn, reward=step_reward * turn.reward if turn.reward else _UNREADABLE_REWARD)])
        for vote in votes
        for turn in vote.turns
    ]


def _question(template: str, episode: Episode, number: int) -> str:
    """No text of the episode's can open or close a tag."""
    turn = episode.turns[number]
    fields = {
        "prompt": "\n\n".join(map(_text_of, episode.prompt(number))),
        "reply": turn.reply.text + "".join(f"\n{call.name}({call.arguments})" for call in turn.reply.tool_calls),
        "observation": turn.observation,
        "result": episode.turns[number + 1].observation if number + 1 < len(episode.turns) else episode.observation,
    }
    return _FIELD.sub(lambda field: html.escape(fields[field[1]], quote=False), template)


def _text_of(message: Message) -> str:
    content = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "(a picture)") for part in content)
    calls = (call["function"] for call in message.get("tool_calls") or ())
    return text + "".join(f"\n{call['name']}({call['arguments']})" for call in calls)


def _metrics(marks: Sequence[tuple[int, float]]) -> dict[str, float]:
    """Accuracy is over the readable votes. The balanced one gives nothing for learning which verdict is commoner."""
    right = {truth: [vote == truth for own, vote in marks if own == truth and vote] for truth in (1, -1)}
    samples: dict[str, Sequence[float]] = {
        "judge/unreadable": [not vote for _, vote in marks],
        "judge/good_votes": [vote > 0 for _, vote in marks if vote],
        "judge/step_accuracy": right[1] + right[-1],
        "judge/balanced_accuracy": list(map(fmean, right.values())) if all(right.values()) else [],
    }
    return {name: fmean(values) for name, values in samples.items() if values}
