"""Times on a wall clock that never changes, worked out a day at a time.

A day is a count since that clock's epoch, and a time is seconds since then. A day's times are one bit for each second,
so that those of several rules, or of several days, merge and are counted at once.
"""

from abc import ABC, abstractmethod
from datetime import date, datetime, timedelta
from functools import lru_cache
from typing import Protocol

DAY_SECONDS = 86_400
NEVER = 1 << 59  # later than any match, so that it needs no case of its own
LONGEST_WAIT_YEARS = 41  # for a 29 February on a given weekday, across a century year that is not leap
_EPOCH = datetime(1970, 1, 1)
_EPOCH_ORDINAL = _EPOCH.toordinal()


def day_number(day: date) -> int:
    return day.toordinal() - _EPOCH_ORDINAL


def date_of(day: int) -> date:
    return date.fromordinal(day + _EPOCH_ORDINAL)


def days_of(year: int) -> range:
    return range(day_number(date(year, 1, 1)), day_number(date(year, 12, 31)) + 1)


def wall_seconds(moment: datetime) -> int:
    return (moment.replace(tzinfo=None) - _EPOCH) // timedelta(seconds=1)


def bits_between(start: int, end: int) -> int:
    return (1 << end) - (1 << start)


def lowest_bit(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


@lru_cache(maxsize=256)
def day_bits(seconds: tuple[int, ...], minutes: tuple[int, ...], hours: tuple[int, ...]) -> int:
    bits = 1
    for values, size in ((seconds, 1), (minutes, 60), (hours, 3600)):
        bits = sum(bits << value * size for value in values)
    return bits


def repeated_hours(seconds: tuple[int, ...], minutes: tuple[int, ...], hours: tuple[int, ...]) -> tuple[int, ...]:
    """Those that match again when a clock change repeats them: only hours that are part of a sub-hourly run."""
    several = len(minutes) * len(seconds) > 1
    neighbours = {(hour + side) % 24 for hour in hours for side in (-1, 1)} if several else ()
    return tuple(hour for hour in hours if hour in neighbours)


class Times(Protocol):
    def on(self, day: int) -> int:
        """One bit for each second of the day, set if it matches."""

    def next(self, wall: int) -> int:
        """The first match from `wall` on, or NEVER."""

    def total(self, start: int, end: int) -> int:
        """How many matches lie in [start, end)."""

    def second_pass(self) -> "Times":
        """What matches again in an hour that a clock change repeats."""


def bits_in(times: Times, start: int, end: int) -> int:
    """One bit for each second of [start, end), set if it matches. For a day or so at most."""
    first, skip = divmod(start, DAY_SECONDS)
    days = range(first, end // DAY_SECONDS + 1)
    return sum(times.on(day) << (day - first) * DAY_SECONDS for day in days) >> skip & bits_between(0, end - start)


class DayTimes(ABC):
    """`Times`, from what there is to say about single days."""

    @abstractmethod
    def on(self, day: int) -> int: ...

    @abstractmethod
    def again_on(self, day: int) -> int:
        """As `on`, for the second pass."""

    @abstractmethod
    def next_day(self, day: int) -> int | None:
        """A day from `day` on before which nothing matches. None if nothing ever does."""

    def next(self, wall: int) -> int:
        today, time = divmod(wall, DAY_SECONDS)
        if rest := self.on(today) >> time:
            return wall + lowest_bit(rest)
        day = self.next_day(today + 1)
        while day is not None:
            if times := self.on(day):
                return day * DAY_SECONDS + lowest_bit(times)
            day = self.next_day(day + 1)
        return NEVER

    def total(self, start: int, end: int) -> int:
        (first, start_time), (last, end_time) = divmod(start, DAY_SECONDS), divmod(end, DAY_SECONDS)
        whole_days = sum(self.on(day).bit_count() for day in range(first, last + 1))
        early, late = self.on(first) & bits_between(0, start_time), self.on(last) >> end_time
        return whole_days - early.bit_count() - late.bit_count()

    def second_pass(self) -> Times:
        return _SecondPass(self)


class _SecondPass(DayTimes):
    def __init__(self, times: DayTimes) -> None:
        self._times = times

    def on(self, day: int) -> int:
        return self._times.again_on(day)

    again_on = on

    def next_day(self, day: int) -> int | None:
        return day if self.on(day) else None  # a repeated hour reaches no further than into the next day
