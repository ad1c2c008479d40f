"""Which days are closed, and why. A day is a count since the epoch."""

import zlib
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from itertools import groupby

import msgspec

from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.calendars.public_holidays import hint_for_code, holiday_code, public_year
from onbeat.schedules.cadence.day_times import date_of, days_of
from onbeat.schedules.cadence.stretches import local_day

LAST_LISTED_YEAR = 2099
LISTED_DAYS = range(days_of(LAST_LISTED_YEAR).stop)
_LARGEST_PACKED = 64 << 10
_LONGEST_NAME = 80
WEEKEND = "weekend"

Runs = tuple[tuple[int, int, str], ...]  # the days since the last run ended, its length, and its name


class Definition(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a stored calendar's file says."""

    holidays: tuple[str, ...] = ()
    weekend: tuple[int, ...] | None = None  # Monday is 0; None leaves it to the first of `holidays`
    closed: Runs = ()
    open: Runs = ()
    # Events that no zone places on a day: from and to in epoch milliseconds, both included, and the name.
    timed: tuple[tuple[int, int, str], ...] = ()

    def pack(self) -> str:
        """Small, because each of its schedules keeps a copy."""
        packed = b64encode(zlib.compress(msgspec.json.encode(self), 9)).decode()
        if len(packed) > _LARGEST_PACKED:
            raise Invalid("the calendar has too many different events (a few thousand fit); leave out past years")
        return packed


class ListedDays:
    """Collects named days. Where two overlap, the name that came last stands."""

    def __init__(self) -> None:
        self._names = [""] * len(LISTED_DAYS)

    def add(self, days: range, name: str) -> None:
        if listed := _overlap(days, LISTED_DAYS):
            self._names[listed.start : listed.stop] = [name] * len(listed)

    def runs(self) -> Runs:
        runs, gap = [], 0
        for name, days in groupby(self._names):
            length = len(list(days))
            if name:
                runs.append((gap, length, name))
            gap = 0 if name else length
        return tuple(runs)


def clean_name(text: str) -> str:
    """For the reason of a skipped tick."""
    return "".join(filter(str.isprintable, " ".join(text[:_LONGEST_NAME].split()))) or "a closed day"


def _ranges(runs: Runs) -> Iterable[tuple[range, str]]:
    end = 0
    for gap, length, name in runs:
        yield range(end + gap, end := end + gap + length), name


class CalendarCopy(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """A calendar as a cadence keeps it, so that deadlines need nothing else to be worked out."""

    name: str
    packed: str | None = None  # a `Definition`; None for a country's or a market's code


StoredCalendars = Callable[[], Mapping[str, str]]  # each one's packed definition; called only if one is needed


def find_calendar(name: str, calendars: StoredCalendars) -> CalendarCopy:
    name, stored = name.strip(), calendars()
    if name in stored:
        return CalendarCopy(name, stored[name])
    if code := holiday_code(name):
        return CalendarCopy(code)
    hint = hint_for_code(name, stored) or " Use a code such as DE, GB-ENG or NYSE, or see `onbeat calendar list`."
    raise Invalid(f"there is no calendar {name[:60]!r}.{hint}", field="calendar")


class Calendar:
    def __init__(self, copy: CalendarCopy, zone: str) -> None:
        self.definition = Definition((copy.name,))
        if copy.packed is not None:
            self.definition = msgspec.json.decode(zlib.decompress(b64decode(copy.packed)), type=Definition)
        self._open = [days for days, _ in _ranges(self.definition.open)]
        self._closed = list(_ranges(self.definition.closed))
        for start, last, name in self.definition.timed:
            self._closed.append((range(local_day(zone, start), local_day(zone, last) + 1), name))

    def why_closed(self, day: int) -> str | None:
        return _cached_year(self, date_of(day).year).get(day)

    def first_open(self, days: range) -> int | None:
        return next((day for day in days if self.why_closed(day) is None), None)

    def next_open(self, day: int) -> int | None:
        """From `day` on."""
        return _cached_first_open(self, range(day, max(day, LISTED_DAYS.stop) + 14))

    def closed_in(self, year: int) -> dict[int, str]:
        days = days_of(year)
        public, weekend = [public_year(code, year) for code in self.definition.holidays], self.definition.weekend
        if weekend is None:
            closed = dict.fromkeys(public[0].weekends if public else (), WEEKEND)
        else:
            closed = {day: WEEKEND for day in days if date_of(day).weekday() in weekend}
        for listed, name in self._closed:
            closed |= dict.fromkeys(_overlap(listed, days), name)
        for each in reversed(public):
            closed |= each.holidays
        for listed in self._open:
            for day in _overlap(listed, days):
                closed.pop(day, None)
        return closed


def _overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


calendar_in = lru_cache(maxsize=128)(Calendar)
_cached_year = lru_cache(maxsize=1024)(Calendar.closed_in)
_cached_first_open = lru_cache(maxsize=1024)(Calendar.first_open)
