"""What is to come: the fires of a cadence, with what clock changes do to them, and the closed days of a calendar."""

from collections.abc import Mapping
from itertools import groupby, islice

from onbeat.api.records import CalendarDays, ClockChange, Preview, SkippedFires
from onbeat.core.clock import DAY, from_iso, to_iso
from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_PREVIEW
from onbeat.schedules.cadence.calendars.calendar import WEEKEND, CalendarCopy, calendar_in
from onbeat.schedules.cadence.day_times import date_of
from onbeat.schedules.cadence.model import Cadence
from onbeat.schedules.cadence.wording import WEEKDAY_NAMES


def preview(cadence: Cadence, first: int | None, n: int, skipped_by_hand: Mapping[int, str] = {}) -> Preview:
    """Up to `n` fires, jitter included, from the nominal deadline `first` on. `skipped_by_hand` has reasons."""
    if not 1 <= n <= MAX_PREVIEW:
        raise Invalid(f"cannot preview {n} fires; ask for 1 to {MAX_PREVIEW:,}", field="n")
    deadlines = list(islice((each for each in cadence.open_from(first) if each not in skipped_by_hand), n))
    last = deadlines[-1] if deadlines else max(skipped_by_hand, default=first or 0)
    if len(deadlines) < n and cadence.until is not None:  # what is skipped after the final fire matters too
        last = min(cadence.until, last + 366 * DAY)
    return {
        "fires": [to_iso(deadline + cadence.offset_ms) for deadline in deadlines],
        "skipped": [] if first is None else _skipped(cadence, first, last, skipped_by_hand),
        "description": cadence.describe(),
        "timezone": cadence.timezone,
        "notes": cadence.kind.notes(),
        "clockChanges": [change for deadline in deadlines if (change := _clock_change(cadence, deadline))],
    }


def _skipped(cadence: Cadence, first: int, last: int, by_hand: Mapping[int, str]) -> list[SkippedFires]:
    offset = cadence.offset_ms
    found: list[SkippedFires] = [
        {"at": to_iso(at + offset), "outcome": "skipped:manual", "reason": reason, "count": 1}
        for at, reason in by_hand.items()
        if first <= at <= last
    ]
    found += (
        {
            "at": to_iso(each.first + offset),
            "outcome": "skipped:calendar",
            "reason": each.reason,
            "count": each.deadlines,
        }
        for each in islice(cadence.closed_stretches(first, last), MAX_PREVIEW)
    )
    return sorted(found, key=lambda skipped: from_iso(skipped["at"]))


def _clock_change(cadence: Cadence, deadline: int) -> ClockChange | None:
    shift = cadence.deadlines.shift(deadline)
    if shift is None or (cadence.until is not None and shift.at > cadence.until):
        return None
    return {"at": to_iso(shift.at + cadence.offset_ms), "effect": shift.effect, "note": shift.note}


def describe_calendar(copy: CalendarCopy, now: int) -> CalendarDays:
    """For the coming year."""
    calendar = calendar_in(copy, "UTC")
    days = range(now // DAY, now // DAY + 366)
    runs = [(name, [date_of(day) for day in run]) for name, run in groupby(days, calendar.why_closed)]
    weekend = {day.weekday() for name, run in runs if name == WEEKEND for day in run}
    return {
        "holidays": list(calendar.definition.holidays),
        "weekend": [WEEKDAY_NAMES[day] for day in sorted(weekend)],
        "closed": [
            {"first": run[0].isoformat(), "last": run[-1].isoformat(), "name": name}
            for name, run in runs
            if name and name != WEEKEND
        ],
    }
