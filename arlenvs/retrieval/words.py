"""Words as Lucene 8's standard tokenizer finds them: Unicode's UAX #29, with a token for each emoji."""

import re
from bisect import bisect_right
from functools import cache
from pathlib import Path

_LONGEST_WORD = 255

# The pattern runs over a string with one class letter for each character:
#   L letter   H Hebrew   N digit   K katakana   S Thai and the like   I a word by itself, such as Han
#   : joins letters   , joins digits   . and ' join either   _ joins anything   " joins Hebrew
#   E emoji   M emoji and letter   B takes a skin tone   m skin tone   R half a flag   # takes a keycap
#   x, T, z, k, v and V cling to what precedes: any mark, a Thai mark, ZWJ, keycap and the two selectors
_MARKS = "[xTzkvV]*+"
_EMOJI_MARKS = "[xTzk]*+"
_RUN = (
    f"(?:(?:K{_MARKS})++|(?:"
    f"H{_MARKS}\"{_MARKS}(?=H)|H{_MARKS}'{_MARKS}"
    f"|[LHM]{_MARKS}(?:[:.']{_MARKS}(?=[LHM]))?"
    f"|N{_MARKS}(?:[,.']{_MARKS}(?=N))?"
    ")++)"
)
_JOINERS = f"(?:_{_MARKS})"
_EMOJI = f"(?:(?:z*+B{_EMOJI_MARKS})?m{_EMOJI_MARKS}|z*+[EBM]{_EMOJI_MARKS}V?)"
_TOKEN = re.compile(
    f"({_JOINERS}*+{_RUN}(?:{_JOINERS}++{_RUN})*+{_JOINERS}*+"
    f"|{_EMOJI}(?:(?:z|(?<=z)){_EMOJI})*+|#[xTzk]*V?k{_EMOJI_MARKS}|(?:R{_MARKS}){{2}}"
    f"|(?:[ST]{_MARKS})++|I{_MARKS})"
    "|_++|z++"  # no word: skipping them whole keeps the scan linear
)


def words(text: str) -> list[str]:
    classes = text.translate(_CLASS_OF)
    found = []
    position = 0
    while match := _TOKEN.search(classes, position):
        start, position = match.span()
        if match[1] and position - start > _LONGEST_WORD:
            match = _TOKEN.match(classes, start, start + _LONGEST_WORD) or match
            position = min(match.end(), start + _LONGEST_WORD)
        if match[1]:
            found.append(text[start:position])
    return found


class _Classes(dict[int, str]):
    def __missing__(self, code: int) -> str:
        ranges = _ranges()
        _, last, letter = ranges[bisect_right(ranges, (code + 1,)) - 1]
        self[code] = letter if code <= last else " "
        return self[code]


_CLASS_OF = _Classes()


@cache
def _ranges() -> list[tuple[int, int, str]]:
    """scripts/tables/word_classes.py makes the table."""
    lines = map(str.split, Path(__file__).with_name("word_classes.txt").read_text().splitlines())
    spans = ((span.partition("-"), letter) for letter, *listed in lines for span in listed)
    return sorted([(0, 0, " "), *((int(first, 16), int(last, 16), letter) for (first, _, last), letter in spans)])
