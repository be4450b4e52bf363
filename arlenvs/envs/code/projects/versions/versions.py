"""Version numbers of three parts, and the requirements that they meet."""

Version = tuple[int, ...]

PARTS = ("major", "minor", "patch")


def parse(text: str) -> Version:
    """Parts that are left out are 0."""
    pieces = text.removeprefix("v").split(".")
    if len(pieces) > 3 or not all(piece.isdigit() for piece in pieces):
        raise ValueError(f"not a version: {text}")
    return tuple(map(int, pieces)) + (0,) * (3 - len(pieces))


def bump(version: Version, part: str) -> Version:
    index = PARTS.index(part)
    zeros = [0] * (2 - index)
    return (*version[:index], version[index] + 1, *zeros)


def is_compatible(version: Version, base: Version) -> bool:
    """Before 1.0, a new minor version may break things too."""
    limit = bump(base, "major" if base[0] > 0 else "minor")
    return base <= version < limit


def meets(version: Version, requirement: str) -> bool:
    if requirement.startswith("^"):
        return is_compatible(version, parse(requirement[1:]))
    if requirement.startswith(">="):
        return version >= parse(requirement[2:])
    if requirement.startswith("<"):
        return version < parse(requirement[1:])
    return version == parse(requirement)


def newest(texts: list[str], requirements: list[str]) -> str | None:
    fitting = [text for text in texts if all(meets(parse(text), each) for each in requirements)]
    return max(fitting, key=parse) if fitting else None


def first_difference(old: Version, new: Version) -> str | None:
    for part, before, after in zip(PARTS, old, new, strict=True):
        if before != after:
            return part
    return None
