"""`schedule backfill`."""

import sys
import time
from typing import Any

import click

from onbeat.api.records import Backfill
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.output import output_option, print_table, show
from onbeat.cli.schedule_flags import schedule_argument
from onbeat.cli.terminal import tell, warn
from onbeat.cli.wording import relative, wall_time
from onbeat.core.wording import counted
from onbeat.sdk.client import Client

_POLL_SECONDS = 0.2
_SECONDS_BETWEEN_LINES = 5


@click.command()
@schedule_argument
@click.option("--from", "start", metavar="TIME", required=True, help="The start of the range, in the schedule's zone.")
@click.option(
    "--to", "end", metavar="TIME", required=True, help="Its end, included, or `now`. A date includes its whole day."
)
@click.option("--max-parallel", metavar="N", default=1, show_default=True, help="How many run at once.")
@click.option("--rerun", is_flag=True, help="Include the deadlines that have succeeded.")
@click.option("--dry-run", is_flag=True, help="List the deadlines, and run none.")
@click.option("--force", is_flag=True, help="Go ahead even if the range's history has been pruned.")
@click.option("-d", "--detach", is_flag=True, help="Return at once, without showing progress.")
@output_option
def backfill(which: str, start: str, end: str, dry_run: bool, detach: bool, output: str, **options: Any) -> None:
    """Run the past deadlines that have no successful run, or with --rerun all of them.

    They run oldest first. A server does the work, so it goes on if this command is interrupted.
    The exit status is 1 if any of the runs failed.

    \b
    Example:
      onbeat schedule backfill nightly --from 2030-03-01 --to 2030-03-07 --max-parallel 2
    """
    client = connect()
    schedule = client.schedules.get(which)
    work = client.schedules.backfill(schedule["id"], start, end, dry_run=dry_run, **options)
    listing = f"onbeat runs list --schedule {schedule['id']} --tag trigger:backfill"
    if not work["total"]:
        wanted = "that is not running already" if options["rerun"] else "without a successful run; see --rerun"
        tell(f"Nothing to run: that range has no past deadline {wanted}.")
    elif dry_run:
        tell(f"Would run {counted(work['total'], 'deadline')}.")
    else:
        tell(f"Backfilling {counted(work['total'], 'deadline')}.")
        if work["behind"]:
            tell("It starts once the schedule's earlier backfill has ended.")
        if warn_unless_ticking(client) and not detach:
            try:
                work = {**_await(client, work), "deadlines": work["deadlines"]}
            except KeyboardInterrupt:
                warn(f"\nThe backfill goes on. To see its runs: {listing}")
                raise
    show(work, output, lambda _: _print_deadlines(work, schedule["timezone"]) if dry_run else None)
    if work["failed"]:
        warn(f"To see what failed: {listing} --status failed")
        click.get_current_context().exit(1)


def _await(client: Client, work: Backfill) -> Backfill:
    """Progress rewrites one line on a terminal. In a log file it adds a line now and then."""
    in_place, shown, shown_at = sys.stderr.isatty(), "", float("-inf")
    while True:
        ended = work["succeeded"] + work["failed"] + work["skipped"]
        line = f"{ended:,}/{work['total']:,} done: {work['succeeded']:,} succeeded, {work['failed']:,} failed"
        line += f", {work['skipped']:,} skipped" if work["skipped"] else ""
        if in_place:
            click.echo(f"\r{line}", err=True, nl=work["done"])
        elif line != shown and (work["done"] or time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES):
            tell(line)
            shown, shown_at = line, time.monotonic()
        if work["done"]:
            return work
        time.sleep(_POLL_SECONDS)
        work = client.schedules.backfill_progress(work["id"] or "")


def _print_deadlines(work: Backfill, zone: str | None) -> None:
    if work["deadlines"]:
        print_table(work["deadlines"], {"DEADLINE": lambda at: wall_time(at, zone), "DUE": relative})
    if unlisted := work["total"] - len(work["deadlines"]):
        tell(f"And {unlisted:,} more.")
