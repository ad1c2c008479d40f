"""The filters `date` and `shift`. Times go in and come out as text."""

import re
from datetime import timedelta
from typing import Any

from onbeat.core.clock import DAY, SECOND, from_datetime, to_datetime, to_iso
from onbeat.core.durations import parse_wait
from onbeat.core.errors import Invalid
from onbeat.core.times import END_OF_TIME, parse_time
from onbeat.core.zones import load_zone

_LONGEST_FORMAT = 200
_DAYS_OR_WEEKS = re.compile(r"[0-9.]+\s*[dw][a-z]*", re.IGNORECASE)
_DIRECTIVE = re.compile(r"%.")


def date(value: Any, format: Any, tz: Any) -> str:
    at = _read(value, tz, "date")
    if not isinstance(format, str) or len(format) > _LONGEST_FORMAT:
        raise Invalid(f'date takes a format of up to {_LONGEST_FORMAT} characters, such as date("%Y-%m-%d")')
    if "%" not in format:
        raise Invalid(f'{format!r} would give the same text for every time; date takes a format such as "%Y-%m-%d"')
    # The C library would work %s out in this machine's zone.
    format = _DIRECTIVE.sub(lambda found: str(at // SECOND) if found[0] == "%s" else found[0], format)
    return to_datetime(at).astimezone(load_zone(tz)).strftime(format)


def shift(value: Any, duration: Any, tz: Any) -> str:
    """Days and weeks keep the local time of day. Hours and less are elapsed time."""
    at, typed = _read(value, tz, "shift"), str(duration).strip()
    sign, length = -1 if typed.startswith("-") else 1, re.sub(r"^[+-]", "", typed)
    total = parse_wait(length)
    if days := sum(map(parse_wait, _DAYS_OR_WEEKS.findall(length))) // DAY:
        local = to_datetime(at).astimezone(load_zone(tz)) + timedelta(days=sign * days)
        at = from_datetime(local)
    at += sign * (total - days * DAY)
    if not 0 <= at < END_OF_TIME:
        raise Invalid(f"shift({typed!r}) leads before 1970, or too far ahead")
    return to_iso(at)


def _read(value: Any, zone: Any, name: str) -> int:
    if value is None:
        raise Invalid(f"{name} needs a time, but got null, as schedule.scheduled_at is in a run without a schedule")
    if not isinstance(value, str):
        raise Invalid(f"{name} needs a time as text, such as 2030-03-01T09:30Z, but got {type(value).__name__}")
    if not isinstance(zone, str):
        raise Invalid(f'the zone of {name} must be a name, such as "Europe/Berlin"')
    return parse_time(value, zone)
