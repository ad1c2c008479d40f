"""The flags of `schedule create` and `update`, and the request fields that they stand for."""

from typing import Any, get_args

import click

from onbeat.api.records import MisfirePolicy, OverlapPolicy, OverlapScope, Schedule
from onbeat.cli.bodies import body_options, request_fields
from onbeat.cli.completion import schedule_names
from onbeat.cli.parameters import together
from onbeat.core.durations import parse_duration

_DEFAULT_MISFIRE = "skip"  # the API's own default is another
_CLEARABLE = {
    **{name: name for name in ("name", "input", "config", "requires", "jitter", "from", "until")},
    **{name: name for name in ("env", "cwd", "python", "timeout", "retries")},
    "tag": "tags",
    "tz": "timezone",
    "overlap": "overlapPolicy",
    "overlap-scope": "overlapScope",
    "misfire": "misfirePolicy",
    "misfire-grace": "misfireGraceMs",
    "pause-after-failures": "pauseAfterFailures",
}


class _Clearable(click.Choice[str]):
    """A flag's name, or the name of its field in the record."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value in _CLEARABLE.values():
            return str(value)
        return _CLEARABLE[super().convert(value.removeprefix("--"), param, ctx)]


schedule_argument = click.argument("which", metavar="SCHEDULE", shell_complete=schedule_names)
cadence_options = together(
    click.option("--every", "interval", metavar="DURATION", help="An interval, such as 90s or 1h30m."),
    click.option("--cron", metavar="EXPR", help="A cron expression in quotes, or a macro such as @daily."),
    click.option("--tz", "timezone", metavar="ZONE", help="The cron's time zone.  [default: UTC]"),
    click.option("--jitter", metavar="DURATION", help="Delay every fire by one random offset, less than this."),
    click.option("--from", "from", metavar="TIME", help="Do not fire before this."),
    click.option("--until", metavar="TIME", help="Do not fire after this."),
)
schedule_options = together(
    click.option("--name", metavar="NAME", help="A unique label, which works wherever the id does."),
    cadence_options,
    body_options,
    click.option(
        "--overlap",
        "overlapPolicy",
        type=click.Choice(get_args(OverlapPolicy)),
        help="What a tick does while an earlier run goes on.  [default: skip]",
    ),
    click.option(
        "--overlap-scope",
        "overlapScope",
        type=click.Choice(get_args(OverlapScope)),
        help="Whose runs count: this schedule's, or all of its target with the same input.",
    ),
    click.option(
        "--misfire",
        "misfirePolicy",
        type=click.Choice(get_args(MisfirePolicy)),
        help=f"What becomes of deadlines that passed while nothing was ticking.  [default: {_DEFAULT_MISFIRE}]",
    ),
    click.option("--misfire-grace", metavar="DURATION", help="How late still counts as on time.  [default: 60s]"),
    click.option(
        "--pause-after-failures", "pauseAfterFailures", metavar="N", type=int, help="Pause after N failures in a row."
    ),
)
clear_option = click.option(
    "--clear",
    metavar="FIELD",
    type=_Clearable(list(_CLEARABLE)),
    multiple=True,
    help=f"Restore a default. Repeatable. One of: {', '.join(_CLEARABLE)}.",
)


def check_one_cadence(flags: dict[str, Any], *, required: bool) -> None:
    count = (flags["interval"] is not None) + (flags["cron"] is not None)
    if count > 1 or (required and not count):
        raise click.UsageError("Give exactly one of --every (such as 5m) and --cron (such as '0 9 * * *').")


def new_schedule(flags: dict[str, Any], *, is_remote: bool) -> Any:
    return {"misfirePolicy": _DEFAULT_MISFIRE, **_fields(flags, is_remote, None)}


def schedule_edit(flags: dict[str, Any], clear: tuple[str, ...], stored: Schedule, *, is_remote: bool) -> Any:
    fields = _fields(flags, is_remote, stored)
    if "env" in fields and "env" not in clear:
        fields["env"] = (stored["env"] or {}) | fields["env"]
    return {field: _DEFAULT_MISFIRE if field == "misfirePolicy" else None for field in clear} | fields


def _fields(flags: dict[str, Any], is_remote: bool, stored: Schedule | None) -> Any:
    fields = request_fields(flags, is_remote=is_remote, stored=stored)
    if "misfire_grace" in fields:
        fields["misfireGraceMs"] = parse_duration(fields.pop("misfire_grace"))
    return fields
