"""Times as people type them."""

import re
from datetime import UTC, datetime, timedelta

from onbeat.core.clock import from_datetime
from onbeat.core.errors import Invalid
from onbeat.core.zones import load_zone

LAST_YEAR = 9998
END_OF_TIME = from_datetime(datetime(LAST_YEAR + 1, 1, 1, tzinfo=UTC))

# pendulum also takes durations, lone years and times of day, so the shape is settled first.
_SHAPE = re.compile(
    r"(\d{4})[-/](\d\d?)[-/](\d\d?)"
    r"(?:(?:T| +)(\d\d?)(:\d\d(?::\d\d(?:[.,]\d{1,9})?)?) *(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.ASCII,
)


def parse_time(text: str, zone: str | None = None, *, now: int | None = None, is_end: bool = False) -> int:
    """A date, or a date and time. Without an offset it is read in `zone`, by default UTC.

    As in a cron, a local time that is skipped is delayed by the gap, and a repeated one is the earlier.
    Where `now` is given, the word is taken too. A date alone is its first instant, or with `is_end` its last.
    """
    if now is not None and text.strip().lower() == "now":
        return now

    import pendulum

    typed = " ".join(text.split())

    def refuse(why: str) -> Invalid:
        return Invalid(f"{typed[:60]!r} is not a time: {why}")

    shape = _SHAPE.fullmatch(typed.upper())
    if shape is None:
        raise refuse("write a date with the year first, such as 2030-03-01, 2030-03-01 09:30 or 2030-03-01T09:30Z")
    year, month, day, hour, rest, offset = shape.groups("")
    iso = f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest or ':00'}{offset.replace('UTC', 'Z')}"
    try:
        moment = pendulum.parse(iso, tz=None)
        assert isinstance(moment, datetime)
        local = datetime.combine(moment.date(), moment.time(), moment.tzinfo or load_zone(zone or "UTC"))
        at = from_datetime(local.replace(fold=0))
    except (ValueError, OverflowError):
        raise refuse("no such date or time of day; the order is year-month-day hour:minute") from None
    if not 0 <= at < END_OF_TIME:
        raise refuse(f"the year must be from 1970 to {LAST_YEAR}")
    if is_end and not hour:
        return min(from_datetime(local + timedelta(days=1)), END_OF_TIME) - 1
    return at
