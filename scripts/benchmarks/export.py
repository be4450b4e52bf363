"""Peak memory of each export as a run grows tenfold, that of its frames, and the rate of expert data."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import arlenvs
from benchmarks.measure import Figure, peak_megabytes

_EXPORTS = {
    "sft to JSONL, with --best and --unique": "'a.jsonl', 'sft', best=1, unique=True",
    "preference to parquet": "'a.parquet', 'preference', by='return'",
    "steps to parquet": "'a.parquet', 'steps'",
}
_PROGRAM = "import os, arlenvs; os.chdir({folder!r}); arlenvs.export('run', {arguments}, overwrite=True)"


def run() -> Iterator[Figure]:
    for env in ("sokoban", "alfworld", "webshop", "math", "search"):
        yield _expert_rate(env)
    with tempfile.TemporaryDirectory() as folder:
        short, long = _peaks(folder, 10_000), _peaks(folder, 100_000)
        yield from _frames(Path(folder, "run"))
    for name, small, large in zip(_EXPORTS, short, long, strict=True):
        detail = f"{large:.0f} MB against {small:.0f} MB"
        yield Figure(f"{name}: memory at 100,000 episodes over 10,000", large / small, detail, at_most=1.5)


def _frames(run: Path) -> Iterator[Figure]:
    prelude = "import arlenvs, pandas\n"
    bare = peak_megabytes(f"{prelude}arlenvs.Run({str(run)!r})")
    for of in ("episodes", "turns"):
        programs = (f"{prelude}arlenvs.Run({str(run)!r}).frame({of!r}, prompts={prompts})" for prompts in (False, True))
        without, whole = (peak_megabytes(program) - bare for program in programs)
        detail = f"{without:.0f} MB against {whole:.0f} MB, above the imports"
        yield Figure(f"the frame of the {of} of 100,000 episodes, over one with its texts", without / whole, detail)


def _expert_rate(env: str) -> Figure:
    with tempfile.TemporaryDirectory() as folder:
        arlenvs.collect(env, "expert", data="builtin", tasks=1, out=Path(folder, "warm"))
        started = time.perf_counter()
        collected = arlenvs.collect(env, "expert", data="builtin", tasks=500, out=Path(folder, "run"))
        rows = arlenvs.export(collected, Path(folder, "a.jsonl"))["rows"]
        spent = time.perf_counter() - started
    return Figure(f"{env}: expert data", rows / spent, f"{500 / spent:.0f} episodes a second", unit=" rows a second")


def _peaks(folder: str, episodes: int) -> list[float]:
    out, noisy = Path(folder, "run"), arlenvs.Expert(noise=0.2)
    arlenvs.collect(
        "sokoban", noisy, data="builtin", tasks=episodes // 2, samples=2, out=out, rewards="outcome,role=return"
    )
    return [peak_megabytes(_PROGRAM.format(folder=folder, arguments=arguments)) for arguments in _EXPORTS.values()]
