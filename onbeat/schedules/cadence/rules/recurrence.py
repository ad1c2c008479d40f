"""The wall-clock times of a recurrence rule.

dateutil says which days of one year match. It is never asked for more: it would begin at the anchor each time, and
search to the year 9999 for a match that does not come.
"""

from bisect import bisect_left
from calendar import isleap
from collections import defaultdict
from datetime import datetime, tzinfo
from functools import lru_cache
from itertools import groupby

from onbeat.core.times import LAST_YEAR
from onbeat.schedules.cadence.day_times import (
    DAY_SECONDS,
    LONGEST_WAIT_YEARS,
    NEVER,
    DayTimes,
    bits_between,
    date_of,
    day_bits,
    day_number,
    days_of,
    repeated_hours,
    wall_seconds,
)
from onbeat.schedules.cadence.rules.syntax import Rule

_THURSDAY = 3  # the weekday of day 0


class Recurrence(DayTimes):
    def __init__(self, rule: Rule, anchor: datetime, zone: tzinfo) -> None:
        """`anchor` is on the zone's wall clock. What the rule leaves open is taken from it."""
        by = {"BYHOUR": (anchor.hour,), "BYMINUTE": (anchor.minute,), "BYSECOND": (anchor.second,), **rule.by}
        if not rule.names_days and (rule.frequency == "WEEKLY" or "BYWEEKNO" in by):
            rule = rule._replace(weekdays=((anchor.weekday(), 0),))
        elif not rule.names_days:
            by["BYMONTHDAY"] = (anchor.day,)
            if rule.frequency == "YEARLY":
                by.setdefault("BYMONTH", (anchor.month,))
        self.rule = rule._replace(by=by)
        self.clock = by["BYSECOND"], by["BYMINUTE"], by["BYHOUR"]
        self._first_year, self._first_period = anchor.year, self._period(day_number(anchor))
        self._start, self._end = wall_seconds(anchor), NEVER
        if until := rule.until:
            is_in_utc = until.tzinfo and 1 < until.year <= LAST_YEAR  # a zone could push the outermost years over
            self._end = wall_seconds(until.astimezone(zone) if is_in_utc else until) + 1
        self._offsets: dict[tuple[int, bool, bool], list[int]] = {}
        self._picks: dict[int, dict[int, int]] = {}
        self._earlier = {anchor.year: 0}  # by year, how many times come before it

    def on(self, day: int) -> int:
        return _cached_year(self, date_of(day).year).get(day, 0)

    def again_on(self, day: int) -> int:
        seconds, minutes, _ = self.clock
        return self.on(day) & day_bits(seconds, minutes, repeated_hours(*self.clock))

    def next_day(self, day: int) -> int | None:
        first = max(date_of(day).year, self._first_year)
        for year in range(first, min(first + LONGEST_WAIT_YEARS, LAST_YEAR) + 1):
            if self.has_ended_by(year):
                break
            if (found := next((each for each in _cached_year(self, year) if each >= day), None)) is not None:
                return found
        return None

    def has_ended_by(self, year: int) -> bool:
        return self._end <= days_of(year).start * DAY_SECONDS or self._left(year) <= 0

    def in_year(self, year: int) -> dict[int, int]:
        """The times of each day that has any, in order."""
        days = self._uncounted(year)
        if self.rule.most is None:
            return days
        left, counted = self._left(year), {}
        for day, times in days.items():
            if left <= 0:
                break
            counted[day] = _first_bits(times, left)
            left -= times.bit_count()
        return counted

    def _left(self, year: int) -> int:
        """How many times COUNT still allows when the year begins."""
        if self.rule.most is None or year < self._first_year:
            return NEVER
        known = min(year, self._first_year + len(self._earlier) - 1)
        while known < year and self._earlier[known] < self.rule.most:
            self._earlier[known + 1] = self._earlier[known] + sum(map(int.bit_count, self._uncounted(known).values()))
            known += 1
        return self.rule.most - self._earlier[known]

    def _uncounted(self, year: int) -> dict[int, int]:
        if not self._first_year <= year <= LAST_YEAR:
            return {}
        first, end = days_of(year).start, days_of(year).stop
        days = self._matching(year)
        if "BYSETPOS" in self.rule.by and self.rule.frequency == "WEEKLY":  # a week may reach into another year
            days = [*self._matching(year - 1)[-6:], *days, *self._matching(year + 1)[:6]]
        if (interval := self.rule.interval) > 1:
            days = [day for day in days if (self._period(day) - self._first_period) % interval == 0]
        found = self._by_position(days) if "BYSETPOS" in self.rule.by else dict.fromkeys(days, day_bits(*self.clock))
        (start_day, start), (end_day, stop) = divmod(self._start, DAY_SECONDS), divmod(self._end, DAY_SECONDS)
        for day, allowed in ((start_day, bits_between(start, DAY_SECONDS)), (end_day, bits_between(0, stop))):
            if day in found:
                found[day] &= allowed
        first, end = max(first, start_day), min(end, end_day + 1)
        return {day: times for day, times in found.items() if times and first <= day < end}

    def _period(self, day: int) -> int:
        """The number of the day, week, month or year."""
        if self.rule.frequency == "DAILY":
            return day
        if self.rule.frequency == "WEEKLY":
            return (day + _THURSDAY - self.rule.week_start) // 7
        found = date_of(day)
        return found.year if self.rule.frequency == "YEARLY" else found.year * 12 + found.month

    def _by_position(self, days: list[int]) -> dict[int, int]:
        found = {}
        for _, members in groupby(days, self._period):
            period = list(members)
            if len(period) not in self._picks:
                self._picks[len(period)] = self._pick(len(period))
            for index, times in self._picks[len(period)].items():
                found[period[index]] = times
        return found

    def _pick(self, days: int) -> dict[int, int]:
        """Of a period with that many matching days, the times that BYSETPOS keeps on each."""
        seconds, minutes, hours = self.clock
        hourly = len(minutes) * len(seconds)
        total, kept = days * len(hours) * hourly, defaultdict[int, int](int)
        for position in self.rule.by["BYSETPOS"]:
            if abs(position) <= total:
                index, time = divmod(position - 1 if position > 0 else total + position, len(hours) * hourly)
                minute, second = divmod(time % hourly, len(seconds))
                kept[index] |= 1 << hours[time // hourly] * 3600 + minutes[minute] * 60 + seconds[second]
        return dict(sorted(kept.items()))

    def _matching(self, year: int) -> list[int]:
        """The days that the BY parts allow. They are the same in all years of one shape."""
        first = days_of(year).start
        shape = first % 7, isleap(year), "BYWEEKNO" in self.rule.by and isleap(year - 1)
        if shape not in self._offsets:
            self._offsets[shape] = sorted(day - first for day in _ask_dateutil(self.rule, year))
        return [first + offset for offset in self._offsets[shape]]


_cached_year = lru_cache(maxsize=1024)(Recurrence.in_year)


def _first_bits(times: int, most: int) -> int:
    if times.bit_count() <= most:
        return times
    end = bisect_left(range(DAY_SECONDS), most, key=lambda end: (times & bits_between(0, end)).bit_count())
    return times & bits_between(0, end)


def _ask_dateutil(rule: Rule, year: int) -> set[int]:
    from dateutil.rrule import YEARLY, rrule, weekday

    weekdays = rule.weekdays or tuple((day, 0) for day in range(7))
    # Given both plain and numbered weekdays, dateutil would ask for a day that is both.
    groups = [weekday(day) for day, n in weekdays if not n], [weekday(day, n) for day, n in weekdays if n]
    return {
        day_number(found)
        for group in filter(None, groups)
        for found in rrule(
            YEARLY,
            datetime(year, 1, 1),
            interval=10_000,  # so that it stops after this year
            wkst=rule.week_start,
            bymonth=rule.by.get("BYMONTH", range(1, 13) if rule.frequency == "MONTHLY" else None),
            bymonthday=rule.by.get("BYMONTHDAY"),
            byyearday=rule.by.get("BYYEARDAY"),
            byweekno=rule.by.get("BYWEEKNO"),
            byweekday=group,
        )
    }
