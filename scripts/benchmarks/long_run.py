"""Peak memory of `arlenvs eval` as a run grows tenfold. Every episode is a task of its own."""

import tempfile
from collections.abc import Iterator

from benchmarks.measure import Figure, peak_megabytes

_PROGRAM = """
import arlenvs
run = arlenvs.evaluate("sokoban", "expert", data="builtin", split="train", tasks={tasks}, out={out!r})
assert run.summary()["finished"] == {tasks}
"""


def run() -> Iterator[Figure]:
    short, long = _peak(10_000), _peak(100_000)
    yield Figure(
        "memory at 100,000 episodes over 10,000", long / short, f"{long:.0f} MB against {short:.0f} MB", at_most=1.2
    )


def _peak(tasks: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        return peak_megabytes(_PROGRAM.format(tasks=tasks, out=out))
