"""Where a step's numbers go: `metrics.jsonl`, the trackers and the progress bar."""

import json
import math
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from rich import progress as bars
from rich.console import Console

from arlenvs_train.config.recipe import Common
from arlenvs_train.diagnostics import collapse_warning
from arlenvs_train.folder import METRICS, Counters, read_metrics

_FORMAT = 1
_SHOWN = {"train/success": "success {:.1%}", "validation/success": "validation {:.1%}", "loss/total": "loss {:.3f}"}
_LINES_WITHOUT_A_TERMINAL = 20


class Metrics(ExitStack):
    def __init__(self, stage: str, folder: Path, settings: Common, *, steps: int, done: int) -> None:
        super().__init__()
        self._stage = stage
        self._history = read_metrics(folder)
        self._steps = steps
        self._shown: dict[str, float] = {}
        self._file = self.enter_context((folder / METRICS).open("a", buffering=1))
        self._trackers = [self._tensorboard(folder, done)] if "tensorboard" in settings.trackers else []
        self._trackers += [self._wandb(folder, settings)] if "wandb" in settings.trackers else []
        self._console = Console(stderr=True)
        columns = stage, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn(), "{task.description}"
        is_live = self._console.is_terminal or self._console.is_jupyter
        self._bar = self.enter_context(bars.Progress(*columns, console=self._console, disable=not is_live))
        self._task = self._bar.add_task("", total=steps, completed=done)
        self._was_collapsing = False

    def log(self, counters: Counters, values: Mapping[str, float]) -> None:
        numbers = {name: value for name, value in values.items() if math.isfinite(value)}
        if not numbers or (self._history and self._history[-1]["step"] >= counters.step):
            return
        line: dict[str, Any] = {"format": _FORMAT, "step": counters.step, "episodes": counters.episodes, **numbers}
        self._history.append(line)
        collapse = collapse_warning(self._history[-100:])
        notes = [collapse] if collapse and not self._was_collapsing else []
        notes += ["An update was skipped, since its gradient was not finite."] if numbers.get("update/skipped") else []
        self._was_collapsing = bool(collapse)
        self._file.write(json.dumps(line | ({"warnings": notes} if notes else {})) + "\n")
        for note in notes:
            warnings.warn(f"Step {counters.step}: {note}", stacklevel=2)
        for track in self._trackers:
            track(counters.step, numbers)
        self._show(counters.step, numbers)

    def _show(self, step: int, numbers: Mapping[str, float]) -> None:
        self._shown.update(numbers)
        text = ", ".join(form.format(self._shown[name]) for name, form in _SHOWN.items() if name in self._shown)
        self._bar.update(self._task, completed=step, description=text)
        if self._bar.disable and step % max(self._steps // _LINES_WITHOUT_A_TERMINAL, 1) == 0:
            self._console.print(f"{self._stage} step {step} of {self._steps}: {text}", highlight=False)
            self._shown.clear()  # an old validation score, repeated, would look as if nothing were learnt

    def _tensorboard(self, folder: Path, done: int) -> Callable[[int, Mapping[str, float]], None]:
        from torch.utils.tensorboard import SummaryWriter

        writer = self.enter_context(SummaryWriter(folder / "tensorboard", purge_step=done + 1 if done else 0))

        def track(step: int, numbers: Mapping[str, float]) -> None:
            for name, value in numbers.items():
                writer.add_scalar(name, value, step)

        return track

    def _wandb(self, folder: Path, settings: Common) -> Callable[[int, Mapping[str, float]], None]:
        import wandb

        config = settings.model_dump(mode="json", exclude={"env", "rewards"})  # they may hold an address with a token
        run = self.enter_context(wandb.init(name=folder.name, dir=folder, config=config))
        return lambda step, numbers: run.log(dict(numbers), step=step)
