"""`arlenvs data`."""

from typing import Annotated

import typer

from arlenvs.cli.arguments import AsJson
from arlenvs.cli.output import say, show, show_json, show_table
from arlenvs.datasets import catalogue

app = typer.Typer(no_args_is_help=True, help="List and download the catalogue's data sets.")


@app.command("list")
def list_command(as_json: AsJson = False) -> None:
    """List the data sets that --data knows by name."""
    rows = [_describe(dataset) for dataset in catalogue.CATALOGUE]
    if as_json:
        show_json(rows)
    else:
        keys = ("name", "env", "about", "gigabytes", "credit")
        cells = ((*(row[key] or "" for key in keys), "yes" if row["cached"] else "") for row in rows)
        show_table(("name", "environment", "about", "GB, if over 1", "credit", "cached"), cells)


@app.command("get")
def get_command(
    names: Annotated[list[str], typer.Argument(metavar="NAME...", help="Names from 'arlenvs data list'.")],
    as_json: AsJson = False,
) -> None:
    """Download data sets into the cache (ARLENVS_HOME), and print their folders."""
    datasets = [catalogue.named(name) for name in names]
    for dataset in datasets:
        folder = dataset.fetch(asked=True)
        if not as_json:
            say(f"{dataset.name}: {dataset.credit}", "dim")
            show(folder)
    if as_json:
        show_json([_describe(dataset) for dataset in datasets])


def _describe(dataset: catalogue.Dataset) -> dict[str, object]:
    about = {key: getattr(dataset, key) for key in ("name", "env", "about", "credit", "alias", "gigabytes")}
    return about | {"cached": dataset.entry.is_cached, "path": str(dataset.entry.folder)}
