"""`handler`."""

from collections.abc import Sequence
from typing import Any, get_args

import click

from onbeat.api.records import EventType, Handler
from onbeat.cli.bodies import body_options, naming, request_fields
from onbeat.cli.completion import handler_names, schedule_names
from onbeat.cli.connection import connect
from onbeat.cli.output import output_option, print_fields, show, show_list
from onbeat.cli.terminal import tell, warn, write_verbatim
from onbeat.cli.watching import run_in_foreground
from onbeat.cli.wording import body_fields, file_of, relative, stored_text, versioned

_name_argument = click.argument("name", shell_complete=handler_names)


@click.group()
def handler() -> None:
    """Run something when an event happens.

    \b
    Examples:
      onbeat handler set alert notify.sh --on schedule.failing
      onbeat handler test alert
    """


@handler.command("set")
@_name_argument
@click.option(
    "--on",
    metavar="EVENT",
    required=True,
    multiple=True,
    type=click.Choice(get_args(EventType)),
    help=f"Repeatable. {', '.join(get_args(EventType))}",
)
@click.option(
    "--schedule",
    metavar="SCHEDULE",
    multiple=True,
    shell_complete=schedule_names,
    help="Only this schedule's events. Repeatable.",
)
@click.option("--schedule-tag", "scheduleTag", metavar="TAG", help="Only those of schedules with this tag.")
@click.option("--all-schedules", "allSchedules", is_flag=True, help="Those of every schedule.")
@click.option("--if", "condition", metavar="EXPR", help="Only events for which this expression is true.")
@body_options
@output_option
def set_handler(name: str, output: str, **flags: Any) -> None:
    """Create or replace a handler.

    It runs a script or pipeline FILE, a stored workflow or one node. The body sees `event`, and a shell sees
    ONBEAT_EVENT; --input may hold expressions over it. On schedule.tick it runs in place of the schedule's own body.

    \b
    Examples:
      onbeat handler set alert notify.sh --on run.failed --schedule-tag prod
      onbeat handler set slack --on schedule.failing --node slack.post \\
        --config '{"webhook": "${{ secrets.SLACK }}", "text": "${{ event.summary }}"}'
    """
    client = connect()
    with naming(flags["file"]):
        stored = client.handlers.set(name, **request_fields(flags, is_remote=client.is_remote))
    show(
        stored, output, lambda _: tell(f"{name} runs on {_listed(stored['on'])}. To try it: onbeat handler test {name}")
    )


@handler.command("list")
@output_option
def list_handlers(output: str) -> None:
    """List handlers, the last changed first.

    \b
    Example:
      onbeat handler list
    """
    show_list(
        connect().handlers.list(),
        output,
        {
            "NAME": lambda each: each["name"],
            "ON": lambda each: _listed(each["on"]),
            "SCHEDULES": _schedules,
            "RUNS": lambda each: versioned(each["target"], each["version"]) + " (changed)" * each["fileChanged"],
            "IF": lambda each: each["condition"],
        },
        "No handlers yet. Make one with `onbeat handler set NAME FILE --on schedule.failing`.",
    )


@handler.command()
@_name_argument
@click.option("--body", is_flag=True, help="Print only the stored file, or a node's config.")
@output_option
def get(name: str, body: bool, output: str) -> None:
    """Show a handler.

    \b
    Example:
      onbeat handler get alert -o yaml
    """
    found = connect().handlers.get(name)
    if body:
        write_verbatim(stored_text(found))
    else:
        show(found, output, _print_handler)


@handler.command()
@_name_argument
@output_option
def test(name: str, output: str) -> None:
    """Run a handler with a sample event, and watch it.

    \b
    Example:
      onbeat handler test alert
    """
    client = connect("own")
    run_in_foreground(client, lambda: client.handlers.test(name), output)


@handler.command()
@_name_argument
def delete(name: str) -> None:
    """Delete a handler.

    \b
    Example:
      onbeat handler delete alert
    """
    connect().handlers.delete(name)
    tell(f"Deleted {name}.")


def _listed(given: str | Sequence[str] | None) -> str | None:
    return given if given is None or isinstance(given, str) else ", ".join(given)


def _schedules(found: Handler) -> str | None:
    if found["scheduleTag"]:
        return f"tagged {found['scheduleTag']}"
    return "all" if found["allSchedules"] else _listed(found["scheduleId"])


def _print_handler(found: Handler) -> None:
    print_fields(
        {
            "Handler": found["name"],
            "On": _listed(found["on"]),
            "Schedules": _schedules(found),
            "If": found["condition"],
            **body_fields(found),
            "Updated": relative(found["updatedAt"]),
        }
    )
    if found["fileChanged"]:
        warn(f"{file_of(found)} has changed on disk. To use the new one, run `onbeat handler set` again.")
