"""The days that the events of an iCalendar file close."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any, NamedTuple

from icalendar import Calendar, Component

from onbeat.core.clock import DAY, from_datetime
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.calendars.calendar import (
    LAST_LISTED_YEAR,
    LISTED_DAYS,
    Definition,
    ListedDays,
    clean_name,
)
from onbeat.schedules.cadence.day_times import date_of, day_number, lowest_bit
from onbeat.schedules.cadence.rules.recurrence import Recurrence
from onbeat.schedules.cadence.rules.syntax import parse_rule

_FIRST_YEAR = date_of(LISTED_DAYS.start).year
_MOST_STEPS = 300_000  # each is about the work of one short occurrence
_STEPS_A_YEAR = 4
_EXTENSION = re.compile("X-(?!WR-TIMEZONE)")  # these say nothing of days, and are not always well formed
_HELD_IN = {"RDATE": "dts", "EXDATE": "dts", "RRULE": "to_ical"}  # for the others it is `dt`
_READ = ("DTSTART", "DTEND", "DURATION", "RRULE", "RDATE", "EXDATE", "RECURRENCE-ID")


class _Timing(NamedTuple):
    start: datetime  # on the wall clock of `zone`
    length: timedelta
    zone: tzinfo | None
    has_time: bool
    is_utc: bool
    name: str


def read_ics(text: str, file: str) -> Definition:
    lines = [line.rstrip() for line in re.sub(r"\n[ \t]", "", text).split("\n") if not _EXTENSION.match(line)]
    try:
        calendars = Calendar.from_ical("\n".join(lines).encode(), multiple=True)
    except Exception as error:  # it has no one error for what it cannot read
        raise InvalidFile(file, None, f"this is not a valid .ics file: {str(error)[:200]}") from None
    if not calendars or not text.rstrip().upper().endswith("END:VCALENDAR"):
        raise InvalidFile(file, None, "this .ics file does not end with END:VCALENDAR; export it again")
    reader = _Reader()
    for calendar in calendars:
        if str(calendar.get("METHOD")).upper() == "CANCEL":
            continue
        for event, replaced in _current_events(calendar):
            try:
                reader.add(event, replaced, calendar.get("X-WR-TIMEZONE"))
            except (Invalid, ValueError, OverflowError) as error:
                raise InvalidFile(file, None, f"the event {_name(event)!r}: {str(error)[:200]}") from None
    return Definition(closed=reader.closed.runs(), timed=tuple(sorted(reader.timed)))


def _current_events(calendar: Component) -> Iterator[tuple[Component, list[Component]]]:
    """Each that takes place, with the events that replace or cancel one of its occurrences."""
    events = calendar.walk("VEVENT")
    changed: dict[str, list[Component]] = {}
    cancelled = set()
    for event in events:
        if "UID" in event and "RECURRENCE-ID" in event:
            changed.setdefault(str(event["UID"]), []).append(event)
        elif "UID" in event and _is_cancelled(event):
            cancelled.add(str(event["UID"]))
    for event in events:
        uid, is_change = str(event.get("UID")), "RECURRENCE-ID" in event
        if not _is_cancelled(event) and not (is_change and uid in cancelled):
            yield event, [] if is_change else changed.get(uid, [])


def _is_cancelled(event: Component) -> bool:
    return str(event.get("STATUS")).upper() == "CANCELLED"


def _name(event: Component) -> str:
    return clean_name(str(event.get("SUMMARY", "")))


class _Reader:
    def __init__(self) -> None:
        self.closed = ListedDays()
        self.timed: set[tuple[int, int, str]] = set()
        self._steps = 0

    def add(self, event: Component, replaced: list[Component], file_zone: str | None) -> None:
        for each in (event, *replaced):
            for name, error in each.errors:
                if name in (None, *_READ):
                    raise Invalid(f"its {name or 'text'} cannot be read: {error}")
        own = _timing(event)
        start, zone = own.start, own.zone
        dropped = [*_values(event, "EXDATE"), *(_one(change, "RECURRENCE-ID") for change in replaced)]
        # A date drops its whole day, and so does any time for an all-day event.
        times = {_wall(at, zone) for at in dropped if isinstance(at, datetime) and own.has_time}
        days = {_wall(at, zone).date() for at in dropped if not (isinstance(at, datetime) and own.has_time)}
        changes = _lasting_changes(own, replaced)
        changed_from = sorted(changes)
        for begin, duration in self._occurrences(event, start, own.length, zone):
            timing: _Timing | None = own
            is_dropped = begin in times or begin.date() in days
            if passed := bisect_right(changed_from, begin):
                since = changed_from[passed - 1]
                if timing := changes[since]:
                    begin, duration = timing.start + (begin - since), timing.length
            self._step(1 + duration.days // 366)
            if timing and not is_dropped:
                last = begin + max(duration - timedelta.resolution, timedelta())
                self._close(begin, last, timing.name, timing.is_utc, file_zone)

    def _close(self, begin: datetime, last: datetime, name: str, is_utc: bool, file_zone: str | None) -> None:
        """An event closes the days of its own zone. One in UTC has that of the file, or else that of the schedule."""
        if is_utc and not file_zone:
            start, end = (from_datetime(at.replace(tzinfo=UTC)) for at in (begin, last))
            if (start := max(start, 0)) <= (end := min(end, LISTED_DAYS.stop * DAY)):
                self.timed.add((start, end, name))
            return
        if is_utc:
            begin, last = (_wall(at.replace(tzinfo=UTC), load_zone(str(file_zone))) for at in (begin, last))
        self.closed.add(range(day_number(begin), day_number(last) + 1), name)

    def _occurrences(
        self, event: Component, start: datetime, length: timedelta, zone: tzinfo | None
    ) -> Iterator[tuple[datetime, timedelta]]:
        if "EXRULE" in event:
            raise Invalid("EXRULE is no longer part of the standard; list the exceptions with EXDATE")
        yield start, length
        for extra in _values(event, "RDATE"):
            begin, end = extra if isinstance(extra, tuple) else (extra, length)
            begin = _wall(begin, zone)
            yield begin, end if isinstance(end, timedelta) else _wall(end, zone) - begin
        for written in _listed(event, "RRULE"):
            recurrence = Recurrence(parse_rule(written.to_ical().decode()), start, zone or UTC)
            for year in range(max(start.year, _FIRST_YEAR), LAST_LISTED_YEAR + 1):
                if recurrence.has_ended_by(year):
                    break
                self._step(_STEPS_A_YEAR)
                for day, times in recurrence.in_year(year).items():
                    while times:
                        yield datetime.combine(date_of(day), time()) + timedelta(seconds=lowest_bit(times)), length
                        times &= times - 1

    def _step(self, steps: int) -> None:
        self._steps += steps
        if self._steps > _MOST_STEPS:
            raise Invalid(f"with this one, the file's events recur too often before {LAST_LISTED_YEAR + 1}")


def _listed(event: Component, name: str) -> list[Any]:
    found = event.get(name, [])
    lines = found if isinstance(found, list) else [found]
    if not all(hasattr(line, _HELD_IN.get(name, "dt")) for line in lines):
        raise Invalid(f"its {name} has the wrong kind of VALUE")
    return lines


def _one(event: Component, name: str) -> Any:
    if len(found := _listed(event, name)) > 1:
        raise Invalid(f"it has {name} twice")
    return found[0].dt if found else None


def _values(event: Component, name: str) -> list[Any]:
    return [value.dt for line in _listed(event, name) for value in line.dts]


def _timing(event: Component) -> _Timing:
    first = _one(event, "DTSTART")
    if not isinstance(first, date):
        raise Invalid("it needs a DTSTART that is a date or a time")
    has_time, zone = isinstance(first, datetime), getattr(first, "tzinfo", None)
    start = _wall(first, zone)
    length = _length(event, start, zone) or timedelta(days=not has_time)
    is_utc = zone is not None and start.replace(tzinfo=zone).tzname() == "UTC"
    return _Timing(start, length, zone, has_time, is_utc, _name(event))


def _lasting_changes(series: _Timing, replaced: list[Component]) -> dict[datetime, _Timing | None]:
    """By the occurrence from which each holds. None ends the series: it is cancelled, or goes on by another rule."""
    changes = {}
    for change in replaced:
        if extent := change["RECURRENCE-ID"].params.get("RANGE"):
            if extent.upper() != "THISANDFUTURE":
                raise Invalid(f"RANGE={extent} is not part of the standard, which has only THISANDFUTURE")
            at = _one(change, "RECURRENCE-ID")
            since = _wall(at, series.zone)
            if not (series.has_time and isinstance(at, datetime)):
                since = datetime.combine(since, series.start.time())
            changes[since] = None if _is_cancelled(change) or "RRULE" in change else _timing(change)
    return changes


def _length(event: Component, start: datetime, zone: tzinfo | None) -> timedelta | None:
    end = _one(event, "DTEND")
    length = _one(event, "DURATION") if end is None else _wall(end, zone) - start
    if length is not None and not (isinstance(length, timedelta) and length >= timedelta()):
        raise Invalid("it ends before it starts")
    return length


def _wall(at: Any, zone: tzinfo | None) -> datetime:
    if isinstance(at, datetime):
        return (at.astimezone(zone) if zone and at.tzinfo else at).replace(tzinfo=None)
    if isinstance(at, date):
        return datetime.combine(at, time())
    raise Invalid(f"{at!s:.60} is neither a date nor a time")
