"""The data sets that `data=` knows by name, as `catalogue.yaml` lists them. The project ships none of them."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from arlenvs._support.room import check_room
from arlenvs.datasets.cache import Download, Entry, home
from arlenvs.datasets.files import existing
from arlenvs.errors import DataError, OptionError, unknown

CORPUS = "retriever"  # stands for the environment of a data set that is searched, not played
CONVERSATIONS = "sft"  # and for that of one that is cloned


class AmbiguousDataError(OptionError, DataError):
    pass


@dataclass(frozen=True, slots=True)
class Dataset:
    name: str
    env: str
    about: str
    credit: str
    entry: Entry
    alias: str | None = None  # its name within its environment, such as "official"
    inside: str = ""  # the folder that it is, where its download holds several sets
    variable: str | None = None  # an environment variable that may name a copy
    gigabytes: float | None = None  # the size of a download that is too large to start unasked
    is_test: bool = False  # it has no splits, and serves only for scores
    corpus: str | None = None  # where it holds vectors, the name of their passages

    def fetch(self, asked: bool = False) -> Path:
        """Its folder; or its file, where it is published as one archive."""
        if asked:
            corpus = [named(self.corpus)] if self.corpus else []
            missing = sum(dataset._missing_bytes() for dataset in (self, *corpus))
            check_room(f"Downloading {self.name}", home(), disk=missing, remedy="ARLENVS_HOME moves the cache.")
            for dataset in corpus:
                dataset.fetch(asked)
        if copy := os.environ.get(self.variable or ""):
            if not Path(copy).expanduser().exists():
                raise DataError(
                    f"{self.variable} names {copy}, which does not exist. Mend it, or unset it to download."
                )
            return Path(copy).expanduser().absolute()
        if self.gigabytes and not (asked or self.entry.is_cached):
            raise DataError(f"{self.name} is {self.gigabytes:g} GB. To download it, run: arlenvs data get {self.name}")
        folder = self.entry.fetch()
        first, *others = self.entry.downloads
        return folder / first.name if first.name.endswith(".zip") and not others else folder

    def _missing_bytes(self) -> float:
        if not self.gigabytes or self.entry.is_cached or os.environ.get(self.variable or ""):
            return 0
        held = sum(path.stat().st_size for path in self.entry.folder.rglob("*") if path.is_file())
        return max(self.gigabytes * 1e9 - held, 0)


def _read_catalogue() -> Iterator[Dataset]:
    text = Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # ten times as fast, where PyYAML was built with it
    for name, fields in yaml.load(text, loader).items():
        source = fields.pop("source")
        downloads = tuple(
            Download(f"{source}/{file.get('path', saved_as)}", saved_as, file.get("sha256"))
            for saved_as, file in fields.pop("files").items()
        )
        entry = Entry(name, downloads, fields.pop("first_folder", None))
        yield Dataset(name, entry=entry, **fields)


CATALOGUE = tuple(_read_catalogue())


def named(name: str) -> Dataset:
    """A data set by a name or an alias that is unique across environments."""
    found = [dataset for dataset in CATALOGUE if name.lower() in (dataset.name, dataset.alias)]
    if len(found) != 1:
        raise DataError(unknown("data set", name, (dataset.name for dataset in CATALOGUE)))
    return found[0]


def names_for(env: str) -> dict[str, Dataset]:
    """What `data=` may name in one environment."""
    own = {dataset.name: dataset for dataset in CATALOGUE if dataset.env == env}
    return {dataset.alias: dataset for dataset in own.values() if dataset.alias} | own


def corpus_path(location: str | Path) -> Path:
    """Where a corpus or an index is, by its catalogue name or its path."""
    dataset = names_for(CORPUS).get(str(location))
    return dataset.fetch() if dataset else existing(location).absolute()


def locate(env: str, data: str) -> tuple[Path, Dataset | None]:
    """Where the files of `data` are, downloading them if it is one of `env`'s catalogue names."""
    names = names_for(env)
    if dataset := names.get(data):
        return dataset.fetch(), dataset
    if data == "official":
        choices = " or ".join(f"{name!r} ({names[name].about})" for name in names if name.startswith("official"))
        raise AmbiguousDataError(
            f"Papers use more than one {env} set, and their scores do not compare. Choose {choices}."
        )
    path = Path(data).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        choices = ", ".join(["builtin", *names])
        raise DataError(f"There is no file or folder {data}. Give a path, or one of: {choices}.")
    return path.absolute(), None
