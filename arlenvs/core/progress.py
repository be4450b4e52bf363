"""The progress bar of downloads and index builds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int, int | None], None]  # bytes so far, bytes in all


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """A bar over bytes, shown only on a terminal."""
    from rich import progress  # on demand: it is slow to load
    from rich.console import Console

    console = Console(stderr=True)
    text = progress.TextColumn("{task.description}", markup=False)
    columns = (text, progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn())
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
