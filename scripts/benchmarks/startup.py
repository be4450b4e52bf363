"""What `import arlenvs` adds to Gymnasium's own import."""

from collections.abc import Iterator

from benchmarks.measure import Figure, duration, startup_seconds


def run() -> Iterator[Figure]:
    ours, gymnasium = startup_seconds("import arlenvs", "import gymnasium")
    detail = f"{duration(ours)} against {duration(gymnasium)}"
    yield Figure("import arlenvs over import gymnasium", ours / gymnasium, detail, at_most=1.5)
