"""Porter's stemmer as Lucene has it: his reference version, which is neither the 1980 paper's nor Snowball's."""


def _table(pairs: str) -> dict[str, str]:
    return {suffix: replacement for suffix, _, replacement in (pair.partition(">") for pair in pairs.split())}


# Where one suffix ends another, the longer comes first. The first that fits decides.
_DOUBLE_SUFFIXES = _table(
    "ational>ate tional>tion enci>ence anci>ance izer>ize bli>ble alli>al entli>ent eli>e ousli>ous ization>ize "
    "ation>ate ator>ate alism>al iveness>ive fulness>ful ousness>ous aliti>al iviti>ive biliti>ble logi>log"
)
_SIMPLE_SUFFIXES = _table("icate>ic ative alize>al iciti>ic ical>ic ful ness")
_LAST_SUFFIXES = _table("al ance ence er ic able ible ant ement ment ent ion ou ism ate iti ous ive ize")


def stem(word: str) -> str:
    if len(word) < 3:
        return word
    word = _without_inflection(word)
    if word.endswith("y") and "v" in _shape(word[:-1]):
        word = f"{word[:-1]}i"
    word = _replace(_replace(word, _DOUBLE_SUFFIXES, 1), _SIMPLE_SUFFIXES, 1)
    if not word.endswith("ion") or word.endswith(("sion", "tion")):
        word = _replace(word, _LAST_SUFFIXES, 2)
    if word.endswith("e") and _measure(word) > _ends_short(word[:-1]):
        word = word[:-1]
    return word[:-1] if word.endswith("ll") and _measure(word) > 1 else word


def _without_inflection(word: str) -> str:
    if word.endswith(("sses", "ies")):
        word = word[:-2]
    elif word.endswith("s") and not word.endswith("ss"):
        word = word[:-1]
    if word.endswith("eed"):
        return word[:-1] if _measure(word[:-3]) else word
    base = word.removesuffix("ed") if word.endswith("ed") else word.removesuffix("ing")
    if base == word or "v" not in _shape(base):
        return word
    if base.endswith(("at", "bl", "iz")):
        return f"{base}e"
    if base[-2:-1] == base[-1] and _shape(base).endswith("c"):
        return base if base[-1] in "lsz" else base[:-1]
    return f"{base}e" if _measure(base) == 1 and _ends_short(base) else base


def _replace(word: str, suffixes: dict[str, str], least_measure: int) -> str:
    for suffix, replacement in suffixes.items():
        if word.endswith(suffix):
            base = word[: -len(suffix)]
            return base + replacement if _measure(base) >= least_measure else word
    return word


def _shape(word: str) -> str:
    """`v` for each vowel and `c` for each consonant. A `y` is a vowel after a consonant."""
    shape = ""
    for letter in word:
        shape += "v" if letter in "aeiou" or (letter == "y" and shape.endswith("c")) else "c"
    return shape


def _measure(word: str) -> int:
    return _shape(word).count("vc")


def _ends_short(word: str) -> bool:
    return _shape(word).endswith("cvc") and word[-1] not in "wxy"
