import os
import platform
import sys
from importlib import import_module

from benchmarks.measure import SkippedError

BENCHMARKS = (
    "startup",
    "sokoban",
    "endpoint",
    "workers",
    "long_run",
    "alfworld",
    "webshop",
    "webshop_quality",
    "webshop_large",
    "math_tools",
    "grader",
    "search_quality",
    "search_large",
    "search_vectors",
    "search_server",
    "tools",
    "gateway",
    "workspaces",
    "env_server",
    "export",
    "viewer",
    "train_step",
    "balance",
    "asynchronous",
    "samplers",
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"Unknown benchmark {min(unknown)!r}. Choose from: {', '.join(BENCHMARKS)}.")
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    missed = 0
    for name in names or BENCHMARKS:
        print(f"\n{name}")
        try:
            for figure in import_module(f"benchmarks.{name}").run():
                print(f"  {figure}", flush=True)
                missed += not figure.met
        except SkippedError as reason:
            print(f"  skipped: {reason}")
    return 1 if missed else 0


sys.exit(main(sys.argv[1:]))
