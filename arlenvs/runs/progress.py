"""The progress bar of a run."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from rich import progress
from rich.console import Console

from arlenvs.runs.tally import Tally


@contextmanager
def episode_bar(tallies: Mapping[str, Tally], planned: int, enabled: bool) -> Iterator[Callable[[], None]]:
    """Gives a function that brings the bar up to date. It shows on a terminal and in a notebook."""
    console = Console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
        console=console,
        transient=True,
        refresh_per_second=4,
        disable=not (enabled and (console.is_terminal or console.is_jupyter)),
    )

    def show() -> None:
        finished = sum(map(len, tallies.values()))
        wins = sum(tally.totals["success"] for tally in tallies.values())
        errors = sum(len(tally.failed) for tally in tallies.values())
        status = f"success {wins / max(finished, 1):.1%}" + (f", [red]errors {errors}[/]" if errors else "")
        bar.update(task, total=max(planned, finished), completed=finished, description=status)

    with bar:
        task = bar.add_task("", total=planned, completed=sum(map(len, tallies.values())))
        yield (lambda: None) if bar.disable else show
