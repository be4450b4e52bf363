"""Reading a run folder."""

import base64
import math
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from arlenvs.core.hashing import stable_hash
from arlenvs.rollout.episode import Episode
from arlenvs.rollout.pictures import PNG_URL
from arlenvs.runs.manifest import Manifest
from arlenvs.runs.parts import Parts
from arlenvs.runs.storage import read_lines
from arlenvs.runs.summary import summarise
from arlenvs.runs.tally import KeySet, Tally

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
        tallies, rewards = self._summary_parts(damaged.append)
        return summarise(self.manifest, tallies, damaged, rewards)

    def episodes(self, damaged: Callable[[str], None] = warn_damaged) -> Iterator[Episode]:
        """The finished episodes with their reward parts, as they finished. `damaged` hears of each line skipped."""
        with closing(Parts(self.path, self.manifest, damaged)) as parts:
            yield from map(parts.joined, self._read("episodes.jsonl", damaged, once=True))

    def errors(self) -> Iterator[Episode]:
        """Every try that ended in an error, even if the episode was finished later."""
        return self._read("errors.jsonl", warn_damaged)

    def _summary_parts(self, damaged: Callable[[str], None]) -> tuple[dict[str, Tally], dict[str, Any]]:
        return read_tallies(self, damaged), summarise_rewards(self, damaged)

    def _read(self, name: str, damaged: Callable[[str], None], once: bool = False) -> Iterator[Episode]:
        seen, is_growing = KeySet(), (self.path / "live.json").exists()
        for place, record in read_lines(self.path / name, damaged, is_growing):
            try:
                episode = self._with_pictures(Episode.from_json(record))
                key = stable_hash(episode.env, episode.task_id, episode.sample)
                is_good = episode.env in self.manifest.environments and _is_whole(episode) and key not in seen
            except _NOT_AN_EPISODE:
                is_good = False
            if not is_good:
                damaged(place)
                continue
            if once:
                seen.add(key)
            yield episode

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


def read_tallies(run: Run, damaged: Callable[[str], None]) -> dict[str, Tally]:
    tallies = {env_id: Tally() for env_id in run.manifest.environments}
    for name, add in (("episodes.jsonl", Tally.add), ("errors.jsonl", Tally.add_error)):
        for place, record in read_lines(run.path / name, damaged):
            try:
                add(tallies[record["env"]], record)
            except _NOT_AN_EPISODE:
                damaged(place)
    return tallies


def summarise_rewards(run: Run, damaged: Callable[[str], None] = lambda place: None) -> dict[str, Any]:
    with closing(Parts(run.path, run.manifest, damaged)) as parts:
        return parts.summary()


def _is_whole(episode: Episode) -> bool:
    """Whether the fields that readers rely on have their types. It may also raise one of `_NOT_AN_EPISODE`."""
    texts = [episode.task_id, episode.observation]
    for turn in episode.turns:
        texts += [turn.observation, turn.command, turn.reply.text, *(message["role"] for message in turn.messages)]
    numbers = [episode.sample, *((episode.branch["sample"], episode.branch["turn"]) if episode.branch else ())]
    return (
        all(isinstance(text, str) for text in texts)
        and all(isinstance(number, int) for number in numbers)
        and math.isfinite(episode.reward)
        and episode.reset.keys() <= {"seed", "options"}
        and (episode.stop_reason == "error" or (episode.success in (0, 1) and 0 <= episode.score <= 1))  # type: ignore[operator]
    )


def as_run(run: Run | str | Path) -> Run:
    return run if isinstance(run, Run) else Run(run)
