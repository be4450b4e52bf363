"""The progress bar of downloads and index builds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int, int | None], None]  # so far, in all


@contextmanager
def progress_bar(label: str, counts: bool = False) -> Iterator[Progress]:
    """A bar over bytes or `counts` of things, shown only on a terminal."""
    from rich import progress  # on demand: it is slow to load
    from rich.console import Console

    console = Console(stderr=True)
    text = progress.TextColumn("{task.description}", markup=False)
    amount = progress.MofNCompleteColumn() if counts else progress.DownloadColumn()
    columns = (text, progress.BarColumn(), amount, progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
