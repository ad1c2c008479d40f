"""Which dates a cron matches. A day is a count since the epoch; a month is year * 12 + month - 1."""

from calendar import monthrange
from datetime import date, datetime, time, timedelta
from functools import lru_cache

from onbeat.core.times import LAST_YEAR
from onbeat.schedules.cadence.cron.fields import DAY, MONTH, WEEKDAY, YEAR, parse_field
from onbeat.schedules.cadence.day_times import LONGEST_WAIT_YEARS, date_of, day_number

_LONGEST_WAIT = LONGEST_WAIT_YEARS * 12
_FIVE_WEEKS = sum(1 << 7 * week for week in range(6))


class Days:
    """The four date fields of an expression."""

    __slots__ = ("_day_bits", "_week_bits", "both", "day", "months", "weekday", "years")

    def __init__(self, day: str, month: str, weekday: str, year: str) -> None:
        self.day = parse_field(DAY, day)
        self.months = parse_field(MONTH, month).values
        self.weekday = parse_field(WEEKDAY, weekday)
        self.years = () if year == "*" else parse_field(YEAR, year).values
        self.both = self.day.starred or self.weekday.starred
        self._day_bits = _bits(self.day.values) >> 1
        self._week_bits = _bits(self.weekday.values) * _FIVE_WEEKS

    def next(self, day: int) -> int | None:
        """The first matching day from `day` on."""
        month, skip = _locate(day)
        end = (self.years[-1] + 1) * 12 if self.years else min(month + _LONGEST_WAIT, (LAST_YEAR + 1) * 12)
        while month < end:
            if month % 12 + 1 in self.months and (matches := self._in_month(month) >> skip):
                return _shape(month)[0] + skip + (matches & -matches).bit_length() - 1
            month += 1
            skip = 0
        return None

    def between(self, first: int, last: int) -> int:
        """One bit for each day from `first` (the lowest) to `last`, set if it matches."""
        month, skip = _locate(first)
        matches = 0
        while (position := _shape(month)[0] - first + skip) <= last - first + skip:
            if month % 12 + 1 in self.months:
                matches |= self._in_month(month) << position
            month += 1
        return matches >> skip & (1 << last - first + 1) - 1

    def _in_month(self, month: int) -> int:
        if self.years and month // 12 not in self.years:
            return 0
        _, weekday, length = _shape(month)
        by_day = self._day_bits
        by_weekday = self._week_bits >> weekday
        for term in self.day.relative:
            by_day |= _relative_day(term, month)
        for term in self.weekday.relative:
            by_weekday |= _relative_day(term, month)
        return (by_day & by_weekday if self.both else by_day | by_weekday) & (1 << length) - 1


parse_days = lru_cache(maxsize=4096)(Days)


@lru_cache(maxsize=1024)
def _bits(values: tuple[int, ...]) -> int:
    return sum(1 << value for value in values)


@lru_cache(maxsize=4096)
def _locate(day: int) -> tuple[int, int]:
    """The month of `day`, and how many of its days come before."""
    found = date_of(day)
    return found.year * 12 + found.month - 1, found.day - 1


@lru_cache(maxsize=4096)
def _shape(month: int) -> tuple[int, int, int]:
    """A month's first day, the weekday of that (Sunday is 0), and its length."""
    first = date(month // 12, month % 12 + 1, 1)
    return day_number(first), first.isoweekday() % 7, monthrange(first.year, first.month)[1]


@lru_cache(maxsize=4096)
def _relative_day(term: str, month: int) -> int:
    """The bit of the day that an L, W or # term means in this month, if it means any."""
    from croniter import croniter

    day, _, length = _shape(month)
    if term == "l":
        fields = "l * *"
    elif term == "lw":
        fields = f"{length}w * *"
    elif term.endswith("w"):
        if int(term[:-1]) > length:
            return 0
        fields = f"{term} * *"
    else:
        fields = f"* * l{term[0]}" if term.endswith("l") else f"* * {term}"
    first = datetime.combine(date_of(day), time())
    found: datetime = croniter(f"0 0 {fields}", first - timedelta(minutes=1)).get_next(datetime)
    return 1 << found.day - 1 if found.month == first.month else 0
