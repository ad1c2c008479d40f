"""`calendar`."""

import click

from onbeat.api.records import CalendarDetail
from onbeat.cli.completion import calendar_names
from onbeat.cli.connection import connect
from onbeat.cli.output import joined, output_option, print_fields, print_table, show, show_list
from onbeat.cli.parameters import PATH, STDIN, read_file
from onbeat.cli.terminal import say, tell, warn, write_verbatim
from onbeat.cli.wording import relative
from onbeat.core.errors import Invalid
from onbeat.core.wording import first_few

_name_argument = click.argument("name", shell_complete=calendar_names)


@click.group()
def calendar() -> None:
    """Say which days are closed, for a schedule's --calendar.

    Countries and markets, such as DE-BY and NYSE, are built in.

    \b
    Examples:
      onbeat calendar set office holidays.ics
      onbeat calendar get DE-BY
    """


@calendar.command("set")
@_name_argument
@click.argument("file", type=PATH)
@output_option
def set_calendar(name: str, file: str, output: str) -> None:
    """Create or replace a calendar, and replan its schedules.

    FILE is an .ics file, whose events close their days, or YAML with any of holidays, weekend, closed and open.

    \b
    Examples:
      onbeat calendar set office holidays.ics
      echo '{holidays: [DE-BY], closed: [2030-12-24..2030-12-31]}' | onbeat calendar set office -
    """
    # Exports break long lines even inside a character, which can only spoil the name of a day.
    body = read_file(file, "replace")
    stored = connect().calendars.set(name, body, file="stdin" if file == STDIN else file)
    show(stored, output, _print_calendar)
    if not (stored["closed"] or stored["weekend"]):
        warn("It closes no day in the coming year.")


@calendar.command("list")
@output_option
def list_calendars(output: str) -> None:
    """List stored calendars, the last changed first.

    \b
    Example:
      onbeat calendar list
    """
    show_list(
        connect().calendars.list(),
        output,
        {"NAME": lambda each: each["name"], "UPDATED": lambda each: relative(each["updatedAt"])},
        "No stored calendars yet. Make one with `onbeat calendar set NAME FILE`.",
    )


@calendar.command()
@_name_argument
@click.option("--body", is_flag=True, help="Print only the stored file.")
@output_option
def get(name: str, body: bool, output: str) -> None:
    """Show a calendar, with the days that it closes in the coming year.

    \b
    Examples:
      onbeat calendar get NYSE
      onbeat calendar get office --body > office.yaml
    """
    found = connect().calendars.get(name)
    if not body:
        show(found, output, _print_calendar)
    elif found["body"] is None:
        raise Invalid(f"{found['name']} is built in, and has no file")
    else:
        write_verbatim(found["body"])


@calendar.command()
@_name_argument
def delete(name: str) -> None:
    """Delete a calendar that no schedule uses.

    \b
    Example:
      onbeat calendar delete office
    """
    connect().calendars.delete(name)
    tell(f"Deleted {name}.")


def _print_calendar(found: CalendarDetail) -> None:
    print_fields(
        {
            "Calendar": found["name"],
            "Holidays": joined(found["holidays"]),
            "Weekend": joined(found["weekend"]) or "none; weekends are open",
            "Used by": first_few(found["schedules"], 20),
            "Updated": relative(found["updatedAt"]),
        }
    )
    if found["closed"]:
        say("")
        print_table(
            found["closed"],
            {
                "CLOSED": lambda days: joined(dict.fromkeys((days["first"], days["last"])), ".."),
                "WHY": lambda days: days["name"],
            },
        )
