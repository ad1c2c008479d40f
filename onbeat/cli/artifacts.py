"""`runs artifacts`."""

import os
from collections import Counter
from pathlib import Path

import click

from onbeat.api.records import Artifact
from onbeat.cli.completion import run_ids
from onbeat.cli.connection import connect
from onbeat.cli.output import output_option, show, show_list
from onbeat.cli.terminal import plain, say
from onbeat.core.errors import Invalid


@click.command()
@click.argument("run_id", metavar="RUN", shell_complete=run_ids)
@click.argument("name", metavar="[NAME]", required=False)
@click.option("--to", metavar="PATH", help="The file or folder to fetch to, or - for stdout.")
@click.option("--step", metavar="ID", help="Only this step's.")
@click.option("--item", metavar="N", type=click.IntRange(0), help="Only those of this item of a for_each, from 0.")
@output_option
def artifacts(run_id: str, name: str | None, to: str | None, step: str | None, item: int | None, output: str) -> None:
    """List a run's artifacts, or fetch one by NAME. With --to and no NAME, fetch them all into that folder.

    \b
    Examples:
      onbeat runs artifacts run-01k5
      onbeat runs artifacts run-01k5 report.csv --to /tmp
    """
    runs = connect().runs
    if name is None and to == "-":
        raise click.UsageError("Give the NAME of the one to write to stdout.")
    if name is not None and to == "-":
        for part in runs.read_artifact(run_id, name, step=step, item=item):
            click.echo(part, nl=False)
        return
    if name is not None:
        paths = [runs.download(run_id, name, to or ".", step=step, item=item)]
    elif to is not None:
        found = runs.artifacts(run_id, step=step, item=item)
        is_flat = max(Counter(each["name"] for each in found).values(), default=1) == 1
        paths = [
            runs.download(run_id, each["name"], _folder(to, each, is_flat), step=each["step"], item=each["item"])
            for each in found
        ]
    else:
        _print(runs.artifacts(run_id, step=step, item=item), output)
        return
    show(list(map(str, paths)), output, lambda texts: say("\n".join(map(plain, texts)) or "It has no artifacts."))


def _folder(root: str, artifact: Artifact, is_flat: bool) -> str:
    """If two have one name, each goes under its step and item."""
    parts = [] if is_flat else [str(part) for part in (artifact["step"], artifact["item"]) if part is not None]
    if any(part == ".." or Path(part).name != part for part in parts):
        raise Invalid(f"{artifact['step']!r} cannot be the name of a folder")
    return os.path.join(root, *parts, "")


def _print(found: list[Artifact], output: str) -> None:
    show_list(
        found,
        output,
        {
            "NAME": lambda artifact: artifact["name"],
            "STEP": lambda artifact: artifact["step"],
            "ITEM": lambda artifact: artifact["item"],
            "BYTES": lambda artifact: f"{artifact['size']:,}",
        },
        "It has no artifacts.",
    )
