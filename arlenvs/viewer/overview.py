"""What is said of a run as a whole: its progress, and its line in the list of runs."""

import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from arlenvs.core.errors import DataError
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.storage import read_json
from arlenvs.viewer.folders import stamp
from arlenvs.viewer.index import LOGS, Index, Json
from arlenvs.viewer.tail import MALFORMED

# A playing run rewrites `live.json` twice a second.
_DEAD_SECONDS = 10
_MOST_TAG_VALUES = 100
_CARD_FIELDS = ("data", "stand_in", "split", "finished", "success", "score", "turns")


def is_playing(folder: Path) -> bool:
    try:
        return time.time() - (folder / "live.json").stat().st_mtime < _DEAD_SECONDS
    except OSError:
        return False


def progress(folder: Path, summary: Json) -> Json:
    planned, finished, failed = summary["planned"], summary["finished"], summary["errors"]
    state, running = "complete", 0
    if is_playing(folder):
        state = "running"
        with suppress(DataError, *MALFORMED):  # it may go at any moment
            running = int(read_json(folder / "live.json")["running"])
    elif finished < planned:
        state = "died" if (folder / "live.json").exists() else "incomplete"
    # The file lags by half a second, in which episodes that it counts may have finished.
    running = max(min(running, planned - finished), 0)
    counts = {"queued": max(planned - finished - failed - running, 0), "running": running}
    return {"state": state, "planned": planned, **counts, "finished": finished, "failed": failed}


def card(manifest: Manifest, summary: Json) -> Json:
    environments = summary["environments"].items()
    return {
        "policy": manifest.policy,
        "protocol": manifest.protocol,
        "created": manifest.created,
        **{key: int(summary[key]) for key in ("planned", "finished", "errors")},
        "environments": {env_id: {key: env[key] for key in _CARD_FIELDS} for env_id, env in environments},
    }


def stored_card(folder: Path) -> Json | None:
    """From `summary.json`, if nothing was written after it: a list of large runs then opens at once."""
    written = stamp(folder, "summary.json")
    if not written or any(other[-1] > written[-1][-1] for other in stamp(folder, "run.json", *LOGS)):
        return None
    if (folder / "live.json").exists():
        return None
    try:
        return card(Manifest.read(folder), read_json(folder / written[-1][0]))
    except (DataError, *MALFORMED):
        return None


def choices(index: Index) -> Json:
    """The values that each filter can take."""
    values = defaultdict(set)
    for tag, value in (pair for tags in index.tag_sets for pair in tags):
        values[tag].add(value)
    tags = (f"{tag}={value}" for tag, found in values.items() if len(found) <= _MOST_TAG_VALUES for value in found)
    return {"only": list(index.manifest.environments), "stop": sorted(+index.stop_reasons), "tag": sorted(tags)}
