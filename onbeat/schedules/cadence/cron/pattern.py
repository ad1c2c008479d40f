"""A cron expression on a wall clock that never changes. Times are seconds since that clock's epoch."""

from bisect import bisect_left
from functools import lru_cache, reduce
from operator import or_
from typing import NamedTuple

from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.cron.days import Days, parse_days
from onbeat.schedules.cadence.cron.fields import HOUR, MINUTE, SECOND, parse_field, split_fields
from onbeat.schedules.cadence.day_times import DAY_SECONDS, NEVER, DayTimes, day_bits, repeated_hours


class Pattern(NamedTuple):
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    days: Days

    def next(self, wall: int) -> int:
        """The first match from `wall` on, or NEVER."""
        seconds, minutes, hours, days = self
        if not hours:
            return NEVER
        today, time = divmod(wall, DAY_SECONDS)
        hour, rest = divmod(self._before(time), len(minutes) * len(seconds))
        day = days.next(today + (hour == len(hours)))
        if day is None:
            return NEVER
        if day != today:
            hour = rest = 0
        minute, second = divmod(rest, len(seconds))
        return day * DAY_SECONDS + hours[hour] * 3600 + minutes[minute] * 60 + seconds[second]

    def total(self, start: int, end: int) -> int:
        """How many matches lie in [start, end)."""
        first, start_time = divmod(start, DAY_SECONDS)
        last, end_time = divmod(end, DAY_SECONDS)
        days = self.days.between(first, last)
        daily = len(self.hours) * len(self.minutes) * len(self.seconds)
        matches = days.bit_count() * daily
        if days & 1:
            matches -= self._before(start_time)
        if days >> last - first:
            matches -= daily - self._before(end_time)
        return matches

    def on(self, day: int) -> int:
        return day_bits(self.seconds, self.minutes, self.hours) if self.days.between(day, day) else 0

    def second_pass(self) -> "Pattern":
        return self._replace(hours=repeated_hours(self.seconds, self.minutes, self.hours))

    def _before(self, time: int) -> int:
        """How many of a day's matches come before this time of day."""
        seconds, minutes, hours, _ = self
        hour, minute = divmod(time // 60, 60)
        whole_hours = bisect_left(hours, hour)
        if hour not in hours:
            return whole_hours * len(minutes) * len(seconds)
        whole_minutes = whole_hours * len(minutes) + bisect_left(minutes, minute)
        return whole_minutes * len(seconds) + (bisect_left(seconds, time % 60) if minute in minutes else 0)


@lru_cache(maxsize=4096)
def parse_cron(cron: str) -> Pattern:
    try:
        second, minute, hour, day, month, weekday, year = split_fields(cron)
        return Pattern(
            parse_field(SECOND, second).values,
            parse_field(MINUTE, minute).values,
            parse_field(HOUR, hour).values,
            parse_days(day, month, weekday, year),
        )
    except Invalid as error:
        raise Invalid(f"{cron[:80]!r} is not a cron expression: {error.message}") from None


class Patterns(DayTimes):
    """What any of several expressions matches."""

    def __init__(self, crons: tuple[str, ...]) -> None:
        self._patterns = [parse_cron(cron) for cron in crons]

    def on(self, day: int) -> int:
        return reduce(or_, (pattern.on(day) for pattern in self._patterns))

    def again_on(self, day: int) -> int:
        return reduce(or_, (pattern.second_pass().on(day) for pattern in self._patterns))

    def next_day(self, day: int) -> int | None:
        days = (pattern.days.next(day) for pattern in self._patterns)
        return min((found for found in days if found is not None), default=None)
