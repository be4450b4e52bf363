"""Writing a run folder: one process at a time, continuing what is there."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from arlenvs._support.files import locked, write_bytes, write_json, writing_to
from arlenvs._support.privacy import without_secrets
from arlenvs.chat.messages import PNG_URL
from arlenvs.core.compact import pack_tokens
from arlenvs.core.types import Episode, Message, calls_of
from arlenvs.errors import DataError, OptionError
from arlenvs.rollout.executor import Result
from arlenvs.rollout.spec import Job
from arlenvs.runs.manifest import EnvRecord, Manifest
from arlenvs.runs.run import Run, planned_episodes, read_tallies, summarise, summarise_rewards
from arlenvs.runs.storage import LineLog, forms_of, has_episodes


class RunWriter:
    """Appends to a folder that `open_run` has locked. `tallies` hold what it has, from earlier tries too."""

    def __init__(self, folder: Path, manifest: Manifest, cleanup: ExitStack) -> None:
        self.folder = folder
        self._episodes = cleanup.enter_context(closing(LineLog(folder / "episodes.jsonl")))
        self.manifest = self._reconcile(manifest)
        write_json(folder / "run.json", self.manifest.model_dump())
        self._errors = cleanup.enter_context(closing(LineLog(folder / "errors.jsonl")))
        self._damaged: list[str] = []
        self.tallies = read_tallies(Run(folder), self._damaged.append)
        self.write_summary()

    def add(self, result: Result) -> None:
        """Store a job's episode, and apart from that each of its tries that ended in an error."""
        tally = self.tallies[result.job.spec.source.id]
        with writing_to(self.folder):
            for record in map(self._record, result.failures):
                self._errors.append(record)
                tally.add_error(record)
            if result.episode:
                record = self._record(result.episode)
                self._episodes.append(record)
                tally.add(record)

    def missing(self, job: Job, samples: Iterable[int]) -> Iterator[Job]:
        """`job` for each of these samples that the run does not hold yet."""
        tally = self.tallies[job.spec.source.id]
        return (job._replace(sample=sample) for sample in samples if not tally.has(job.task_id, sample))

    def planned(self) -> int:
        """How many episodes the run will have."""
        records = self.manifest.environments
        return sum(planned_episodes(self.manifest, records[env_id], tally) for env_id, tally in self.tallies.items())

    def write_summary(self) -> None:
        with writing_to(self.folder):
            write_json(
                self.folder / "summary.json",
                summarise(
                    self.manifest, self.tallies, damaged=self._damaged, rewards=summarise_rewards(Run(self.folder))
                ),
            )

    def _reconcile(self, new: Manifest) -> Manifest:
        if not has_episodes(self.folder) and not forms_of(self.folder / "run.json"):
            return new
        old = Manifest.read(self.folder)
        conflicts = list(old.conflicts(new))
        if not conflicts:
            kept = {"created": old.created, "rewards": old.rewards, "environments": self._continued(old, new)}
            return new.model_copy(update={**(old.model_extra or {}), **kept})
        if has_episodes(self.folder):
            listed = "".join(f"\n  {conflict}" for conflict in conflicts)
            raise DataError(f"{self.folder} holds a run with other settings:{listed}\nUse those, or another folder.")
        # Nothing finished, as after a misspelt model name: the mended command may have the folder.
        (self.folder / "errors.jsonl").unlink(missing_ok=True)
        return new

    def _continued(self, old: Manifest, new: Manifest) -> dict[str, EnvRecord]:
        """The new records, with what the old ones know: of services, of their purpose and of earlier graders."""
        pairs = {env_id: (old.environments[env_id], record) for env_id, record in new.environments.items()}
        if all(was.grader == now.grader and not was.earlier_graders for was, now in pairs.values()):
            return {env_id: now.after(was, 0) for env_id, (was, now) in pairs.items()}
        tallies = read_tallies(Run(self.folder), lambda place: None)
        return {env_id: now.after(was, len(tallies[env_id])) for env_id, (was, now) in pairs.items()}

    def _record(self, episode: Episode) -> dict[str, Any]:
        keeps_tokens = bool(self.manifest.environments[episode.env].policy.get("tokens"))
        record = episode.to_json(tokens=keeps_tokens)
        if keeps_tokens:
            pack_tokens(record)
            if "tokens" not in record and any(calls_of(episode)):
                raise OptionError(
                    f"The policy {self.manifest.policy} gives no token ids, so none can be stored. Leave out --tokens, "
                    "or use --policy hf, a TokenPolicy, or an endpoint of vLLM or SGLang."
                )
        record["error"] = episode.error and without_secrets(episode.error)  # a policy's own may name its server
        for each in (*record["turns"], *record.get("model_calls", ())):
            each["messages"] = [self._with_image_files(message) for message in each["messages"]]
        return record

    def _with_image_files(self, message: Message) -> Message:
        if not isinstance(message["content"], list):
            return message
        return message | {"content": [self._stored_part(part) for part in message["content"]]}

    def _stored_part(self, part: dict[str, Any]) -> dict[str, Any]:
        url = part.get("image_url", {}).get("url", "")
        if not url.startswith(PNG_URL):
            return part
        try:
            png = base64.b64decode(url.removeprefix(PNG_URL), validate=True)
        except ValueError:  # an agent may send anything
            return part
        name = f"images/{hashlib.sha256(png).hexdigest()[:32]}.png"
        if not (self.folder / name).exists():
            (self.folder / "images").mkdir(exist_ok=True)
            write_bytes(self.folder / name, png)
        return part | {"image_url": {"url": name}}


@contextmanager
def open_run(folder: Path, manifest: Manifest) -> Iterator[RunWriter]:
    """Begin the run that `manifest` describes, or continue it. The summary is written however it ends."""
    with ExitStack() as cleanup:
        with writing_to(folder):
            cleanup.enter_context(locked(folder))
            writer = RunWriter(folder, manifest, cleanup)
        try:
            yield writer
        except BaseException:
            with suppress(DataError):  # the first failure is the one to report
                writer.write_summary()
            raise
        writer.write_summary()
