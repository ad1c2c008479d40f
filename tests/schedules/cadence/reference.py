"""Deadlines by brute force: every one listed, placed and moved singly. It shares no code with onbeat's cadences."""

from datetime import UTC, date, datetime, timedelta
from functools import cache

import holidays
from croniter import croniter
from dateutil.rrule import rrulestr

from onbeat.core.zones import load_zone

ONE_DAY = timedelta(days=1)
DAY_NAMES = ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"]


def instant(wall, zone):
    """A time that is skipped comes later by the gap, and one that is repeated comes the first time."""
    return round(wall.replace(tzinfo=load_zone(zone)).timestamp() * 1000)


def wall_time(at, zone):
    return (
        (datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=at)).astimezone(load_zone(zone)).replace(tzinfo=None)
    )


def listed_times(fields, start, end):
    """On the wall clock, for a cron or a rule. None of them may be sub-hourly."""
    if "rrule" in fields:
        return rrulestr(fields["rrule"]).between(start, end)
    found = set()
    for cron in fields["cron"]:
        walk = croniter(cron, start)
        while (wall := walk.get_next(datetime)) < end:
            found.add(wall)
    return sorted(found)


@cache
def _public(code):
    country, _, part = code.partition("-")
    return holidays.country_holidays(country, subdiv=part or None, years=range(2025, 2032))


class Days:
    """A calendar, and the file that says the same."""

    def __init__(self, dice, around, days):
        def ranges(count, longest):
            starts = [around + dice.randrange(-5, days) * ONE_DAY for _ in range(dice.randrange(count))]
            return [(start, start + dice.randrange(longest) * ONE_DAY) for start in starts]

        self.codes = dice.sample(["DE-BY", "GB-ENG", "NYSE", "IL", "CN"], dice.randrange(3))
        self.weekend = dice.choice([None, None, [], [4, 5], [5, 6], [0, 2, 3, 6]])
        self.closed, self.open = ranges(6, 9), ranges(4, 2)

    def text(self):
        def spelled(ranges):
            return [f"{first}..{last}" for first, last in ranges]

        weekend = "" if self.weekend is None else f"weekend: {[DAY_NAMES[day] for day in self.weekend]}\n"
        return f"holidays: {self.codes}\n{weekend}closed: {spelled(self.closed)}\nopen: {spelled(self.open)}\n"

    def is_open(self, day: date):
        if any(first <= day <= last for first, last in self.open):
            return True
        if any(first <= day <= last for first, last in self.closed):
            return False
        if any(day in _public(code) and not _public(code).is_working_day(day) for code in self.codes):
            return False
        if self.weekend is None:
            return not self.codes or _public(self.codes[0]).is_working_day(day)
        return day.weekday() not in self.weekend

    def moved(self, wall, on_closed):
        while on_closed != "skip" and not self.is_open(wall.date()):
            wall += ONE_DAY if on_closed == "next" else -ONE_DAY
        return wall


class Deadline:
    """One deadline, wherever calendars have put it."""

    def __init__(self, wall, zone, days, on_closed):
        self.wall, self.zone = wall, zone
        self._place(days.moved(wall, on_closed))

    def _place(self, wall):
        # An interval's deadline may be in the second pass of a repeated hour.
        self.at = instant(self.wall if wall == self.wall else wall.replace(fold=0), self.zone)

    def fires(self, days):
        return days.is_open(wall_time(self.at, self.zone).date())

    def follow_edit(self, days, on_closed, now):
        if self.at <= now:
            return
        self._place(days.moved(self.wall, on_closed))
        day = wall_time(now, self.zone).date()
        while self.at <= now:
            if days.is_open(day):
                self._place(datetime.combine(day, self.wall.time()))
            day += ONE_DAY
