"""`schedule import`."""

import getpass
import os
from shlex import quote
from typing import get_args

import click

from onbeat.api.records import CrontabImport, ImportedJob
from onbeat.api.requests import CronDialect
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.local_cron import debian_environment, local_dialect
from onbeat.cli.output import output_option, print_table, show
from onbeat.cli.parameters import PATH, STDIN, read_file
from onbeat.cli.terminal import tell, warn
from onbeat.cli.wording import clipped
from onbeat.core.wording import counted


@click.command("import")
@click.argument("file", metavar="FILE|-", type=PATH)
@click.option("--tz", metavar="ZONE", help="The zone of its times.  [default: this machine's]")
@click.option("--system", is_flag=True, help="Its lines have a user column, as in /etc/crontab.")
@click.option(
    "--dialect",
    type=click.Choice(get_args(CronDialect)),
    help="The cron that ran it.  [default: this machine's, or cronie]",
)
@click.option("--dry-run", is_flag=True, help="Show the plan, and store nothing.")
@output_option
def import_crontab(
    file: str, tz: str | None, system: bool, dialect: CronDialect | None, dry_run: bool, output: str
) -> None:
    """Turn a crontab's jobs into schedules.

    They start paused, because cron is still running them. Importing again adds only the new lines.

    \b
    Examples:
      crontab -l | onbeat schedule import -
      onbeat schedule import /etc/crontab --system --dry-run
    """
    from onbeat.core.zones import machine_zone

    text, client = read_file(file, errors="replace"), connect()  # only comments may hold such bytes
    imported = client.schedules.import_crontab(
        text=text,
        file=file if file == STDIN else os.path.abspath(file),
        system=system,
        timezone=machine_zone() if tz is None else tz,
        user=getpass.getuser(),
        home=os.path.expanduser("~"),
        dialect=dialect or local_dialect(),
        env=debian_environment() if dialect != "cronie" and local_dialect() == "debian" else {},
        dryRun=dry_run,
    )
    show(imported, output, _print_jobs)
    for note in imported["notes"]:
        warn(note)
    for name in imported["gone"]:
        warn(f"{name} is no longer in the crontab. If it should stop: onbeat schedule delete {quote(name)}")
    added = sum(job["action"] == "added" for job in imported["jobs"])
    if dry_run:
        tell(f"Would add {counted(added, 'schedule')}. Nothing was stored.")
    elif added:
        tell(f"Added {counted(added, 'schedule')}, paused so that no job runs twice. Take the lines out of cron, then:")
        for command in _next_commands(imported):
            tell(f"  {command}")
        warn_unless_ticking(client, about_schedules=True)
    else:
        tell("Nothing new to add." if imported["jobs"] else "No job was found in it.")


def _next_commands(imported: CrontabImport) -> list[str]:
    """After the first import, the tag would also resume replaced schedules and those paused on purpose."""
    if imported["first"]:
        return ["onbeat schedule resume --tag crontab"]
    commands = []
    for job in imported["jobs"]:
        delete, resume = (
            f"onbeat schedule delete {quote(job['replaces'] or '')}",
            f"onbeat schedule resume {job['name']}",
        )
        if job["staysPaused"]:
            commands.append(delete)
        elif job["action"] == "added":
            commands.append(f"{delete} && {resume}" if job["replaces"] else resume)
    return commands


def _action(job: ImportedJob) -> str:
    if job["replaces"]:
        return f"replaces {job['replaces']}" + ", stays paused" * job["staysPaused"]
    return job["action"]


def _print_jobs(imported: CrontabImport) -> None:
    if imported["jobs"]:
        print_table(
            imported["jobs"],
            {
                "LINE": lambda job: job["line"],
                "ACTION": _action,
                "NAME": lambda job: job["name"],
                "CRON": lambda job: job["cron"],
                "ZONE": lambda job: job["timezone"],
                "COMMAND": lambda job: clipped(job["command"]),
            },
        )
