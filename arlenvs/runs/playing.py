"""Playing many episodes into a run folder."""

import asyncio
import gc
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from arlenvs.core.errors import BackendError, FatalBackendError
from arlenvs.core.threads import run_to_end
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.policies import Policy
from arlenvs.rollout.runner import run_concurrently
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.progress import episode_bar
from arlenvs.runs.storage import dumps
from arlenvs.runs.writer import RunWriter, open_run

# Awaits an episode and stores it. One that ended in an error is stored apart, and returned too.
Record = Callable[[Awaitable[Episode]], Awaitable[Episode]]
Job = Callable[[Record], Coroutine[Any, Any, Any]]

# With this many errors in a row beyond those in flight, the backend is gone and the rest would only wait.
_ERRORS_IN_A_ROW = 50
_OBJECTS_PER_COLLECTION = 50_000
_LIVE_FORMAT = 1
_LIVE_SECONDS = 0.5


def play_into(
    folder: Path,
    manifest: Manifest,
    jobs: Callable[[RunWriter], Iterable[Job]],
    policy: Policy,
    concurrency: int,
    progress: bool,
) -> None:
    """Begin or continue the run. `jobs(writer)` gives the work that is not yet in it."""
    errors_in_a_row = running = 0

    async def record(playing: Awaitable[Episode]) -> Episode:
        nonlocal errors_in_a_row, running
        running += 1
        try:
            episode = await playing
            errors_in_a_row = 0
        except BackendError as error:
            if isinstance(error, FatalBackendError) or error.episode is None:
                raise
            episode = error.episode
            errors_in_a_row += 1
        finally:
            running -= 1
        writer.add(episode)
        show()
        if errors_in_a_row >= concurrency + _ERRORS_IN_A_ROW:
            raise BackendError(f"Stopped after {errors_in_a_row} errors in a row. The last: {episode.error}")
        return episode

    async def play() -> None:
        live = asyncio.create_task(_show_life(folder / "live.json", lambda: running))
        try:
            await run_concurrently(jobs(writer), lambda job: job(record), concurrency)
        finally:
            live.cancel()
            await policy.aclose()

    with (
        open_run(folder, manifest) as writer,
        episode_bar(writer.tallies, writer.planned(), progress) as show,
        _fewer_collections(),
    ):
        run_to_end(play())


async def _show_life(path: Path, running: Callable[[], int]) -> None:
    """Tell a viewer how many episodes are in play. Nothing depends on it, so it is neither synced nor checked."""
    draft = path.with_name(f".{path.name}.part")
    try:
        while True:
            with suppress(OSError):
                draft.write_text(dumps({"format": _LIVE_FORMAT, "running": running()}))
                draft.replace(path)
            await asyncio.sleep(_LIVE_SECONDS)
    finally:
        with suppress(OSError):
            path.unlink()  # noqa: ASYNC240 (a cancelled task cannot wait)


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Objects that live for one request outlast the default threshold, and set off long full collections."""
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and max(thresholds[0], _OBJECTS_PER_COLLECTION), *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
