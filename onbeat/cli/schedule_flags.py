"""The flags of `schedule create` and `update`, and the request fields that they stand for."""

import glob
import os
from typing import Any

import click

from onbeat.api.records import Schedule
from onbeat.api.settings import (
    CADENCE,
    EVENT_SOURCES,
    EVENTS,
    NAME,
    POLICIES,
    SENT_DEFAULTS,
    SETTINGS,
    TIMINGS,
    Setting,
)
from onbeat.cli.bodies import body_options, request_fields
from onbeat.cli.completion import schedule_names
from onbeat.cli.parameters import given, together
from onbeat.core.durations import format_duration, parse_duration

_CLEARABLE = {
    **{setting.flag.removeprefix("--"): setting.field for setting in SETTINGS},
    **{name: name for name in ("input", "config", "requires", "priority")},
    **{name: name for name in ("env", "cwd", "python", "timeout", "retries")},
    "tag": "tags",
}


class _Clearable(click.Choice[str]):
    """A flag's name, or the name of its field in the record."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if value in _CLEARABLE.values():
            return str(value)
        return _CLEARABLE[super().convert(value.removeprefix("--"), param, ctx)]


def _option(setting: Setting) -> Any:
    takes: dict[str, dict[str, Any]] = {
        "text": {"metavar": setting.metavar},
        "choice": {"type": click.Choice(list(setting.choices))},
        "count": {"metavar": "N", "type": int},
        "duration": {"metavar": "DURATION"},
    }
    default = format_duration(setting.default) if setting.default and setting.takes == "duration" else setting.default
    explanation = setting.help if default is None else f"{setting.help}  [default: {default}]"
    return click.option(
        setting.flag, setting.field, help=explanation, multiple=setting.is_repeatable, **takes[setting.takes]
    )


schedule_argument = click.argument("which", metavar="SCHEDULE", shell_complete=schedule_names)
cadence_options = together(*map(_option, CADENCE))
schedule_options = together(
    _option(NAME), cadence_options, *map(_option, EVENTS), body_options, *map(_option, POLICIES)
)
clear_option = click.option(
    "--clear",
    metavar="FIELD",
    type=_Clearable(list(_CLEARABLE)),
    multiple=True,
    help=f"Restore a default. Repeatable. One of: {', '.join(_CLEARABLE)}.",
)


def check_one_cadence(flags: dict[str, Any], *, required: bool) -> None:
    count = sum(timing.field in given(flags) for timing in TIMINGS)
    sources = [source for source in EVENT_SOURCES if source.field in flags]
    if count > 1 or (required and not count and not any(flags[source.field] for source in sources)):
        choices = " and ".join(f"{timing.flag} (such as {timing.example!r})" for timing in TIMINGS)
        events = f", or an event: {', '.join(source.flag for source in sources)}" if sources and not count else ""
        raise click.UsageError(f"Give exactly one of {choices}{events}.")


def new_schedule(flags: dict[str, Any], *, is_remote: bool) -> Any:
    return {**SENT_DEFAULTS, **_fields(flags, is_remote, None)}


def schedule_edit(flags: dict[str, Any], clear: tuple[str, ...], stored: Schedule, *, is_remote: bool) -> Any:
    fields = _fields(flags, is_remote, stored)
    if "env" in fields and "env" not in clear:
        fields["env"] = (stored["env"] or {}) | fields["env"]
    return {field: SENT_DEFAULTS.get(field) for field in clear} | fields


def _fields(flags: dict[str, Any], is_remote: bool, stored: Schedule | None) -> Any:
    fields = request_fields(flags, is_remote=is_remote, stored=stored)
    if fields.get("onFile") and not (is_remote or os.path.isabs(fields["onFile"])):
        typed = os.path.expanduser(fields["onFile"])
        fields["onFile"] = os.path.join(glob.escape(os.getcwd()), typed)
    for setting in SETTINGS:
        if setting.takes == "duration" and setting.field in fields:
            fields[setting.field] = parse_duration(fields[setting.field])
    return fields
