"""Reading a run folder."""

import base64
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from arlenvs.rollout.episode import Episode
from arlenvs.rollout.pictures import PNG_URL
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.parts import Parts
from arlenvs.runs.storage import read_lines
from arlenvs.runs.summary import summarise
from arlenvs.runs.tally import Tally

_STORED_PICTURE = re.compile(r"images/[0-9a-f]+\.png")
_NOT_AN_EPISODE = (KeyError, TypeError, ValueError, AttributeError)


def warn_damaged(place: str) -> None:
    warnings.warn(f"{place} is damaged and was skipped.", stacklevel=3)


class Run:
    """A run folder, finished or not. Its files may be compressed."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.manifest = Manifest.read(self.path)

    def summary(self) -> dict[str, Any]:
        """What `arlenvs report --json` prints, computed from the episodes as they are now."""
        damaged: list[str] = []
        return summarise(self.manifest, self.tallies(damaged.append), damaged, self.reward_summary(damaged.append))

    def episodes(self, damaged: Callable[[str], None] = warn_damaged) -> Iterator[Episode]:
        """The finished episodes with their reward parts, as they finished. `damaged` hears of each line skipped."""
        with closing(Parts(self.path, self.manifest, damaged)) as parts:
            yield from map(parts.joined, self._read("episodes.jsonl", damaged))

    def errors(self) -> Iterator[Episode]:
        """Every try that ended in an error, even if the episode was finished later."""
        return self._read("errors.jsonl", warn_damaged)

    def reward_summary(self, damaged: Callable[[str], None] = lambda place: None) -> dict[str, Any]:
        with closing(Parts(self.path, self.manifest, damaged)) as parts:
            return parts.summary()

    def tallies(self, damaged: Callable[[str], None]) -> dict[str, Tally]:
        tallies = {env_id: Tally() for env_id in self.manifest.environments}
        for name, add in (("episodes.jsonl", Tally.add), ("errors.jsonl", Tally.add_error)):
            for place, record in read_lines(self.path / name, damaged):
                try:
                    add(tallies[record["env"]], record)
                except _NOT_AN_EPISODE:
                    damaged(place)
        return tallies

    def _read(self, name: str, damaged: Callable[[str], None]) -> Iterator[Episode]:
        for place, record in read_lines(self.path / name, damaged):
            try:
                episode = self._with_pictures(Episode.from_json(record))
                is_whole = episode.env in self.manifest.environments and math.isfinite(episode.reward)
            except _NOT_AN_EPISODE:
                is_whole = False
            if is_whole:
                yield episode
            else:
                damaged(place)

    def _with_pictures(self, episode: Episode) -> Episode:
        """Put each stored picture back, so that a prompt is again exactly what the policy saw."""
        contents = (message["content"] for turn in episode.turns for message in turn.messages)
        for part in (part for content in contents if isinstance(content, list) for part in content):
            url = part.get("image_url", {}).get("url", "")
            if _STORED_PICTURE.fullmatch(url) and (self.path / url).is_file():
                part["image_url"]["url"] = PNG_URL + base64.b64encode((self.path / url).read_bytes()).decode()
        return episode

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def as_run(run: Run | str | Path) -> Run:
    return run if isinstance(run, Run) else Run(run)
