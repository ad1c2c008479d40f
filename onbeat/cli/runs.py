"""`run` and `runs`."""

from typing import Any, get_args

import click

from onbeat.api.records import RunDetail, RunStatus, StepStatus
from onbeat.cli.artifacts import artifacts
from onbeat.cli.bodies import body_options, naming, request_fields
from onbeat.cli.completion import run_ids, schedule_names, workflow_names
from onbeat.cli.connection import connect, is_embedded, warn_unless_ticking
from onbeat.cli.output import output_option, show, show_list, value_limit_for
from onbeat.cli.parameters import JsonObject, given, together
from onbeat.cli.run_views import deadline_of, print_cancelled, print_run, show_first_items, show_items
from onbeat.cli.terminal import say, tell, warn
from onbeat.cli.watching import conclude, reporting_waits, run_in_foreground
from onbeat.cli.wording import clipped, relative, took, versioned, wall_time
from onbeat.core.clock import SECOND
from onbeat.core.durations import parse_duration
from onbeat.core.limits import BRIEF
from onbeat.sdk.client import Client

_run_argument = click.argument("run_id", metavar="RUN", shell_complete=run_ids)
waiting_option = click.option("--waiting", is_flag=True, help="Only runs that wait for approval.")
filter_options = together(
    click.option("--tag", "tags", metavar="TAG", multiple=True, help="Only runs with this tag. Repeatable."),
    click.option("--status", type=click.Choice(get_args(RunStatus)), help="Only runs with this status."),
    click.option("-w", "--workflow", metavar="NAME", shell_complete=workflow_names, help="Only runs of this workflow."),
    click.option("--schedule", metavar="SCHEDULE", shell_complete=schedule_names, help="Only runs of this schedule."),
)
_answer_options = together(
    click.option("--step", metavar="ID", help="The step to answer. Needed if several wait."),
    click.option("--comment", metavar="TEXT", help="Kept with the answer."),
)


def leave_running(client: Client, started: RunDetail, output: str, zone: str | None = None) -> None:
    show(started, output, lambda _: say(started["id"]))
    delayed_until = None if started["scheduleId"] else started["scheduledAt"]
    if delayed_until:
        tell(f"Its start time is {wall_time(delayed_until, zone)} ({relative(delayed_until)}).")
    if not started["finishedAt"] and warn_unless_ticking(client) and started["waitingFor"] and not delayed_until:
        warn(f"It is waiting for {started['waitingFor']}.")


@click.command()
@body_options
@click.option("-d", "--detach", is_flag=True, help="Print the run's id and return, leaving the run to a server.")
@click.option(
    "--at", metavar="TIME", help="As -d, and start it then: '2030-03-01 09:30', or 06:00 for the next such time."
)
@click.option("--tz", "timezone", metavar="ZONE", help="The time zone of --at.  [default: UTC]")
@click.option("--delay", metavar="DURATION", help="As -d, and start it after this long.")
@output_option
def run(detach: bool, output: str, **flags: Any) -> None:
    """Run a script, pipeline or graph FILE, a stored workflow or one node, and show it live.

    The log goes to stdout and progress to stderr. With -o json or yaml, only the final record is printed.
    The exit status is 0 only if the run succeeded. Ctrl-C cancels it. No server is needed.

    \b
    Examples:
      onbeat run backup.sh --timeout 10m --retries 2
      onbeat run -w deploy --input '{"ref": "main"}'
      onbeat run -w deploy --at 06:00 --tz Europe/Berlin
      onbeat run --node http --config '{"url": "https://shop.example/health"}' -o json
    """
    detach = detach or flags["at"] is not None or flags["delay"] is not None
    client = connect("none" if detach else "own")
    fields = request_fields(flags, is_remote=client.is_remote)

    def start() -> RunDetail:
        started = client.runs.start(**fields)
        if detach or not is_embedded():
            tell("Its steps run in the server's environment, not this shell's. Pass variables with --env.")
        return started

    with naming(flags["file"]):
        if detach:
            leave_running(client, start(), output, flags["timezone"])
        else:
            run_in_foreground(client, start, output)


@click.group()
def runs() -> None:
    """List, inspect, wait for, approve, cancel and retry runs. RUN is an id, or a unique start of one.

    \b
    Example:
      onbeat runs list --status failed
    """


runs.add_command(artifacts)


@runs.command("list")
@filter_options
@waiting_option
@click.option("--limit", metavar="N", type=click.IntRange(1), default=100, help="The most to list.  [default: 100]")
@output_option
def list_runs(tags: tuple[str, ...], schedule: str | None, limit: int, output: str, **filters: Any) -> None:
    """List runs, newest first.

    \b
    Example:
      onbeat runs list --schedule nightly --status failed --limit 5
    """
    client = connect()
    tags = with_schedule(client, tags, schedule)
    found = client.runs.list(tags=tags, limit=limit + 1, value_limit=value_limit_for(output), **filters)
    show_list(
        found[:limit],
        output,
        {
            "ID": lambda run: run["id"],
            "STATUS": lambda run: run["status"],
            "RUNS": lambda run: versioned(run["workflow"], run["version"]) or run["title"],
            "DEADLINE": deadline_of,
            "CREATED": lambda run: relative(run["createdAt"]),
            "TOOK": took,
            "TAGS": lambda run: ", ".join(run["tags"]),
            "ERROR": lambda run: clipped(run["error"], 80),
        },
        "No run matches." if tags or any(filters.values()) else "No runs yet. Start one with `onbeat run FILE`.",
    )
    if len(found) > limit and output == "table":
        tell(f"These are the newest {limit:,}. Raise --limit for more.")


@runs.command()
@_run_argument
@click.option("--items", "step", metavar="STEP", help="List the items of this for_each step instead.")
@click.option("--status", type=click.Choice(get_args(StepStatus)), help="With --items: only those with this status.")
@click.option("--start", metavar="N", type=click.IntRange(0), help="With --items: from this position on.")
@click.option("--limit", metavar="N", type=click.IntRange(1), help="With --items: the most to list.  [default: 100]")
@output_option
def get(run_id: str, step: str | None, output: str, **page: Any) -> None:
    """Show a run, its steps and items, and what it is waiting for.

    \b
    Examples:
      onbeat runs get run-01k5 -o json
      onbeat runs get run-01k5 --items sync --status failed
    """
    if step is None and given(page):
        raise click.UsageError("--status, --start and --limit go with --items STEP.")
    client = connect()
    if step is not None:
        show_items(client, run_id, step, output, **given(page))
        return
    found = client.runs.get(run_id, value_limit=value_limit_for(output))
    show(found, output, print_run)
    if output == "table":
        show_first_items(client, found)
    if not found["finishedAt"] and output == "table":
        warn_unless_ticking(client)


@runs.command()
@_run_argument
@click.option("--timeout", metavar="DURATION", help="Give up after this long. The run goes on.")
@output_option
def wait(run_id: str, timeout: str | None, output: str) -> None:
    """Wait for a run to end. The exit status is 0 only if it succeeded.

    \b
    Example:
      onbeat runs wait run-01k5 --timeout 10m
    """
    seconds = None if timeout is None else parse_duration(timeout) / SECOND
    client = connect()
    found = client.runs.get(run_id, value_limit=value_limit_for(output))
    if not found["finishedAt"]:
        warn_unless_ticking(client)
        with reporting_waits(client, found):
            found = client.runs.wait(found["id"], seconds, value_limit=value_limit_for(output))
    if not found["finishedAt"]:
        warn(f"Gave up waiting after {timeout}.")
    conclude(found, output)


@runs.command()
@_run_argument
@_answer_options
@click.option("--input", type=JsonObject(), help="The values that the step's input_schema asks for.")
@output_option
def approve(run_id: str, output: str, **fields: Any) -> None:
    """Let a run that waits for approval go on. The first answer stands.

    \b
    Example:
      onbeat runs approve run-01k5 --input '{"percent": 10}' --comment "checked on staging"
    """
    client = connect()
    found = client.runs.approve(run_id, **given(fields))
    show(found, output, lambda _: tell(f"Approved {found['id']}."))
    if not found["finishedAt"] and output == "table":
        warn_unless_ticking(client)


@runs.command()
@_run_argument
@_answer_options
@output_option
def reject(run_id: str, output: str, **fields: Any) -> None:
    """Refuse an approval, which cancels the run and its parents.

    \b
    Example:
      onbeat runs reject run-01k5 --comment "not on a Friday"
    """
    found = connect().runs.reject(run_id, **given(fields))
    show(found, output, lambda _: tell(f"Rejected {found['id']}."))


@runs.command()
@click.argument("ids", metavar="[RUN]...", nargs=-1, shell_complete=run_ids)
@filter_options
@click.option("--dry-run", is_flag=True, help="Print the runs that would be cancelled, and cancel none.")
@output_option
def cancel(
    ids: tuple[str, ...], tags: tuple[str, ...], schedule: str | None, dry_run: bool, output: str, **filters: Any
) -> None:
    """Cancel runs and their children: those named, or all that match the filters.

    Steps get TERM, and KILL 5 seconds later.

    \b
    Examples:
      onbeat runs cancel run-01k5
      onbeat runs cancel --workflow deploy --status queued --dry-run
    """
    if bool(ids) == bool(given({"tags": tags, "schedule": schedule, **filters})):
        raise click.UsageError("Give either RUN, or filters: --tag, --status, --workflow or --schedule.")
    client = connect()
    if len(ids) == 1 and not dry_run:
        one = client.runs.cancel(ids[0])
        show(one, output, lambda _: tell(f"{one['id']} is {one['status'] if one['finishedAt'] else 'stopping'}."))
        return
    tags = with_schedule(client, tags, schedule)
    show(client.runs.cancel_many(ids or None, tags=tags, dry_run=dry_run, **filters), output, print_cancelled)


@runs.command()
@_run_argument
@click.option(
    "--from", "from_step", metavar="STEP", multiple=True, help="Also run this step again, and all after it. Repeatable."
)
@click.option("--latest", is_flag=True, help="Use the published version, and run again what it changed.")
@output_option
def retry(run_id: str, output: str, **choices: Any) -> None:
    """Start a new run that reuses the steps that succeeded, and print its id.

    \b
    Examples:
      onbeat runs retry run-01k5 | xargs onbeat logs -f
      onbeat runs retry run-01k5 --latest --from load
    """
    client = connect()
    leave_running(client, client.runs.retry(run_id, **choices), output)


def with_schedule(client: Client, tags: tuple[str, ...], schedule: str | None) -> tuple[str, ...]:
    if schedule is None:
        return tags
    if not client.runs.list(tags=[f"schedule:{schedule}"], limit=1, value_limit=BRIEF):
        client.schedules.get(schedule)  # a deleted one is known by its runs, and a mistyped one is refused
    return (*tags, f"schedule:{schedule}")
