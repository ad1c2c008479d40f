"""One change to every schedule that has a tag."""

from collections.abc import Callable

import click

from onbeat.api.records import Schedule
from onbeat.cli.terminal import complain
from onbeat.cli.wording import reference
from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.sdk.client import Client

tagged_option = click.option("--tagged", metavar="TAG", help="Every schedule with this tag, in place of SCHEDULE.")


def change_tagged(
    client: Client, tag: str | None, change: Callable[[Schedule], Schedule], report: Callable[[list[Schedule]], None]
) -> None:
    """One that refuses does not stop the others, but fails the command."""
    chosen = client.schedules.list(tag=tag) if tag else []
    if not chosen:
        raise NotFound(f"no schedule has the tag {tag!r:.200}")
    changed = []
    for schedule in chosen:
        try:
            changed.append(change(schedule))
        except (Conflict, Invalid, NotFound) as error:
            complain(f"{reference(schedule)}: {error.message}")
    report(changed)
    click.get_current_context().exit(0 if len(changed) == len(chosen) else 1)
