"""Runs as a terminal shows them: the table first, and then a few lines for each environment."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from arlenvs.analysis.table import Entry, Table, make_table, tag_values
from arlenvs.analysis.table_text import percents, spending, spending_headings
from arlenvs.cli.output import fitted_width, show, show_fitted_table, show_wrapped
from arlenvs.runs.run import Run

Json = Mapping[str, Any]

_NAME_WIDTH = 24
_HEADING_WIDTH = 16
_GAP = 3
_SHORT_TAGS = 3
_SHORT_METRICS = 6
_SHORT_SETTING = 60


def table_entry(run: Run, summary: Json, name: str) -> Entry:
    """A run as a table takes it."""
    identities = {env_id: each.identity() | each.services for env_id, each in run.manifest.environments.items()}
    return Entry(name, summary, identities, is_branched=bool(run.manifest.branched_from))


def show_run(run: Run, summary: Json) -> None:
    """What a command prints of the run that it has just played or scored."""
    show_results(make_table([table_entry(run, summary, summary["run"])]))
    show()
    show_summary(summary, is_full=False)
    show_way_on([summary])


def show_results(table: Table) -> None:
    """The table, in as many blocks of columns as it takes to fit."""
    runs = _told_apart([row.name for row in table.rows])
    names = [f"{run}\n{_ending(row.policy)}" for run, row in zip(runs, table.rows, strict=True)]
    cells = (
        [
            cell and "{}{marks}\n{} to {}".format(*percents(cell), marks=cell.marks and f" ({cell.marks})")
            for cell in row.cells
        ]
        + spending(table, row)
        for row in table.rows
    )
    headings = (textwrap.fill(heading, _HEADING_WIDTH) for heading in (*table.headings, *spending_headings(table)))
    room, blocks = fitted_width() - _width(names), list[list[list[str]]]()
    for column in ([text or "" for text in column] for column in zip(headings, *cells, strict=True)):
        if not blocks or sum(_width(each) + _GAP for each in (*blocks[-1], column)) > room:
            blocks.append([])
        blocks[-1].append(column)
    for block in blocks:
        head, *rows = zip(["run", *names], *block, strict=True)
        show_fitted_table(head, rows)
        show()
    show_wrapped(" ".join([table.caption, *(f"({mark}) {note}" for mark, note in table.notes.items())]), "dim")


def show_summary(summary: Json, *, is_full: bool) -> None:
    """Each environment's figures, and the run's warnings. Only a full one has a table for each tag."""
    show_wrapped(f"{summary['run']}: {summary['policy']}, protocol {summary['protocol']}", "bold")
    for env_id, env in summary["environments"].items():
        data = "built-in data, not the benchmark" if env["stand_in"] else env["data"]
        show()
        show_wrapped(f"{env_id} on {data} (fingerprint {env['fingerprint']}), split {env['split']}", "bold")
        show_fitted_table(("", ""), _rows(env_id, env, summary["samples"], is_full))
        for tag, values in env["tags"].items() if is_full else ():
            show()
            _show_breakdown(env_id, tag, values)
        if "leaderboard" in env and (is_full or not env["stand_in"]):
            _show_leaderboard(env["leaderboard"], is_stand_in=env["stand_in"])
        if env["note"]:
            show_wrapped(f"Note: {env['note']}", "dim")
    _show_warnings(summary)


def show_way_on(summaries: Sequence[Json]) -> None:
    """The commands that tell more than a short report."""
    envs = [env for summary in summaries for env in summary["environments"].values()]
    if any(env["tags"] for env in envs):
        show("'arlenvs report RUN --full' has every tag and metric.", "dim")
    if any(env["failures"] for env in envs):
        show("Where there is a solver, 'arlenvs diagnose RUN' finds the turn at which each episode was lost.", "dim")


def counts_text(counts: Mapping[str, int]) -> str:
    """As in "loop 3, dead_end 1"."""
    return ", ".join(f"{name} {count:,}" for name, count in counts.items())


def _told_apart(paths: Sequence[str]) -> list[str]:
    """Their endings. Where those are alike, as in a study, the folders that all of them end with are left out."""
    endings = list(map(_ending, paths))
    heads, _, tails = zip(*(path.rpartition("/") for path in paths), strict=True)
    if len(set(endings)) < len(set(paths)) and len(set(tails)) == 1 and all(heads):
        return _told_apart(heads)
    return endings


def _ending(name: str) -> str:
    """The end of a path or of a model's name is what tells it from the others."""
    text = " ".join(name.split())
    return text if len(text) <= _NAME_WIDTH else f"...{text[3 - _NAME_WIDTH :]}"


def _width(texts: Sequence[str]) -> int:
    return max(len(line) for text in texts for line in text.split("\n"))


def _show_breakdown(env_id: str, tag: str, values: Json) -> None:
    # There may be dozens of counts of calls.
    metrics = sorted({name for row in values.values() for name in row["metrics"] if not name.startswith("calls/")})

    def row(value: str, name: str) -> list[object]:
        own = values[value]
        means = ", ".join(f"{metric} {own['metrics'][metric]:.3f}" for metric in metrics if metric in own["metrics"])
        return [name, own["episodes"], _percent(own["success"]), _share(own["score"]), *[means] * bool(metrics)]

    rows = (row(*named) for named in tag_values(env_id, tag, list(values)).items())
    show_fitted_table((tag, "episodes", "success", "score", *["metrics"] * bool(metrics)), rows)


def _show_leaderboard(board: Json, *, is_stand_in: bool) -> None:
    columns = [
        name
        for name in ("non_live", "live", "irrelevance", "multi_turn", "relevance", "overall")
        if board[name] is not None
    ]
    show("\nAs BFCL's leaderboard adds them up, where a category that was not run counts as 0:")
    show_fitted_table(columns, [[f"{board[name]:.1%}" for name in columns]])
    shares = ", ".join(f"{name} {share:.1%}" for name, share in board["not_run"].items())
    show_wrapped(f"arlenvs does not run these parts of the overall score: {shares}.", "dim")
    if board["incomplete"] or is_stand_in:
        show_wrapped(
            "This run is not the whole benchmark, so it does not compare. For that, use --protocol bfcl.", "yellow"
        )


def _rows(env_id: str, env: Json, samples: int, is_full: bool) -> Iterator[tuple[str, str]]:
    planned = f"{env['finished']} of {env['planned']} ({env['tasks']} tasks x {samples})"
    yield "episodes", f"{planned}, errors {env['errors']}"
    if env["finished"]:
        yield from _outcome_rows(env)
    if env["turns"]:
        calls = f", model calls {env['model_calls']:.1f}" if "model_calls" in env else ""
        valid = f"valid format {env['valid_format']:.1%}, valid command {env['valid_command']:.1%}"
        yield "turns", f"{env['turns']:.1f}{calls}, {valid}"
    if tokens := env["tokens"]:
        yield "tokens", f"{tokens['prompt']:,} prompt, {tokens['completion']:,} completion"
    if metrics := [f"{name} {value:.3f}" for name, value in env["metrics"].items()]:
        yield "metrics", ", ".join(metrics if is_full else _first(metrics, _SHORT_METRICS))
    varied = [(tag, values) for tag, values in env["tags"].items() if len(values) > 1 and not is_full]
    for tag, values in varied[:_SHORT_TAGS]:
        yield f"by {tag}", _extremes(tag_values(env_id, tag, list(values)), values)
    yield from (("skipped in the data", f"{count}, {reason}") for reason, count in env["skipped"].items())
    for key, values in env["departures"].items():
        used = str(values["run"])
        used = used if is_full or len(used) <= _SHORT_SETTING else f"{used[:_SHORT_SETTING]}..."
        yield "departs in", f"{key}={used} (protocol: {_or_unset(values['protocol'])})"


def _outcome_rows(env: Json) -> Iterator[tuple[str, str]]:
    yield "success", f"{_percent(env['success'])}, score {_share(env['score'])}, reward {env['reward']:.2f}"
    if env["solved_tasks"] is not None:
        yield "tasks solved", f"{env['solved_tasks']} of {env['tasks']}"
    rates = [f"{kind}@{k} {rate:.1%}" for kind in ("pass", "maj") for k, rate in env[f"{kind}_at_k"].items()]
    if len(rates) > 1:  # pass@1 alone is the success
        yield "of several", ", ".join(rates)
    yield from ((f"reward: {name}", _part(part)) for name, part in env["rewards"].items())
    if env["failures"]:
        yield "failures", counts_text(env["failures"])
    yield "stop reasons", counts_text(env["stop_reasons"])


def _first(items: list[str], most: int) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most} more"]


def _extremes(names: Mapping[str, str], values: Json) -> str:
    rates = {name: values[value]["success"]["mean"] for value, name in names.items()}
    low, high = min(rates, key=rates.__getitem__), max(rates, key=rates.__getitem__)
    if rates[low] == rates[high]:
        return f"{rates[low]:.1%} in all {len(rates)}"
    return f"{len(rates)} values, from {rates[low]:.1%} ({low}) to {rates[high]:.1%} ({high})"


def _part(part: Json) -> str:
    counts = (f"{event} {count}" for event, count in ({"missing": part["missing"]} | part["counts"]).items() if count)
    return ", ".join(["none" if part["mean"] is None else f"{part['mean']:.3f}", *counts])


def show_difference(difference: Json) -> None:
    """How one run differs from another, task by task."""
    show_wrapped(f"Paired difference: {difference['second']} minus {difference['first']}", "bold")
    for env_id, env in difference["environments"].items():
        show(f"\n{env_id}, on {env['tasks']} shared tasks", "bold")
        points = "{:+.1f} points [{:+.1f}, {:+.1f}]  95% interval".format(
            *(100 * end for end in env["success"].values())
        )
        rows = [("success", points), ("score", "{mean:+.3f} [{low:+.3f}, {high:+.3f}]".format(**env["score"]))]
        rows += [(key, f"{_or_unset(was)} against {_or_unset(now)}") for key, (was, now) in env["settings"].items()]
        show_fitted_table(("", ""), rows)
    _show_warnings(difference)


def _show_warnings(result: Json) -> None:
    show()
    for warning in result["warnings"]:
        show_wrapped(f"Warning: {warning}", "yellow")
        show()


def _percent(estimate: Json) -> str:
    return "{mean:.1%} [{low:.1%}, {high:.1%}]".format(**estimate)


def _share(estimate: Json) -> str:
    return "{mean:.3f} [{low:.3f}, {high:.3f}]".format(**estimate)


def _or_unset(value: object) -> object:
    return "unset" if value is None else value
