"""The data sets that `data=` knows by name. The project ships none of them."""

import os
from dataclasses import dataclass
from pathlib import Path

from arlenvs.core.errors import DataError, unknown
from arlenvs.datasets.cache import Download, Entry


@dataclass(frozen=True, slots=True)
class Dataset:
    name: str
    env: str
    about: str
    credit: str
    entry: Entry
    official: bool = False  # the environment's standard benchmark
    inside: str = ""  # the folder that it is, where its download holds several sets
    variable: str | None = None  # an environment variable that may name a copy

    def fetch(self) -> Path:
        """Its folder; or its file, where it is published as one archive."""
        if copy := os.environ.get(self.variable or ""):
            if not Path(copy).expanduser().exists():
                raise DataError(
                    f"{self.variable} names {copy}, which does not exist. Mend it, or unset it to download."
                )
            return Path(copy).expanduser().absolute()
        folder, (first, *others) = self.entry.fetch(), self.entry.downloads
        return folder / first.name if first.name.endswith(".zip") and not others else folder


def _boxoban_file(path: str, sha256: str | None = None) -> Download:
    url = f"https://raw.githubusercontent.com/google-deepmind/boxoban-levels/78011d8c/{path}"
    return Download(url, path.partition("/")[2], sha256)


_BOXOBAN_CREDIT = "Boxoban (Guez et al., 2018), Apache-2.0"
_BOXOBAN_ARCHIVE = Entry(
    "boxoban", (Download("https://github.com/google-deepmind/boxoban-levels/archive/78011d8c.zip", "boxoban.zip"),)
)
_BOXOBAN_TEST = Entry(
    "boxoban-test",
    (_boxoban_file("unfiltered/test/000.txt", "272928a4e7c185fdf84daa523b298750b6ff08703cb0c20d3be7eff93acc5256"),),
)
_BOXOBAN_HARD = Entry(
    "boxoban-hard",
    (
        _boxoban_file("hard/000.txt", "c320e8b1f5a26be7a85dff18147a7decae3c5e765c38ff56e30ebf8551d331f4"),
        _boxoban_file("hard/001.txt"),
        _boxoban_file("hard/002.txt"),
        _boxoban_file("hard/003.txt", "ed472bfcdcc06bb1c9a8ceeb2a6611842b182c019c04e95a4851fcdf70170e25"),
    ),
)

_ALFWORLD_RELEASE = "https://github.com/alfworld/alfworld/releases/download/0.4.2"

CATALOGUE = (
    Dataset("boxoban-test", "sokoban", "the unfiltered test levels", _BOXOBAN_CREDIT, _BOXOBAN_TEST, official=True),
    Dataset("boxoban-hard", "sokoban", "the hard levels", _BOXOBAN_CREDIT, _BOXOBAN_HARD),
    Dataset(
        "boxoban-medium", "sokoban", "the medium levels, in splits", _BOXOBAN_CREDIT, _BOXOBAN_ARCHIVE, inside="medium"
    ),
    Dataset(
        "boxoban-unfiltered",
        "sokoban",
        "the unfiltered levels, in splits",
        _BOXOBAN_CREDIT,
        _BOXOBAN_ARCHIVE,
        inside="unfiltered",
    ),
    Dataset(
        "alfworld",
        "alfworld",
        "the games of release 0.4.2",
        "ALFWorld (Shridhar et al., 2021), MIT",
        Entry("alfworld", (Download(f"{_ALFWORLD_RELEASE}/json_2.1.3_tw-pddl.zip", "json_2.1.3_tw-pddl.zip"),)),
        official=True,
        variable="ALFWORLD_DATA",
    ),
)


def named(name: str) -> Dataset:
    """A data set by a name that is unique across environments."""
    for dataset in CATALOGUE:
        if dataset.name == name.lower():
            return dataset
    raise DataError(unknown("data set", name, (dataset.name for dataset in CATALOGUE)))


def names_for(env: str) -> dict[str, Dataset]:
    """What `data=` may name in one environment."""
    own = {dataset.name: dataset for dataset in CATALOGUE if dataset.env == env}
    official = [dataset for dataset in own.values() if dataset.official]
    return {"official": official[0]} | own if official else own


def locate(env: str, data: str) -> tuple[Path, Dataset | None]:
    """Where the files of `data` are, downloading them if it is one of `env`'s catalogue names."""
    names = names_for(env)
    if dataset := names.get(data):
        return dataset.fetch(), dataset
    path = Path(data).expanduser()
    if not os.path.exists(path):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        choices = ", ".join(["builtin", *names])
        raise DataError(f"There is no file or folder {data}. Give a path, or one of: {choices}.")
    return path.absolute(), None
