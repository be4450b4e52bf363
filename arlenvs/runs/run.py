"""Reading a run folder."""

import base64
import json
import math
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from arlenvs._support.hashing import stable_hash
from arlenvs.analysis import frames
from arlenvs.analysis.failures import cause_of
from arlenvs.analysis.leaderboard import bfcl_leaderboard
from arlenvs.analysis.summary import format_warnings, summarise_env, warnings_about
from arlenvs.analysis.tally import Tally
from arlenvs.chat.messages import PNG_URL
from arlenvs.core.types import Episode
from arlenvs.errors import OptionError, unknown
from arlenvs.rewards.base import with_parts
from arlenvs.runs.findings import Findings
from arlenvs.runs.manifest import FORMAT, EnvRecord, Manifest
from arlenvs.runs.storage import read_lines, scratch_database

if TYPE_CHECKING:
    import pandas as pd

_STORED_IMAGE = re.compile(r"images/[0-9a-f]+\.png")
_SHOWN_SETTINGS = {"data", "stand_in", "fingerprint", "split", "tasks", "skipped", "departures", "note", "services"}
_NOT_AN_EPISODE = (LookupError, TypeError, ValueError, AttributeError)


def warn_damaged(place: str) -> None:
    warnings.warn(f"{place} is damaged and was skipped.", stacklevel=3)


class Run:
    """A run folder, finished or not. Its files may be compressed.

    Args:
        path: The folder, which holds `run.json`.

    Raises:
        DataError: It is not a run folder, or a later release wrote it.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.manifest = Manifest.read(self.path)

    def summary(self) -> dict[str, Any]:
        """What `arlenvs report --json` prints, computed from the episodes as they are now."""
        damaged: list[str] = []
        tallies, rewards = self._tallies_and_rewards(damaged.append)
        return summarise(self.manifest, tallies, damaged=damaged, rewards=rewards)

    def episodes(self, damaged: Callable[[str], None] = warn_damaged) -> Iterator[Episode]:
        """The finished episodes with their reward parts, as they finished. `damaged` hears of each line skipped."""
        with closing(_Parts(self.path, self.manifest, damaged)) as parts:
            yield from map(parts.joined, self._read("episodes.jsonl", damaged, once=True))

    def errors(self) -> Iterator[Episode]:
        """Every try that ended in an error, even if the episode was finished later."""
        return self._read("errors.jsonl", warn_damaged)

    def frame(self, of: Literal["episodes", "turns"] = "episodes", *, prompts: bool = False) -> "pd.DataFrame":
        """The finished episodes as a flat table. It needs the `data` extra.

        Args:
            of: `episodes` gives a row for each episode, and `turns` one for each turn.
            prompts: Also hold the long texts: each episode's instruction and last observation, or each turn's
                observation, reply and exact prompt, the last as JSON.

        Returns:
            A pandas frame. Tags, metrics and named rewards are the columns `tag_NAME`, `metric_NAME` and
            `reward_NAME`. The fatal and the wasted turns are missing until `diagnose` has found them.

        Raises:
            OptionError: `of` is neither of the two.
        """
        kinds = {"episodes": frames.episode_rows, "turns": frames.turn_rows}
        if of not in kinds:
            raise OptionError(unknown("frame", of, kinds))
        findings = Findings(self.path)

        def found(episode: Episode) -> dict[str, Any]:
            record = episode.to_json()
            fatal_turn, wasted_turns, _ = findings.of(record)
            return {"cause": cause_of(findings.joined(record)), "fatal_turn": fatal_turn, "wasted_turns": wasted_turns}

        frame = frames.as_frame(row for each in self.episodes() for row in kinds[of](each, found(each), prompts))
        return frame if len(frame) else frames.as_frame(kinds[of](frames.BLANK, found(frames.BLANK), prompts))[:0]

    def _tallies_and_rewards(self, damaged: Callable[[str], None]) -> tuple[dict[str, Tally], dict[str, Any]]:
        """The viewer, which follows a run as it grows, gives these from memory."""
        return read_tallies(self, damaged), summarise_rewards(self, damaged)

    def _read(self, name: str, damaged: Callable[[str], None], once: bool = False) -> Iterator[Episode]:
        seen: set[int] = set()
        is_growing = (self.path / "live.json").exists()
        for place, record in read_lines(self.path / name, damaged, is_growing):
            try:
                episode = self._with_images(Episode.from_json(record))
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

    def _with_images(self, episode: Episode) -> Episode:
        """Put each stored image back, so that a prompt is again exactly what the policy saw."""
        prompts = [turn.messages for turn in episode.turns] + [call.messages for call in episode.model_calls]
        contents = (message["content"] for messages in prompts for message in messages)
        for part in (part for content in contents if isinstance(content, list) for part in content):
            url = part.get("image_url", {}).get("url", "")
            if _STORED_IMAGE.fullmatch(url) and (self.path / url).is_file():
                part["image_url"]["url"] = PNG_URL + base64.b64encode((self.path / url).read_bytes()).decode()
        return episode

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"


def read_tallies(run: Run, damaged: Callable[[str], None]) -> dict[str, Tally]:
    """The results of each environment, by id."""
    tallies = {env_id: Tally() for env_id in run.manifest.environments}
    findings = Findings(run.path)
    for name, add in (("episodes.jsonl", Tally.add), ("errors.jsonl", Tally.add_error)):
        for place, record in read_lines(run.path / name, damaged):
            try:
                add(tallies[record["env"]], findings.joined(record))
            except _NOT_AN_EPISODE:
                damaged(place)
    return tallies


def summarise_rewards(run: Run, damaged: Callable[[str], None] = lambda place: None) -> dict[str, Any]:
    """For each environment and reward, its mean and its counts."""
    with closing(_Parts(run.path, run.manifest, damaged)) as parts:
        return parts.summary()


def summarise(
    manifest: Manifest,
    tallies: Mapping[str, Tally],
    *,
    damaged: Sequence[str],
    rewards: Mapping[str, Any],
) -> dict[str, Any]:
    """The content of `summary.json`. `damaged` are the lines that were skipped, and `rewards` is by environment."""
    is_independent = not (manifest.until_success or manifest.branched_from)
    environments: dict[str, dict[str, Any]] = {
        env_id: record.model_dump(include=_SHOWN_SETTINGS)
        | {"graders": record.graders(len(tallies[env_id]))}
        | summarise_env(
            tallies[env_id],
            planned=planned_episodes(manifest, record, tallies[env_id]),
            samples=manifest.samples if is_independent else 0,
            until_success=manifest.until_success,
            rewards=rewards.get(env_id, {}),
        )
        for env_id, record in manifest.environments.items()
    }
    for env_id, env in environments.items():
        if env_id.startswith("arlenvs/BFCL-") and not manifest.environments[env_id].options.get("pool"):
            env["leaderboard"] = bfcl_leaderboard(env["tags"].get("category", {}), manifest.samples)
    counts = {key: sum(env[key] for env in environments.values()) for key in ("planned", "finished", "errors")}
    warnings = [f"{env_id}: {warning}" for env_id, env in environments.items() for warning in warnings_about(env)]
    if manifest.policy not in ("expert", "random"):
        warnings += (f"{env_id}: {warning}" for env_id, tally in tallies.items() for warning in format_warnings(tally))
    if damaged:
        warnings.append(f"Damaged lines were skipped: {len(damaged)}. The first is {damaged[0]}.")
    return {
        "format": FORMAT,
        "policy": manifest.policy,
        "protocol": manifest.protocol,
        "samples": manifest.samples,
        **counts,
        "complete": all(env["finished"] >= env["planned"] for env in environments.values()),
        "environments": environments,
        "warnings": warnings,
    }


def planned_episodes(manifest: Manifest, record: EnvRecord, tally: Tally) -> int:
    """Where tries stop at a win, each task that is still open counts for one more."""
    if not manifest.until_success:
        return record.tasks * manifest.samples if record.episodes is None else record.episodes
    tasks, tries = np.unique(tally.tasks, return_counts=True)
    return len(tally) + record.tasks - len(np.union1d(tally.solved, tasks[tries >= manifest.samples]))


def _is_whole(episode: Episode) -> bool:
    """Whether the fields that readers rely on have their types. It may also raise one of `_NOT_AN_EPISODE`."""
    texts = [episode.task_id, episode.observation]
    for turn in episode.turns:
        texts += [turn.observation, turn.command, turn.reply.text, *(message["role"] for message in turn.messages)]
    for call in episode.model_calls:
        texts += [call.reply.text, *(message["role"] for message in call.messages[-1:])]
    numbers = [
        episode.sample,
        *(call.turn for call in episode.model_calls),
        *((episode.branch["sample"], episode.branch["turn"]) if episode.branch else ()),
    ]
    return (
        all(isinstance(text, str) for text in texts)
        and all(isinstance(number, int) for number in numbers)
        and math.isfinite(episode.reward)
        and episode.reset.keys() <= {"seed", "options"}
        and (episode.stop_reason == "error" or (episode.success in (0, 1) and 0 <= episode.score <= 1))  # type: ignore[operator]
    )


def as_run(run: Run | str | Path) -> Run:
    return run if isinstance(run, Run) else Run(run)


class _Parts:
    """`rewards.jsonl`: a line for each episode and reward. The last one with the reward's current id counts."""

    def __init__(self, folder: Path, manifest: Manifest, damaged: Callable[[str], None]) -> None:
        self._manifest = manifest
        self._table = scratch_database("create table parts (key integer primary key, env, name, total, value, counts)")
        lines = read_lines(folder / "rewards.jsonl", damaged) if manifest.rewards else ()
        for place, line in lines:
            try:
                self._add(line)
            except (KeyError, TypeError, ValueError, AttributeError):
                damaged(place)

    def values(self, episode: Episode, name: str) -> list[float] | None:
        key = stable_hash(episode.env, episode.task_id, episode.sample, name)
        found = self._table.execute("select value from parts where key = ?", (key,)).fetchone()
        return found and json.loads(found[0])  # type: ignore[no-any-return]

    def joined(self, episode: Episode) -> Episode:
        roles = {name: record.role for name, record in self._manifest.rewards.items()}
        return with_parts(episode, roles, {name: self.values(episode, name) for name in roles}) if roles else episode

    def summary(self) -> dict[str, Any]:
        """For each environment and reward: the mean sum of an episode, how many were scored, and the counts."""
        names = self._manifest.rewards
        return {env: {name: self._summary(env, name) for name in names} for env in self._manifest.environments}

    def close(self) -> None:
        self._table.close()

    def _summary(self, env: str, name: str) -> dict[str, Any]:
        rows = "from parts where env = ? and name = ?"
        mean, scored = self._table.execute(f"select avg(total), count(total) {rows}", (env, name)).fetchone()
        counts: Counter[str] = Counter()
        for text, times in self._table.execute(f"select counts, count(*) {rows} group by counts", (env, name)):
            counts.update({event: count * times for event, count in json.loads(text).items()})
        return {"mean": mean, "scored": scored, "counts": dict(counts)}

    def _add(self, line: dict[str, Any]) -> None:
        record = self._manifest.rewards.get(line["name"])
        if record and record.id == line["id"]:
            key = stable_hash(line["env"], line["task_id"], line["sample"], line["name"])
            values = None if line["values"] is None else [float(value) for value in line["values"]]
            counts = {event: int(count) for event, count in line["counts"].items()}
            total = None if values is None else sum(values)
            row = key, str(line["env"]), line["name"], total, json.dumps(values), json.dumps(counts)
            self._table.execute("insert or replace into parts values (?, ?, ?, ?, ?, ?)", row)
