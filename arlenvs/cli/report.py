"""The commands that read a run folder: `report` and `replay`."""

from collections.abc import Iterator, Mapping
from os.path import commonprefix
from pathlib import Path
from typing import Annotated, Any

import typer

import arlenvs
from arlenvs.cli.flags import AsJson, EnvOptions, OwnEnvs, RunFolder, rebuild_options
from arlenvs.cli.output import say, show, show_json, show_table

Json = Mapping[str, Any]

_QUOTED_CHARS = 120


def report(
    folders: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders.")],
    as_json: AsJson = False,
    html: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write one page to share.")] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Sum up runs. Given several, it also shows how each differs from the first, task by task."""
    first, *others = runs = [arlenvs.Run(folder) for folder in folders]
    if html:
        from arlenvs.serve.viewer.report import write_report

        held = write_report(folders, html, overwrite).values()
        say(f"Wrote {html}, with {sum(n for n, _ in held):,} of {sum(total for _, total in held):,} episodes in full.")
    summaries = [{"run": str(run.path)} | run.summary() for run in runs]
    differences = [arlenvs.compare(first, other) for other in others]
    if as_json:
        show_json({"runs": summaries, "differences": differences} if others else summaries[0])
        return
    for summary in summaries:
        show_summary(summary)
    for difference in differences:
        _show_difference(difference)


def show_summary(summary: Json) -> None:
    show(f"{summary['run']}: {summary['policy']}, protocol {summary['protocol']}", "bold")
    for env_id, env in summary["environments"].items():
        data = "built-in data, not the benchmark" if env["stand_in"] else env["data"]
        show(f"\n{env_id} on {data} (fingerprint {env['fingerprint']}), split {env['split']}", "bold")
        show_table(("", ""), _rows(env, summary["samples"]))
        metrics = [name for name in env["metrics"] if not name.startswith("calls/")]  # there may be dozens
        for tag, values in env["tags"].items():
            show()
            rows = (_tag_row(value, row, metrics) for value, row in values.items())
            show_table((tag, "episodes", "success", "score", *metrics), rows)
        if "leaderboard" in env:
            _show_leaderboard(env["leaderboard"], is_stand_in=env["stand_in"])
        if env["note"]:
            show(f"Note: {env['note']}", "dim")
    _show_warnings(summary)


def _show_leaderboard(board: Json, *, is_stand_in: bool) -> None:
    columns = [
        name
        for name in ("non_live", "live", "irrelevance", "multi_turn", "relevance", "overall")
        if board[name] is not None
    ]
    show("\nAs BFCL's leaderboard adds them up, where a category that was not run counts as 0:")
    show_table(columns, [[f"{board[name]:.1%}" for name in columns]])
    shares = ", ".join(f"{name} {share:.1%}" for name, share in board["not_run"].items())
    show(f"arlenvs does not run these parts of the overall score: {shares}.", "dim")
    if board["incomplete"] or is_stand_in:
        show("This run is not the whole benchmark, so it does not compare. For that, use --protocol bfcl.", "yellow")


def _tag_row(value: str, row: Json, metrics: list[str]) -> tuple[object, ...]:
    means = (f"{row['metrics'][name]:.3f}" if name in row["metrics"] else "" for name in metrics)
    return value, row["episodes"], _percent(row["success"]), _share(row["score"]), *means


def _rows(env: Json, samples: int) -> Iterator[tuple[str, str]]:
    yield (
        "episodes",
        f"{env['finished']} of {env['planned']} ({env['tasks']} tasks x {samples}), errors {env['errors']}",
    )
    if env["finished"]:
        yield "success", f"{_percent(env['success'])}  95% interval"
        if env["solved_tasks"] is not None:
            yield "tasks solved", f"{env['solved_tasks']} of {env['tasks']}"
        yield "score", _share(env["score"])
        yield from ((f"pass@{k}", f"{rate:.1%}") for k, rate in env["pass_at_k"].items())
        yield from ((f"maj@{k}", f"{rate:.1%}") for k, rate in env["maj_at_k"].items())
        yield "reward", f"{env['reward']:.2f}"
        yield from ((f"reward: {name}", _part(part)) for name, part in env["rewards"].items())
        yield "turns", f"{env['turns']:.1f}"
        if "model_calls" in env:
            yield "model calls", f"{env['model_calls']:.1f}"
        yield "stop reasons", ", ".join(f"{reason} {count}" for reason, count in env["stop_reasons"].items())
    if env["turns"]:
        yield "valid format", f"{env['valid_format']:.1%}"
        yield "valid command", f"{env['valid_command']:.1%}"
    tokens = env["tokens"]
    yield ("tokens", f"{tokens['prompt']:,} prompt, {tokens['completion']:,} completion" if tokens else "not counted")
    yield from ((name, f"{value:.3f}") for name, value in env["metrics"].items())
    yield from (("skipped in the data", f"{count}, {reason}") for reason, count in env["skipped"].items())
    for key, values in env["departures"].items():
        yield "departs in", f"{key}={values['run']} (protocol: {_or_unset(values['protocol'])})"


def _part(part: Json) -> str:
    counts = (f"{event} {count}" for event, count in ({"missing": part["missing"]} | part["counts"]).items() if count)
    return ", ".join(["none" if part["mean"] is None else f"{part['mean']:.3f}", *counts])


def _show_difference(difference: Json) -> None:
    show(f"Paired difference: {difference['second']} minus {difference['first']}", "bold")
    for env_id, env in difference["environments"].items():
        show(f"\n{env_id}, on {env['tasks']} shared tasks", "bold")
        points = "{:+.1f} points [{:+.1f}, {:+.1f}]  95% interval".format(
            *(100 * end for end in env["success"].values())
        )
        rows = [("success", points), ("score", "{mean:+.3f} [{low:+.3f}, {high:+.3f}]".format(**env["score"]))]
        rows += [(key, f"{_or_unset(was)} against {_or_unset(now)}") for key, (was, now) in env["settings"].items()]
        show_table(("", ""), rows)
    _show_warnings(difference)


def _show_warnings(result: Json) -> None:
    show()
    for warning in result["warnings"]:
        show(f"Warning: {warning}\n", "yellow")


def _percent(estimate: Json) -> str:
    return "{mean:.1%} [{low:.1%}, {high:.1%}]".format(**estimate)


def _share(estimate: Json) -> str:
    return "{mean:.3f} [{low:.3f}, {high:.3f}]".format(**estimate)


def _or_unset(value: object) -> object:
    return "unset" if value is None else value


def replay(run: RunFolder, option: EnvOptions = None, env: OwnEnvs = None, as_json: AsJson = False) -> None:
    """Play a run's commands again, and confirm every observation and reward. Exits 1 if any differs."""
    result = arlenvs.replay(run, options=rebuild_options(env, option))
    (show_json if as_json else _show_replay)(result)
    if not result["confirmed"]:
        raise typer.Exit(1)


def _show_replay(result: dict[str, Any]) -> None:
    for example in result["examples"]:
        show("{env} {task_id}, sample {sample}, turn {turn}: the {kind} differs.".format(**example), "bold")
        recorded = repr(example["recorded"])
        replayed = repr(example["replayed"])
        start = max(len(commonprefix([recorded, replayed])) - _QUOTED_CHARS // 2, 0)  # noqa: RUF071 (not paths)
        for label, text in (("recorded", recorded), ("replayed", replayed)):
            show(f"  {label}: {'...' if start else ''}{text[start : start + _QUOTED_CHARS]}")
    for place in result["damaged"]:
        show(f"{place} is damaged or repeated, and could not be checked.", "yellow")
    differing = {kind: count for kind, count in result["differing"].items() if count}
    show(
        "{matching} of {episodes} episodes play as recorded ({turns} turns in all).".format(**result),
        "green" if result["confirmed"] else "red",
    )
    if result["episodes"] < result["planned"]:
        show(f"The run is incomplete: {result['planned']} were planned. The rest may have been losses.", "yellow")
    for kind, count in differing.items():
        show(f"Episodes with a differing {kind}: {count}.")
    if list(differing) == ["tool output"]:
        show("The results are the same. A program may print a time or an address, and a retriever may have changed.")
