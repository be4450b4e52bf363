"""All ranks of the learner, as one `Learner`."""

import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ray
import torch

from arlenvs import BackendError, DataError, OptionError
from arlenvs.rollout.tokens import TokenRow
from arlenvs_train.algorithms import Likelihood, Objective
from arlenvs_train.cluster.placement import Placement
from arlenvs_train.cluster.rank import Rank
from arlenvs_train.learner import Scores, Update
from arlenvs_train.recipe import Learning


class RankGroup:
    def __init__(self, settings: Learning, placement: Placement, scratch: Path, **more: Any) -> None:
        assert settings.ray
        size, meeting = settings.ray.ranks, scratch / f"ranks-{uuid.uuid4().hex}"
        placed = settings.model_copy(update={"device": "cuda" if placement.on_gpus else "cpu"})
        actor: Any = ray.remote(Rank)
        self.ranks = [actor.options(**placement.rank(n)).remote(placed, n, size, meeting, **more) for n in range(size)]

    def score(self, rows: Sequence[TokenRow], *, at_start: bool = False) -> Scores:
        return _summed(self.call("score", rows, at_start=at_start))

    def update(self, rows: Sequence[TokenRow], objective: Objective | Likelihood, lr: float) -> Update:
        parts: list[Update] = self.call("update", rows, objective, lr)
        terms = {name: sum(part.terms[name] for part in parts) for name in parts[0].terms}
        return Update(_summed([part.scores for part in parts]), terms, parts[0].grad_norm)

    def save(self, folder: Path) -> None:
        self.call("save", folder.absolute())

    def load(self, folder: Path) -> None:
        self.call("load", folder.absolute())

    def export(self, folder: Path, notes: dict[str, Any]) -> None:
        self.call("export", folder.absolute(), notes)

    def call(self, method: str, *arguments: Any, **named: Any) -> list[Any]:
        """On every rank. The first to fail ends the wait, since the others would wait for it for ever."""
        shared = [ray.put(argument) if isinstance(argument, list) else argument for argument in arguments]
        pending = calls = [getattr(rank, method).remote(*shared, **named) for rank in self.ranks]
        try:
            while pending:
                done, pending = ray.wait(pending)
                ray.get(done)
        except (torch.OutOfMemoryError, OptionError, DataError, OSError) as error:
            raise getattr(error, "cause", error) from None
        except ray.exceptions.RayError as error:
            reason = str(getattr(error, "cause", None) or error).strip().splitlines()
            raise BackendError(
                f"A learner failed: {reason[-1] if reason else error!r}\n"
                "The same command resumes from the last checkpoint."
            ) from None
        return list(ray.get(calls))


def _summed(parts: Sequence[Scores]) -> Scores:
    return Scores(*(torch.stack(matrices).sum(0) for matrices in zip(*parts, strict=True)))
