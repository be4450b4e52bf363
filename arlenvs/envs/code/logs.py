"""Reading each test's outcome from a runner's output, under the names that the benchmarks' rows use.

Those names came from the benchmarks' own parsers, with their quirks, such as an id that is cut at its first space.
"""

import re
from collections.abc import Callable, Iterator

# A test's name and its status, in the order of the log. A name may come more than once.
Outcomes = Iterator[tuple[str, str]]
Reader = Callable[[str], Outcomes]

PASSING = ("PASSED", "XFAIL")
FAILING = ("FAILED", "ERROR")

_STATUSES = (*PASSING, *FAILING, "SKIPPED")
_VERBOSE_LINE = re.compile(rf"^(\S+)[^\S\n]+({'|'.join(_STATUSES)})", re.MULTILINE)
_SUMMARY_LINE = re.compile(r"^(PASSED|FAILED|ERROR) (\S+?::[^\s\[]+(?:\[.*?\](?= - |$))?)", re.MULTILINE)
_R2E_STATUS = re.compile("PASSED|FAILED|ERROR")
_SKIP_COUNT = re.compile(r"\[\d+\]")
_COLOUR = re.compile(r"\[\d+m|[\x01-\x1f]")
_UNITTEST_PASS = re.compile(r"(.*) \.\.\. (?:ok| ?OK)")
_UNITTEST_FAILURES = {"FAIL": "FAILED", "ERROR": "ERROR"}
_SYMPY_STATUSES = {"ok": "PASSED", "F": "FAILED", "E": "ERROR"}
# Django's own output runs into the names of these two.
_DJANGO_VERSION_TEST = "--version is equivalent to version"
_DJANGO_MIGRATION = "Applying sites.0002_alter_domain_unique..."


def pytest_summary(log: str) -> Outcomes:
    """The lines of `pytest -rA`, with each id cut at its first space."""
    for line in log.split("\n"):
        words = (line.replace(" - ", " ") if line.startswith("FAILED") else line).split(maxsplit=2)
        if line.startswith(_STATUSES) and _names_a_test(words):
            yield words[1], words[0]


def pytest_short_paths(log: str) -> Outcomes:
    """The same, where a parameter that is an absolute path keeps only its last part."""
    for name, status in pytest_summary(log):
        test, _, rest = name.partition("[")
        parameter, bracket, _ = rest.rpartition("]")
        if parameter.startswith("/") and not parameter.startswith("//") and "*" not in parameter:
            parameter = parameter[parameter.rindex("/") :]
        yield f"{test}[{parameter}]" if bracket else name, status


def pytest_whole_ids(log: str) -> Outcomes:
    """The same with spaces kept and colours dropped, and also the lines of old releases, which end in the status."""
    for coloured in log.split("\n"):
        line = _COLOUR.sub("", coloured)
        if line.startswith(_STATUSES):
            words = (line.partition(" - ")[0] if line.startswith("FAILED") else line).split()
            if _names_a_test(words):
                yield " ".join(words[1:]), words[0]
        elif line.endswith(_STATUSES) and len(words := line.split()) > 1:
            yield " ".join(words[:-1]), words[-1]


def pytest_verbose(log: str) -> Outcomes:
    """The lines of `pytest --verbose`, as SWE-smith reads them."""
    return ((match[1], match[2]) for match in _VERBOSE_LINE.finditer(log))


def matplotlib(log: str) -> Outcomes:
    return pytest_summary(log.replace("MouseButton.LEFT", "1").replace("MouseButton.RIGHT", "3"))


def seaborn(log: str) -> Outcomes:
    for line in log.split("\n"):
        words = line.split(maxsplit=2)
        if len(words) < 2:
            continue
        if line.startswith("FAILED"):
            yield words[1], "FAILED"
        elif " PASSED " in line:
            yield from [(words[0], "PASSED")] if words[1] == "PASSED" else ()
        elif line.startswith("PASSED"):
            yield words[1], "PASSED"


def unittest_verbose(log: str) -> Outcomes:
    """The lines of `unittest -v` and of Django's runner. A test with a docstring goes by its first line."""
    begun = None  # a test that prints has its "ok" on a later line
    for line in map(str.strip, log.split("\n")):
        if _DJANGO_VERSION_TEST in line:
            yield _DJANGO_VERSION_TEST, "PASSED"
        if " ... " in line:
            begun = line.partition(" ... ")[0]
        if passed := _UNITTEST_PASS.fullmatch(line):
            is_run_into = line.startswith(f"{_DJANGO_MIGRATION}test_no_migrations")
            yield passed[1].removeprefix(_DJANGO_MIGRATION if is_run_into else ""), "PASSED"
        if " ... skipped" in line:
            yield line.partition(" ... skipped")[0], "SKIPPED"
        for word, status in _UNITTEST_FAILURES.items():
            if line.endswith(f" ... {word}"):
                yield line.partition(f" ... {word}")[0], status
            if line.startswith(f"{word}:") and len(words := line.split()) > 1:
                yield words[1], status
        if line.startswith("ok") and begun is not None:
            yield begun, "PASSED"


def sympy(log: str) -> Outcomes:
    """The lines of SymPy's `bin/test --verbose`, which name only the function."""
    for line in map(str.strip, log.split("\n")):
        _, space, last = line.rpartition(" ")
        if line.startswith("test_") and space and last in _SYMPY_STATUSES:
            yield line.split()[0], _SYMPY_STATUSES[last]


def r2e_gym(log: str) -> Outcomes:
    """The summary of `pytest -rA`, where a name has lost its file, and has dots in place of `::`."""
    summaries = log.split("short test summary info")[1:2]
    for line in "".join(summaries).strip().split("\n"):
        if status := _R2E_STATUS.search(line):  # the first, since a failure's message may hold another
            yield r2e_name(".".join(line.split("::")[1:])), status[0]


def r2e_name(name: str) -> str:
    return re.sub(r"\x1b\[\d+m", "", name).partition(" - ")[0]


def whole_names(log: str) -> Outcomes:
    """One name for each test of pytest or unittest, as `arlenvs bugs` writes them."""
    if "short test summary info" not in log:
        return ((name, status) for name, status in unittest_verbose(log) if " " in name)
    summary = log.rpartition("short test summary info")[2]
    return ((match[2], match[1]) for match in _SUMMARY_LINE.finditer(summary))


def any_runner(log: str) -> Outcomes:
    """For a repository that no benchmark knows, whose rows may have any of these names."""
    for reader in (pytest_verbose, pytest_summary, pytest_whole_ids, unittest_verbose):
        yield from reader(log)


# By the names that SWE-bench's rows give in `log_parser`, after "parse_log_", or else by the repository's.
_READERS: dict[str, Reader] = {
    **dict.fromkeys(("pytest", "astroid", "flask", "marshmallow", "pvlib", "pvlib-python"), pytest_summary),
    **dict.fromkeys(("pyvista", "sqlfluff", "xarray"), pytest_summary),
    **dict.fromkeys(("pytest_options", "pydicom", "requests", "pylint"), pytest_short_paths),
    **dict.fromkeys(("pytest_v2", "astropy", "scikit", "scikit-learn", "sphinx"), pytest_whole_ids),
    "django": unittest_verbose,
    "matplotlib": matplotlib,
    "seaborn": seaborn,
    "sympy": sympy,
}


def reader_named(name: str) -> Reader | None:
    return _READERS.get(name.removeprefix("parse_log_"))


def _names_a_test(words: list[str]) -> bool:
    """`SKIPPED [3] file.py:7: reason` counts tests, and names none."""
    return len(words) > 1 and not (words[0] == "SKIPPED" and _SKIP_COUNT.fullmatch(words[1]))
