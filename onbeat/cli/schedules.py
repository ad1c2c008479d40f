"""`schedule`."""

import os
from typing import Any, get_args

import click

from onbeat.api.records import Kind, Schedule
from onbeat.api.settings import timing_of
from onbeat.cli import schedule_flags, schedule_views
from onbeat.cli.backfill import backfill
from onbeat.cli.bodies import naming
from onbeat.cli.completion import schedule_names
from onbeat.cli.connection import connect, warn_unless_ticking
from onbeat.cli.crontab import import_crontab
from onbeat.cli.output import output_option, show, show_list
from onbeat.cli.parameters import STDIN, JsonObject, given, together
from onbeat.cli.runs import leave_running
from onbeat.cli.schedule_flags import check_one_cadence, schedule_argument
from onbeat.cli.tagged_schedules import change_tagged, tagged_option
from onbeat.cli.terminal import complain, say, tell, warn, write_verbatim
from onbeat.cli.upcoming import skip, upcoming
from onbeat.cli.wording import reference, relative, stored_text, wall_time
from onbeat.core.wording import counted
from onbeat.sdk.client import Client

_optional_schedule = click.argument("which", metavar="[SCHEDULE]", required=False, shell_complete=schedule_names)
_one_or_tagged = together(
    _optional_schedule, click.option("--tag", metavar="TAG", help="Every schedule with this tag."), output_option
)


@click.group(commands=[backfill, import_crontab, skip, upcoming])
def schedule() -> None:
    """Run something on an interval or a cron expression. SCHEDULE is a name, an id, or a unique start of an id.

    \b
    Examples:
      onbeat schedule create backup.sh --name nightly --cron '0 2 * * *' --tz Europe/Berlin
      onbeat schedule history nightly
    """


@schedule.command()
@schedule_flags.schedule_options
@output_option
def create(output: str, **flags: Any) -> None:
    """Create a schedule, and print its id.

    It runs a script or pipeline FILE, a stored workflow or one node. A file is stored as it is now.

    \b
    Examples:
      onbeat schedule create backup.sh --name nightly --cron '0 2 * * *' --tz Europe/Berlin
      onbeat schedule create -w sync --every 15m --input '{"shop": "eu"}' --overlap buffer-one
      onbeat schedule create -w deploy --name deploy --webhook github --webhook-secret GITHUB_HOOK
      onbeat schedule create load.sh --on-file '/srv/inbox/*.csv'
      onbeat schedule create --node http --config '{"url": "https://shop.example/health"}' --every 1m
    """
    check_one_cadence(flags, required=True)
    client = connect()
    with naming(flags["file"]):
        created = client.schedules.create(**schedule_flags.new_schedule(flags, is_remote=client.is_remote))
    show(created, output, lambda _: say(created["id"]))
    _tell_what_comes(client, created)


@schedule.command()
@_optional_schedule
@tagged_option
@schedule_flags.schedule_options
@schedule_flags.clear_option
@output_option
def update(which: str | None, tagged: str | None, clear: tuple[str, ...], output: str, **flags: Any) -> None:
    """Change a schedule. What is not mentioned stays.

    --tag and --input replace what was there, and --env adds to it. With - as FILE, the new text comes from stdin,
    and keeps the stored file's name and folder.

    \b
    Examples:
      onbeat schedule update nightly backup.sh
      onbeat schedule update nightly --cron '30 3 * * *' --clear jitter
      onbeat schedule update --tagged customer --priority low
    """
    if tagged is not None and flags["file"] is None and which and (which == STDIN or os.path.isfile(which)):
        which, flags["file"] = None, which
    _check_one_or_tagged(which, tagged, "--tagged")
    check_one_cadence(flags, required=False)
    if not clear and not given(flags):
        raise click.UsageError("Say what to change, such as a FILE, --every 10m or --clear jitter.")
    client = connect()

    def change(stored: Schedule) -> Schedule:
        edit = schedule_flags.schedule_edit(flags, clear, stored, is_remote=client.is_remote)
        with naming(flags["file"]):
            return client.schedules.update(stored["id"], **edit)

    if which is None:
        if flags["name"] or (flags["file"] and not os.path.isfile(flags["file"])):
            raise click.UsageError("--name, and text from a pipe, are for one schedule and not for --tagged.")
        change_tagged(
            client, tagged, change, lambda done: show(done, output, lambda _: tell(f"Updated {_named(done)}."))
        )
        return
    stored = client.schedules.get(which)
    updated = change(stored)
    show(updated, output, lambda _: tell(f"Updated {reference(updated)}."))
    if stored["folder"] and updated["folder"] not in (None, stored["folder"]):
        warn(f"Its folder is now {updated['folder']}, and no longer {stored['folder']}.")
    _tell_what_comes(client, updated, stored["onFile"])


@schedule.command("list")
@click.option("--tag", metavar="TAG", help="Only schedules with this tag.")
@click.option("--kind", metavar="KIND", type=click.Choice(get_args(Kind)), help="Only this kind of body.")
@click.option("--active/--paused", "enabled", default=None, help="Only active schedules, or only paused ones.")
@click.option("--search", metavar="TEXT", help="Only those with this in their id, name, target, calendar or a tag.")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="The most to list.  [default: all]")
@output_option
def list_schedules(output: str, **filters: Any) -> None:
    """List schedules, newest first.

    \b
    Example:
      onbeat schedule list --tag crontab --paused
    """
    client = connect()
    found = client.schedules.list(**filters)
    none_yet = "No schedules yet. Make one with `onbeat schedule create FILE --every 5m`."
    show_list(found, output, schedule_views.LIST_COLUMNS, "No schedule matches." if given(filters) else none_yet)
    if found and output == "table":
        schedule_views.warn_of_changed_files(found)
        warn_unless_ticking(client, about_schedules=True)


@schedule.command()
@schedule_argument
@click.option("--body", is_flag=True, help="Print only the stored file, or a node's config.")
@output_option
def get(which: str, body: bool, output: str) -> None:
    """Show a schedule.

    \b
    Examples:
      onbeat schedule get nightly
      onbeat schedule get nightly --body > backup.sh
    """
    client = connect()
    found = client.schedules.get(which)
    if body:
        write_verbatim(stored_text(found))
        return
    show(found, output, lambda _: schedule_views.print_schedule(found, client.schedules.preview(found["id"], n=1)))
    if output == "table":
        schedule_views.warn_of_changed_files([found])
        warn_unless_ticking(client, about_schedules=True)


@schedule.command()
@schedule_argument
@click.option("--limit", metavar="N", type=click.IntRange(1), default=100, help="The most to list.  [default: 100]")
@output_option
def history(which: str, limit: int, output: str) -> None:
    """Show what became of each deadline, and why.

    The newest is first. A stretch of missed deadlines is one row, with a count.

    \b
    Example:
      onbeat schedule history nightly --limit 7
    """
    client = connect()
    found = client.schedules.get(which)
    ticks = client.schedules.history(found["id"], limit=limit)
    show_list(
        ticks,
        output,
        schedule_views.tick_columns(found["timezone"]),
        "No deadline has been decided yet." if timing_of(found) else "No event has come yet.",
    )
    # Last, where the eye is after a long table: these explain the deadlines that have no row.
    schedule_views.tell_last_pause(found)
    schedule_views.tell_next_deadline(found)
    if not found["enabled"]:
        schedule_views.warn_if_paused(found, client.schedules.preview(found["id"], n=1))
    warn_unless_ticking(client, about_schedules=True)


@schedule.command()
@_optional_schedule
@schedule_flags.cadence_options
@click.option("-n", "n", metavar="N", type=int, help="How many fires.  [default: 5]")
@click.option("--after", metavar="TIME", help="Start after this time.  [default: now]")
@output_option
def preview(which: str | None, n: int | None, after: str | None, output: str, **cadence: Any) -> None:
    """Show the next fires of a schedule or a cadence.

    Fires that are skipped, or that a clock change moves, drops or repeats, are marked.

    \b
    Examples:
      onbeat schedule preview nightly -n 10
      onbeat schedule preview --cron '30 2 * * *' --tz Europe/Berlin --after 2030-03-29
    """
    if which is None:
        check_one_cadence(cadence, required=True)
    elif given(cadence):
        raise click.UsageError("Give a SCHEDULE or a cadence, not both.")
    coming = connect().schedules.preview(which, **given({**cadence, "n": n, "after": after}))
    show(coming, output, schedule_views.print_preview)


@schedule.command("run")
@schedule_argument
@click.option("--alongside", is_flag=True, help="Start it even if runs of the schedule are in progress.")
@click.option("--event", type=JsonObject(), help="Try the filter, the input and the body on this event.")
@output_option
def run_now(which: str, alongside: bool, event: dict[str, Any] | None, output: str) -> None:
    """Start one run now, and print its id.

    This works while the schedule is paused, and does not move its next deadline.

    \b
    Example:
      onbeat schedule run nightly | xargs onbeat logs -f
    """
    client = connect()
    leave_running(client, client.schedules.run(which, alongside=alongside, event=event), output)


@schedule.command()
@click.option("--reason", metavar="TEXT", help="Why, for whoever finds it paused.")
@click.option("--until", metavar="TIME", help="Resume by itself at this time, in the schedule's zone.")
@_one_or_tagged
def pause(which: str | None, tag: str | None, reason: str | None, until: str | None, output: str) -> None:
    """Stop a schedule from firing.

    Runs in progress go on.

    \b
    Example:
      onbeat schedule pause nightly --reason 'moving the warehouse'
    """
    _check_one_or_tagged(which, tag)
    paused = connect().schedules.pause(which, tag=tag, reason=reason, until=until)
    ends = {wall_time(each["pausedUntil"], each["timezone"]) for each in paused if each["pausedUntil"]}
    when = f" until {ends.pop()}" if len(ends) == 1 else ""
    show(paused, output, lambda _: tell(f"Paused {_named(paused)}{when}."))


@schedule.command()
@click.option("--drop-held", is_flag=True, help="Drop the events that are held, instead of running them.")
@_one_or_tagged
def resume(which: str | None, tag: str | None, drop_held: bool, output: str) -> None:
    """Go on from the next future deadline.

    No deadline fires for the time that it was paused. The events that came meanwhile do.

    \b
    Example:
      onbeat schedule resume --tag crontab
    """
    _check_one_or_tagged(which, tag)
    client = connect()
    chosen = client.schedules.resume(which, tag=tag, drop_held=drop_held)
    resumed = [each for each in chosen if each["enabled"]]
    when = (
        f" It next fires {relative(resumed[0]['nextRunAt'])}." if len(resumed) == 1 and resumed[0]["nextRunAt"] else ""
    )
    show(chosen, output, lambda _: tell(f"Resumed {_named(resumed)}.{when}"))
    warn_unless_ticking(client, about_schedules=True)
    for each in chosen:
        if not each["enabled"]:
            complain(each["pausedReason"] or f"{reference(each)} is still paused")
    click.get_current_context().exit(0 if len(resumed) == len(chosen) else 1)


@schedule.command()
@_optional_schedule
@tagged_option
def delete(which: str | None, tagged: str | None) -> None:
    """Delete a schedule. Its runs are kept.

    \b
    Examples:
      onbeat schedule delete nightly
      onbeat schedule delete --tagged trial
    """
    _check_one_or_tagged(which, tagged, "--tagged")
    client = connect()

    def remove(found: Schedule) -> Schedule:
        client.schedules.delete(found["id"])
        return found

    if which is None:
        change_tagged(client, tagged, remove, lambda gone: tell(f"Deleted {_named(gone)}. Runs are kept."))
        return
    found = remove(client.schedules.get(which))
    tell(f"Deleted {reference(found)}. Its runs are kept: onbeat runs list --tag schedule:{found['id']}")


def _tell_what_comes(client: Client, changed: Schedule, old_glob: str | None = None) -> None:
    coming = client.schedules.preview(changed["id"], n=3)
    if timing_of(changed):
        schedule_views.tell_preview(coming)
    schedule_views.tell_events(changed, is_glob_new=changed["onFile"] not in (None, old_glob))
    schedule_views.warn_if_paused(changed, coming)
    warn_unless_ticking(client, about_schedules=True)


def _check_one_or_tagged(which: str | None, tag: str | None, flag: str = "--tag") -> None:
    if (which is None) == (tag is None):
        raise click.UsageError(f"Give either a SCHEDULE or {flag}.")


def _named(schedules: list[Schedule]) -> str:
    return reference(schedules[0]) if len(schedules) == 1 else counted(len(schedules), "schedule")
