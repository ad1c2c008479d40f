"""`schedule upcoming` and `schedule skip`."""

from collections.abc import Callable

import click

from onbeat.api.records import Fire
from onbeat.cli import schedule_views
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.output import output_option, show, show_list
from onbeat.cli.schedule_flags import schedule_argument
from onbeat.cli.terminal import tell, warn
from onbeat.cli.wording import reference, relative, wall_time
from onbeat.core.wording import counted

_COLUMNS: dict[str, Callable[[Fire], object]] = {
    "FIRES": lambda fire: wall_time(fire["at"], fire["timezone"]),
    "WHEN": lambda fire: relative(fire["at"]),
    "SCHEDULE": lambda fire: fire["name"] or fire["scheduleId"],
}


@click.command()
@click.option("--within", metavar="DURATION", default="24h", help="How far ahead to look.  [default: 24h]")
@click.option("--tag", metavar="TAG", help="Only schedules with this tag.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=1000, help="The most to list.  [default: 1000]")
@output_option
def upcoming(within: str, tag: str | None, limit: int, output: str) -> None:
    """List the coming fires of all schedules, in time order.

    \b
    Example:
      onbeat schedule upcoming --within 7d --tag prod
    """
    client = connect()
    coming = client.schedules.upcoming(within=within, tag=tag, limit=limit)
    show_list(coming["fires"], output, _COLUMNS, f"Nothing fires within {within}.")
    if coming["more"]:
        warn(f"These are only the first {limit:,}. Raise --limit, or choose with --tag.")
    if coming["fires"] and output == "table":
        warn_unless_ticking(client, about_schedules=True)


@click.command()
@schedule_argument
@click.option("-n", "n", metavar="N", type=int, default=1, help="How many; 0 skips none after all.  [default: 1]")
@click.option("--reason", metavar="TEXT", help="Why, for the schedule's history.")
@output_option
def skip(which: str, n: int, reason: str | None, output: str) -> None:
    """Pass over a schedule's next deadlines.

    This replaces an earlier skip. Closed days do not count.

    \b
    Example:
      onbeat schedule skip nightly -n 2 --reason 'the warehouse is being moved'
    """
    client = connect()
    changed = client.schedules.skip(which, n=n, reason=reason)
    skipped = f"its next {counted(n, 'deadline')}" if n else "nothing"
    show(changed, output, lambda _: tell(f"{reference(changed)} will skip {skipped}."))
    schedule_views.tell_preview(client.schedules.preview(changed["id"], n=1))
