"""`audit`."""

from typing import Any, get_args

import click

from onbeat.api.records import AuditEntry, AuditSubject
from onbeat.cli.completion import schedule_names, workflow_names
from onbeat.cli.connection import connect
from onbeat.cli.output import joined, output_option, show_list
from onbeat.cli.wording import clipped
from onbeat.core.values import as_text

_LONGEST_VALUE = 40
_MOST_VALUES = 6


@click.command()
@click.option("--schedule", metavar="REF", shell_complete=schedule_names, help="Only this schedule and its runs.")
@click.option(
    "--workflow", metavar="NAME", shell_complete=workflow_names, help="Only this workflow, its schedules and its runs."
)
@click.option("--subject", type=click.Choice(get_args(AuditSubject)), help="Only things of this kind.")
@click.option("--name", metavar="NAME", help="Only what has this name.")
@click.option("--by", metavar="WHO", help="Only what this key or user did.")
@click.option("--since", metavar="DURATION", help="Only this recent, such as 7d.")
@click.option("--limit", type=click.IntRange(min=1), default=100, show_default=True, help="How many to list.")
@output_option
def audit(output: str, **filters: Any) -> None:
    """Show who changed what, newest first. -o json has every value in full.

    \b
    Example:
      onbeat audit --schedule nightly --since 7d
    """
    show_list(
        connect().audit.list(**filters),
        output,
        {
            "WHEN": lambda entry: entry["at"][:19] + "Z",
            "WHO": lambda entry: entry["by"],
            "DID": lambda entry: f"{entry['action']} {entry['subject']}",
            "NAME": lambda entry: entry["name"],
            "VALUES": _values,
        },
        "No such changes are on record.",
    )


def _values(entry: AuditEntry) -> str:
    before, after = entry["before"] or {}, entry["after"] or {}
    parts = [
        f"{key}: " + " -> ".join(_brief(side[key]) for side in (before, after) if key in side)
        for key, value in (before | after).items()
        if (before and after) or (key != "name" and value not in (None, [], {}))
    ]
    return joined([*parts[:_MOST_VALUES], "..." * (len(parts) > _MOST_VALUES)])


def _brief(value: Any) -> str:
    return "none" if value is None else clipped(" ".join(as_text(value).split()), _LONGEST_VALUE) or ""
