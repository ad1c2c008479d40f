"""Due times: a duration such as `2h`, or a time of day such as `06:00`."""

import re
from datetime import datetime, time, timedelta
from itertools import count

from onbeat.core.clock import from_datetime, to_datetime
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid
from onbeat.core.times import END_OF_TIME
from onbeat.core.zones import load_zone

_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", re.ASCII)


def parse_due(text: object) -> str:
    """Its one spelling, which is what is stored and shown: `1h30m`, `06:00` or `06:00:30`."""
    typed = str(text).strip()
    if shape := _TIME_OF_DAY.fullmatch(typed):
        hour, minute, second = map(int, shape.groups("0"))
        return time(hour, minute, second).isoformat("seconds" if second else "minutes")
    if ":" in typed or typed.lower().endswith(("am", "pm")):
        raise Invalid(f"{typed[:60]!r} is not a time of day: write one from 00:00 to 23:59, without a date or a zone")
    try:
        return format_duration(parse_duration(typed))
    except Invalid as error:
        raise Invalid(f"{error.message}; or give a time of day, such as 06:00") from None


def is_time_of_day(due: str) -> bool:
    return ":" in due


def resolve_due(due: str, since: int, zone: str | None = None) -> int:
    """The instant that `parse_due`'s result means: that long after `since`, or the first such time of day after it.

    The zone is UTC by default. As in a cron, a skipped local time is delayed by the gap, and a repeated one is the
    earlier.
    """
    if not is_time_of_day(due):
        return min(since + parse_duration(due), END_OF_TIME)
    rules, clock = load_zone(zone or "UTC"), time.fromisoformat(due)
    today = to_datetime(since).astimezone(rules).date()
    # From yesterday, because a gap can delay a late time past midnight.
    instants = (from_datetime(datetime.combine(today + timedelta(days), clock, rules)) for days in count(-1))
    return next(at for at in instants if at > since)
