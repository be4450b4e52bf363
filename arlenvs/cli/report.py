"""The commands that read a run folder: `report`, `diagnose` and `replay`."""

import math
import sys
from collections.abc import Mapping
from os.path import commonprefix
from pathlib import Path
from statistics import median_low
from typing import Annotated, Any

from typer import Argument, Exit, Option

import arlenvs
from arlenvs._support.settings import given
from arlenvs.cli.flags import AsJson, EnvOptions, OwnEnvs, RunFolder, rebuild_options
from arlenvs.cli.output import say, show, show_fitted_table, show_json, show_wrapped
from arlenvs.errors import OptionError, unknown

Json = Mapping[str, Any]

_QUOTED_CHARS = 120
_CITED_EPISODES = 3
_SHOWN_GROUPS = 12


def report(
    folders: Annotated[list[Path], Argument(metavar="RUN...", help="Run folders.")],
    format: Annotated[str | None, Option(help="Print only the table, as markdown, latex or csv.")] = None,
    by: Annotated[str | None, Option(metavar="TAG", help="Give the table a column for each value of this tag.")] = None,
    metric: Annotated[str, Option(help="What the table holds: success or score.")] = "success",
    price: Annotated[
        list[str] | None, Option(metavar="[MODEL=]IN,OUT", help="Of a million prompt and reply tokens, for the cost.")
    ] = None,
    full: Annotated[bool, Option("--full", help="Show every tag and metric.")] = False,
    as_json: AsJson = False,
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write one page to share.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace FILE if it exists.")] = False,
) -> None:
    """Sum up runs in a table. Given several, it also shows how each differs from the first, task by task."""
    from arlenvs.analysis.table import make_table
    from arlenvs.analysis.table_text import FORMATS
    from arlenvs.cli.summary import show_difference, show_results, show_summary, show_way_on, table_entry

    if format is not None and format.lower() not in FORMATS:
        raise OptionError(unknown("format", format, FORMATS))
    if format and as_json:
        raise OptionError("Give either --format or --json.")
    first, *others = runs = [arlenvs.Run(folder) for folder in folders]
    summaries = [{"run": str(run.path)} | run.summary() for run in runs]
    entries = list(map(table_entry, runs, summaries, _short_names(folders)))
    table = make_table(entries, metric=metric.lower(), by=by, prices=dict(map(_price, price or ())))
    if price and (unpriced := [row.name for row in table.rows if row.cost is None]):
        say(f"Warning: there is no price, or there are no token counts, for {', '.join(unpriced)}.", "yellow")
    if html:
        from arlenvs.serve.viewer.report import write_report

        held = write_report(folders, html, overwrite).values()
        say(f"Wrote {html}, with {sum(n for n, _ in held):,} of {sum(total for _, total in held):,} episodes in full.")
    if format:
        sys.stdout.write(FORMATS[format.lower()](table))
        for entry in entries:
            for warning in entry.summary["warnings"]:
                say(f"Warning: {entry.name}, {warning}", "yellow")
        return
    differences = [arlenvs.compare(first, other) for other in others]
    if as_json:
        show_json({"runs": summaries, "differences": differences} if others else summaries[0])
        return
    show_results(table)
    show()
    for summary in summaries:
        show_summary(summary, is_full=full)
    for difference in differences:
        show_difference(difference)
    if not full:
        show_way_on(summaries)


def _short_names(folders: list[Path]) -> list[str]:
    """As few of their last parts as tell the folders apart."""
    paths = [folder.absolute().parts for folder in folders]
    depths = range(1, max(map(len, paths)) + 1)
    depth = next(depth for depth in depths if len({path[-depth:] for path in paths}) == len(set(paths)))
    return [Path(*path[-depth:]).as_posix() for path in paths]


def _price(item: str) -> tuple[str, tuple[float, float]]:
    model, _, amounts = item.rpartition("=")
    try:
        read, written = map(float, amounts.split(","))
    except ValueError:
        read = written = math.nan
    if not (0 <= read < math.inf and 0 <= written < math.inf):
        raise OptionError(f"--price takes what a million prompt and reply tokens cost, as in 0.15,0.6, not {item!r}.")
    return model, (read, written)


def diagnose(
    run: RunFolder,
    model: Annotated[str | None, Option(help="Also ask this model, at an OpenAI-compatible endpoint.")] = None,
    question: Annotated[str | None, Option(help="What to ask of every episode; why it failed, if unset.")] = None,
    base_url: Annotated[str | None, Option(help="The endpoint. The default is $OPENAI_BASE_URL.")] = None,
    api_key_env: Annotated[str | None, Option(help="The variable that holds the key, if not OPENAI_API_KEY.")] = None,
    max_tokens: Annotated[int | None, Option(help="The most tokens in one reply.")] = None,
    limit: Annotated[int, Option(help="The most episodes to ask about.")] = 200,
    concurrency: Annotated[int, Option(help="Questions at a time.")] = 8,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    as_json: AsJson = False,
) -> None:
    """Find why episodes failed: the turn at which each was lost, and the turns that it wasted."""
    from arlenvs.policies.endpoint import key_from

    if model is None and (base_url or api_key_env or max_tokens):
        raise OptionError("--base-url, --api-key-env and --max-tokens go with --model.")
    asked = None
    if model:
        asked = arlenvs.Endpoint(model, base_url, api_key=key_from(api_key_env), **given(max_tokens=max_tokens))
    options = rebuild_options(env, option)
    result = arlenvs.diagnose(
        run, model=asked, question=question, limit=limit, concurrency=concurrency, options=options
    )
    (show_json if as_json else _show_diagnosis)(result)


def _show_diagnosis(result: Json) -> None:
    """Turns are numbered from 1 here, as in the viewer."""
    from arlenvs.cli.summary import counts_text

    for env_id, env in result["environments"].items():
        show(f"{env_id}: {sum(env['failures'].values()):,} of {env['finished']:,} episodes failed", "bold")
        rows = [("failures", counts_text(env["failures"]))] if env["failures"] else []
        if "problem" in env:
            rows.append(("not played again", env["problem"]))
        elif "fatal_turns" not in env:
            rows += [("solver", "none here, so no turn is judged")] * bool(env["finished"])
        elif env["judged_turns"]:
            wasted, judged = env["wasted_turns"], env["judged_turns"]
            rows.append(("wasted turns", f"{wasted:,} of {judged:,} ({wasted / judged:.1%}) came no nearer to a win"))
        if fatal := [int(turn) + 1 for turn, count in env.get("fatal_turns", {}).items() for _ in range(count)]:
            spread = f"from turn {min(fatal)} to {max(fatal)}, with the median at {median_low(fatal)}"
            spread = spread if len(set(fatal)) > 1 else f"always at turn {fatal[0]}"
            rows.append(("fatal turn", f"found in {len(fatal):,} episodes, {spread}"))
        if env.get("without_fatal_turn"):
            why = "could still be won at their end, never could, or are beyond the solver"
            rows.append(("no fatal turn", f"{env['without_fatal_turn']:,} episodes, which {why}"))
        for each in env.get("examples", ()):
            where = f"{each['task_id']} #{each['sample']}, turn {each['turn'] + 1}"
            rows.append(
                ("for example", f"{where}: {' '.join(each['command'].split())[:_QUOTED_CHARS] or 'no command'}")
            )
        show_fitted_table(("", ""), rows)
        show()
    if result["answers"]:
        _show_answers(result["answers"])
    if any(env.get("fatal_turns") for env in result["environments"].values()):
        show_wrapped(f"'arlenvs view {result['run']}' marks each fatal turn.", "dim")


def _show_answers(answers: Json) -> None:
    def cited(episode: Json) -> str:
        turns = ", ".join(str(turn + 1) for turn in episode["turns"])
        return f"{episode['task_id']} #{episode['sample']}" + (f", turn {turns}" if turns else "")

    groups = answers["groups"]
    show_wrapped(f"{answers['question']} {answers['model']} was asked of {answers['asked']:,} episodes.", "bold")
    rows = (
        (group["name"], group["count"], "\n".join(map(cited, group["episodes"][:_CITED_EPISODES])))
        for group in groups[:_SHOWN_GROUPS]
    )
    show_fitted_table(("answer", "episodes", "for example"), rows)
    if len(groups) > _SHOWN_GROUPS:
        show(f"--json has {len(groups) - _SHOWN_GROUPS:,} smaller groups more.", "dim")
    if answers["unreadable"]:
        show(f"{answers['unreadable']:,} episodes got no readable answer. The same command asks again.", "yellow")
    show()


def replay(
    run: RunFolder,
    option: EnvOptions = None,
    env: OwnEnvs = None,
    strict: Annotated[bool, Option("--strict", help="Exit 1 for an incomplete run too.")] = False,
    as_json: AsJson = False,
) -> None:
    """Play a run's commands again, and confirm every observation and reward. Exits 1 if any differs."""
    result = arlenvs.replay(run, options=rebuild_options(env, option))
    (show_json if as_json else _show_replay)(result)
    if not result["confirmed"] or (strict and result["episodes"] < result["planned"]):
        raise Exit(1)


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
