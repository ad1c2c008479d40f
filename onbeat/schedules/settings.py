"""From a request to a schedule's settings, and back."""

from collections.abc import Mapping
from typing import Any

from onbeat.api.requests import ScheduleRequest
from onbeat.api.settings import POLICIES, OverlapPolicy
from onbeat.core.clock import SECOND
from onbeat.core.due_times import parse_due
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid, about
from onbeat.core.names import check_label
from onbeat.core.values import from_json
from onbeat.engine.events.event_input import check_event_input
from onbeat.engine.runs.body import Body
from onbeat.expressions.syntax import has_expression
from onbeat.schedules.cadence import Cadence, StoredCalendars, cadence_fields, edited_cadence
from onbeat.schedules.model import Schedule, Settings
from onbeat.schedules.triggers import Triggers, edited_trigger_fields, read_triggers, trigger_fields

_STORED_AS = {setting.field: setting.attribute for setting in POLICIES}


def policy_fields(settings: Settings) -> dict[str, Any]:
    return {field: getattr(settings, attribute) for field, attribute in _STORED_AS.items()}


def setting_fields(settings: Settings) -> dict[str, Any]:
    """As the API spells them, less the body."""
    return {**cadence_fields(settings.cadence), **trigger_fields(settings.triggers), **policy_fields(settings)}


def read_settings(
    request: ScheduleRequest,
    body: Body,
    cadence: Cadence,
    previous: Triggers | None = None,
    *,
    reads_vars: bool = False,
) -> Settings:
    policies = {setting.attribute: setting.read(request.get(setting.field)) for setting in POLICIES}
    policies["expect_by"], policies["expect_every"] = read_expectations(request)
    if request.get("overlapPolicy") is None:
        policies["overlap"] = _default_overlap(cadence)
    triggers = read_triggers(request, has_cadence=cadence.has_deadlines, folder=body.folder, previous=previous)
    if triggers or reads_vars:
        check_event_input(from_json(body.input), has_events=bool(triggers))
    elif previous and has_expression(body.input):
        raise Invalid("the input is made from events, and the schedule would have none; give another", field="input")
    return Settings(body, cadence, triggers, reads_vars, **policies)


def read_expectations(request: ScheduleRequest) -> tuple[str | None, str | None]:
    by, every = request.get("expectBy"), request.get("expectEvery")
    with about("expectEvery"):
        if every is not None:
            if (every_ms := parse_duration(every)) < SECOND:
                raise Invalid(f"expecting a success every {every_ms}ms is too often; the least is 1s")
            every = format_duration(every_ms)
    with about("expectBy"):
        return None if by is None else parse_due(by), every


def cadence_after_edit(schedule: Schedule, patch: Mapping[str, Any], now: int, calendars: StoredCalendars) -> Cadence:
    old = schedule.settings
    fields = {**trigger_fields(old.triggers), **policy_fields(old), **patch}
    return edited_cadence(old.cadence, fields, now, calendars, schedule.id)


def edited_settings(
    schedule: Schedule, patch: ScheduleRequest, body: Body, now: int, calendars: StoredCalendars, *, reads_vars: bool
) -> Settings:
    old, cadence = schedule.settings, cadence_after_edit(schedule, patch, now, calendars)
    events = edited_trigger_fields(old.triggers, patch, has_cadence=cadence.has_deadlines)
    policies = policy_fields(old)
    if old.overlap == _default_overlap(old.cadence):
        policies["overlapPolicy"] = None  # which follows when it gains or loses its cadence
    merged: Any = {**policies, **patch, **events}
    return read_settings(merged, body, cadence, old.triggers, reads_vars=reads_vars)


def _default_overlap(cadence: Cadence) -> OverlapPolicy:
    return "skip" if cadence.has_deadlines else "queue"


@about("name")
def read_name(name: str | None) -> str | None:
    if name is None:
        return None
    if name.strip().startswith("sch-"):
        raise Invalid(f"{name[:60]!r} looks like a schedule id; choose a name that does not start with sch-")
    return check_label(name.strip(), "schedule name")
