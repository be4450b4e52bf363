"""Choosing a split, by one rule for every environment."""

from collections.abc import Sequence

from arlenvs.core.errors import DataError, OptionError, unknown

# A usual name, and what data sets call it instead.
_ALSO_CALLED = {"validation": ("valid", "dev", "val", "valid_seen"), "test": ("valid_unseen",)}


class UnknownSplitError(OptionError, DataError):
    """Either the option is wrong, or the data lacks a part."""

    def __init__(self, message: str, splits: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.splits = splits


def choose_split(wanted: str | None, splits: Sequence[str], data: str) -> str:
    """The split of `splits` that `wanted` means. With no wish it is `train`, or the only one there is."""
    named = [split for split in splits if split != "all"]
    if wanted is None and len(named) <= 1:
        return named[0] if named else "all"
    name = (wanted or "train").lower()
    for spelling in (wanted, name, *_ALSO_CALLED.get(name, ())):
        if spelling is not None and spelling in (*splits, "all"):
            return spelling
    choices = list(dict.fromkeys([*splits, "all"]))
    if wanted is None:
        message = f"This data has no train split, the default. Set split to one of: {', '.join(choices)}."
    else:
        message = unknown("split", wanted, choices) + " A split with no tasks in this data is not listed." * (
            data != "builtin"
        )
    raise UnknownSplitError(f"{data}: {message}", splits)


def holds_test(split: str, splits: Sequence[str] = ()) -> bool:
    """Whether `split`, of data that has `splits`, includes tasks that scores are reported on."""
    return any(name.lower() in ("test", *_ALSO_CALLED["test"]) for name in (splits if split == "all" else [split]))
