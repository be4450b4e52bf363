"""A corpus as people keep it: a table of passages, or text and Markdown files that are cut into passages."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from arlenvs._support.hashing import fingerprint
from arlenvs.datasets.built import file_fingerprint
from arlenvs.datasets.catalogue import corpus_path
from arlenvs.datasets.columns import scalar
from arlenvs.datasets.files import File, list_folder, open_files
from arlenvs.datasets.tables import Row, is_table_name, rows_of
from arlenvs.errors import DataError
from arlenvs.retrieval.interface import Passage

_PACKED = r"(\.(gz|xz|bz2))?$"
_DOCUMENT = re.compile(rf"\.(txt|text|md|markdown|mdx|rst){_PACKED}", re.IGNORECASE)
_TABLE = re.compile(rf"\.(jsonl?|ndjson|csv|tsv|parquet){_PACKED}", re.IGNORECASE)
_TEXT_COLUMNS = ("contents", "text", "passage", "content", "body")
_ID_COLUMNS = ("id", "_id", "docid", "doc_id")
_LARGEST_DOCUMENT = 256 << 20
_PASSAGE_CHARS = 700  # about the 100 words of a wiki-18 passage
_HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
_BREAKS = (re.compile(r"\n\s*\n"), re.compile(r"(?<=[.!?])\s+|(?<=[\u3002\uff01\uff1f])"), re.compile(r"\s+"))


class Corpus:
    def __init__(self, location: str | Path, keep_empty: bool = False, encoding: str | None = None) -> None:
        """Vectors that were made elsewhere have a row for each passage, so they need `keep_empty`."""
        self.path, self._keep_empty = corpus_path(location), keep_empty
        self._encoding = encoding
        self._names = _chosen_names(self.path) if self.path.is_dir() else [""]

    def fingerprint(self) -> str:
        """A name for the files as they are stored, which is quicker to find than one for the passages."""
        # A document's name is its title, so it counts.
        files = [((self.path / name).name, name, file_fingerprint(self.path / name)) for name in self._names]
        return fingerprint([*files, self._encoding] if self._encoding else files)

    def file_bytes(self) -> int:
        """The size of its files, as they are stored."""
        return sum((self.path / name).stat().st_size for name in self._names)

    def could_hold(self, folder: Path) -> bool:
        """Whether files that are written to `folder` would become part of it."""
        own = (named_corpus(self.path) or self.path) if self.path.is_dir() else self.path
        return folder.resolve().is_relative_to(own.resolve())

    def __iter__(self) -> Iterator[Passage]:
        count, empty, first_empty = 0, 0, ""
        for name in self._names:
            for file in open_files(self.path / name, _is_readable):
                shown = PurePosixPath(name, file.name).as_posix() if name or file.name else self.path.name
                for passage, row in _passages(file, shown, self._encoding):
                    if self._keep_empty or passage.contents.strip('" \t\r\n'):
                        yield passage if passage.id else passage._replace(id=str(count))
                    else:
                        empty, first_empty = empty + 1, first_empty or (row.where if row else file.origin)
                    count += 1
        if count == empty:
            raise DataError(
                f"{self.path} holds no passages with text. A corpus is a table, or text and Markdown files."
            )
        if empty:
            warnings.warn(f"Empty passages are left out: {empty:,} of {count:,}, from {first_empty} on.", stacklevel=2)


def named_corpus(folder: Path) -> Path | None:
    """The `corpus.*` file or `corpus` folder of a folder that holds other things too."""
    found = sorted(path for path in folder.iterdir() if path.name.lower().partition(".")[0] == "corpus")
    found = [path for path in found if path.suffix.lower() not in (".index", ".faiss")]
    if len(found) > 1:
        raise DataError(f"{folder} holds both {found[0].name} and {found[1].name}. Keep one, or name the one you mean.")
    return found[0] if found else None


def _chosen_names(folder: Path) -> list[str]:
    if named := named_corpus(folder):
        return [f"{named.name}/{name}" for name in _chosen_names(named)] if named.is_dir() else [named.name]
    names = list_folder(folder)
    documents, tables = (list(filter(kind.search, names)) for kind in (_DOCUMENT, _TABLE))
    if tables and not any(map(is_table_name, documents)):  # a README beside tables is no passage
        return tables
    if tables:
        warnings.warn(f"{folder} is read as text files, so tables such as {tables[0]} are left out.", stacklevel=2)
    return documents


def _is_readable(name: str) -> bool:
    return is_table_name(name) and bool(_DOCUMENT.search(name) or _TABLE.search(name) or "." not in Path(name).name)


def _passages(file: File, name: str, encoding: str | None) -> Iterator[tuple[Passage, Row | None]]:
    if _DOCUMENT.search(name) and not file.head().lstrip(b"\xef\xbb\xbf").startswith(b'{"'):
        title = _DOCUMENT.sub("", PurePosixPath(name).name)
        pieces = cut(file.read_text(_LARGEST_DOCUMENT, encoding), title, has_headings=".t" not in name[-8:].lower())
        return ((Passage.titled(f"{name}#{number}", *piece), None) for number, piece in enumerate(pieces))
    return ((_passage_of(row), row) for row in rows_of(file, _TEXT_COLUMNS, encoding))


def _passage_of(row: Row) -> Passage:
    values = row.values
    column = next((name for name in _TEXT_COLUMNS if name in values), None)
    if column is None:
        raise DataError(f"{row.where}: a passage needs a contents or text column. It has: {', '.join(values):.200}.")
    if isinstance(values[column], dict | list):
        raise DataError(f"{row.where}: {column} must be text, not {values[column]!r:.40}.")
    passage_id = next((scalar(values[name]) for name in _ID_COLUMNS if name in values), "")
    title, text = scalar(values.get("title")), scalar(values[column])
    has_title = column == "contents" and text.lstrip('"').startswith(title)
    return Passage(passage_id, text) if has_title else Passage.titled(passage_id, title, text)


def cut(text: str, title: str, has_headings: bool) -> Iterator[tuple[str, str]]:
    """Each passage with its title: the document's, and that of its Markdown section."""
    for section_title, body in _sections(text, title) if has_headings else [(title, text)]:
        passage = ""
        for piece in _pieces(body, 0):
            if passage and len(passage) + len(piece) >= _PASSAGE_CHARS:
                yield section_title, passage
                passage = ""
            passage = f"{passage} {piece}".lstrip()
        if passage:
            yield section_title, passage


def _sections(text: str, title: str) -> Iterator[tuple[str, str]]:
    """A heading with nothing under it is its own text, unless it lives on in the titles that follow."""
    current, words, is_top, in_code = title, "", False, False
    lines: list[str] = []
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith("```")
        heading = None if in_code else _HEADING.fullmatch(line)
        if heading is None:
            lines.append(line)
            continue
        yield current, "\n".join(lines).strip() or ("" if is_top and heading[1] != "#" else words)
        words, is_top = heading[2].rstrip("# \t"), heading[1] == "#"
        title = words if is_top else title
        current, lines = title if is_top else f"{title}: {words}", []
    yield current, "\n".join(lines).strip() or words


def _pieces(text: str, level: int) -> Iterator[str]:
    if len(flat := " ".join(text.split())) <= _PASSAGE_CHARS:
        yield from filter(None, [flat])
    elif level == len(_BREAKS):
        yield from (flat[start : start + _PASSAGE_CHARS] for start in range(0, len(flat), _PASSAGE_CHARS))
    else:
        for part in _BREAKS[level].split(text):
            yield from _pieces(part, level + 1)
