"""`status`, `maintenance`, `backup` and `restore`."""

import os
from pathlib import Path

import click

from onbeat.api.records import Instance, Status
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.output import joined, output_option, print_fields, print_table, show
from onbeat.cli.parameters import PATH
from onbeat.cli.terminal import tell
from onbeat.cli.wording import clipped, relative
from onbeat.core.errors import Conflict
from onbeat.core.wording import counted


@click.command()
@output_option
def status(output: str) -> None:
    """Show instances and their workers, the backlog, failing schedules and failed handlers.

    \b
    Example:
      onbeat status -o json
    """
    show(connect().status(), output, _print_status)


@click.command()
@click.argument("state", type=click.Choice(["on", "off"]))
def maintenance(state: str) -> None:
    """Stop or restart all ticking, without touching any schedule's own pause.

    Deadlines that pass meanwhile follow each schedule's misfire policy. Runs in progress go on.

    \b
    Example:
      onbeat maintenance on
    """
    client = connect()
    client.maintenance(state == "on")
    if state == "on":
        tell("Maintenance is on. No schedule fires until `onbeat maintenance off`.")
    else:
        tell("Maintenance is off.")
        warn_unless_ticking(client, about_schedules=True)


@click.command()
@click.argument("file", type=PATH)
def backup(file: str) -> None:
    """Copy the SQLite home to one private FILE, even while a server runs.

    The file holds the key to your secrets. With ONBEAT_URL, FILE is a path on the server's machine.

    \b
    Example:
      onbeat backup /var/backups/onbeat.db
    """
    client = connect()
    client.backup(file)
    where = " on the server" if client.is_remote else ""
    tell(f"Backed up to {file}{where}. Keep it private: with any secrets, it holds their key.")


@click.command()
@click.argument("file", type=PATH)
def restore(file: str) -> None:
    """Fill an empty home from a backup, and leave it in maintenance.

    \b
    Example:
      ONBEAT_HOME=/srv/onbeat onbeat restore /var/backups/onbeat.db
    """
    if os.environ.get("ONBEAT_URL"):
        raise Conflict("restore fills a home on this machine; unset ONBEAT_URL, or run it on the server")
    from onbeat.server import backup
    from onbeat.server.config import Config

    config = Config.from_environment()
    backup.restore(config, Path(file))
    tell(f"Restored into {config.home}. No schedule fires until `onbeat maintenance off`.")


def _as_worker(instance: Instance) -> str | None:
    return ("worker" if instance["provides"] else "finishing") if instance["slots"] else None


def _print_status(found: Status) -> None:
    ticking = "yes" if found["ticking"] else "no: nothing is ticking; start `onbeat serve`"
    print_fields(
        {
            "Version": found["version"],
            "Database": found["database"],
            "Ticking": None if found["maintenance"] and found["ticking"] else ticking,
            "Maintenance": "on: no schedule fires until `onbeat maintenance off`" if found["maintenance"] else None,
            "Runs": f"{found['running']:,} running, {found['queued']:,} queued",
            "Backlog": joined(f"{counted(count, 'step')} for {need}" for need, count in found["backlog"].items())
            or "none",
            "Failing": None if found["failing"] else "no schedule",
        }
    )
    if found["instances"]:
        click.echo()
        print_table(
            found["instances"],
            {
                "INSTANCE": lambda each: each["id"],
                "HOST": lambda each: each["host"],
                "PID": lambda each: each["pid"],
                "ROLE": lambda each: joined(["ticker" if each["ticking"] else None, _as_worker(each)]),
                "BUSY": lambda each: f"{each['busy']}/{each['slots']}" if each["slots"] else None,
                "STARTED": lambda each: relative(each["startedAt"]),
                "PROVIDES": lambda each: clipped(", ".join(each["provides"])),
            },
        )
    if found["failing"]:
        click.echo()
        print_table(
            found["failing"],
            {
                "FAILING SCHEDULE": lambda each: each["id"],
                "NAME": lambda each: each["name"],
                "REASON": lambda each: clipped(each["reason"]),
            },
        )
    if found["failedHandlers"]:
        click.echo()
        print_table(
            found["failedHandlers"],
            {
                "FAILED HANDLER": lambda run: joined(
                    tag.removeprefix("handler:") for tag in run["tags"] if tag.startswith("handler:")
                ),
                "RUN": lambda run: run["id"],
                "WHEN": lambda run: relative(run["finishedAt"]),
                "ERROR": lambda run: clipped(run["error"]),
            },
        )
