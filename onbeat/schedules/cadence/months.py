"""A month of a cadence, day by day in its zone."""

import re
from calendar import monthrange
from collections import Counter
from collections.abc import Collection
from datetime import date

from onbeat.api.records import PreviewDay
from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid
from onbeat.core.times import LAST_YEAR
from onbeat.schedules.cadence.calendars.calendar import calendar_in
from onbeat.schedules.cadence.day_times import date_of, day_number
from onbeat.schedules.cadence.model import Cadence
from onbeat.schedules.cadence.stretches import day_start, local_day


def month_of_fires(
    cadence: Cadence, first: int | None, month: str, now: int, skipped_by_hand: Collection[int] = ()
) -> list[PreviewDay]:
    """What is to come from the nominal deadline `first` on. The month `next` is that of the next fire."""
    zone, offset, fires = cadence.timezone or "UTC", cadence.offset_ms, cadence.open_only()

    def first_fire(deadline: int | None) -> int | None:
        return next((each + offset for each in cadence.open_from(deadline) if each not in skipped_by_hand), None)

    days = _days(date_of(local_day(zone, first_fire(first) or now)) if month == "next" else _read_month(month))
    if first is not None and first + offset < (start := day_start(zone, days[0])):
        first = cadence.resume(first, start - 1)
    deadline = next(cadence.open_from(first), None)
    skipped = Counter(local_day(zone, each + offset) for each in skipped_by_hand)
    calendar = cadence.calendar and calendar_in(cadence.calendar, zone)
    found: list[PreviewDay] = []
    for day in days:
        count, at = 0, None
        if deadline is not None:
            span = fires.span(deadline, day_start(zone, day + 1) - 1, 0)
            count = max(0, span.count - skipped[day])
            at, deadline = first_fire(deadline) if count else None, span.following
        closed = calendar.why_closed(day) if calendar else None
        found.append(
            {
                "date": date_of(day).isoformat(),
                "fires": count,
                "first": to_iso(at),
                "skipped": skipped[day],
                "closed": closed,
            }
        )
    return found


def _read_month(typed: str) -> date:
    if (parts := re.fullmatch(r"(\d{4})-(0[1-9]|1[0-2])", typed, re.ASCII)) and 1970 < int(parts[1]) <= LAST_YEAR:
        return date(int(parts[1]), int(parts[2]), 1)
    raise Invalid(f"{typed[:60]!r} is not a month from 1971 to {LAST_YEAR}; write 2030-03, or next", field="month")


def _days(inside: date) -> range:
    first = day_number(inside.replace(day=1))
    return range(first, first + monthrange(inside.year, inside.month)[1])
