"""The one grammar for durations: `90s`, `1h30m`, `2 Hours`, `every 5m`."""

import re
from fractions import Fraction

from onbeat.core.clock import DAY, HOUR, MINUTE, SECOND
from onbeat.core.errors import Invalid

_LONGEST = 36_500 * DAY
_SHORT = {"d": DAY, "h": HOUR, "m": MINUTE, "s": SECOND, "ms": 1}
_UNITS = {
    name: size
    for size, names in {
        1: "ms msec msecs millisecond milliseconds",
        SECOND: "s sec secs second seconds",
        MINUTE: "m min mins minute minutes",
        HOUR: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w wk wks week weeks",
    }.items()
    for name in names.split()
}
_CALENDAR = {"mo", "mon", "month", "months", "y", "yr", "yrs", "year", "years"}
_PART = re.compile(r"([0-9]+(?:\.[0-9]+)?|\.[0-9]+)\s*([a-zA-Z]*)(?:\s*,)?\s*(?:(?i:and)\s+)?")


def parse_duration(text: object) -> int:
    """Milliseconds, always more than zero."""
    return _parse(text, may_be_zero=False)


def parse_wait(text: object) -> int:
    """Milliseconds to wait, which may be none. Zero needs no unit."""
    return 0 if str(text).strip() == "0" else _parse(text, may_be_zero=True)


def _parse(text: object, *, may_be_zero: bool) -> int:
    typed = str(text).strip()

    def refuse(why: str) -> Invalid:
        return Invalid(f"{typed[:60]!r} is not a duration: {why}")

    rest = re.sub(r"(?i)^every\s+", "", typed)
    if not rest or len(rest) > 100:
        raise refuse("write a number and a unit, such as 90s or 1h30m")
    total = Fraction(0)
    while rest:
        part = _PART.match(rest)
        if part is None:
            raise refuse("write a number and a unit, such as 90s or 1h30m")
        number, unit = part.groups()
        if not unit and not (may_be_zero or total or Fraction(number)):
            raise refuse("it must be more than zero, with a unit, such as 1s")
        if not unit:
            raise refuse(f"add a unit, such as {number}s or {number}m")
        # After a larger unit (1H30M) or before seconds (5M30S), it can only be minutes.
        if unit == "M" and not total and not re.match(r"[0-9.]+\s*[sS]", rest[part.end() :]):
            raise refuse(f"M could mean minutes or months; write {number}m for minutes, or use cron for months")
        if unit.lower() in _CALENDAR:
            raise refuse("months and years vary in length; count days (30d), or use cron (@monthly)")
        if unit.lower() not in _UNITS:
            raise refuse(f"unknown unit {unit!r}; use ms, s, m, h, d or w")
        total += Fraction(number) * _UNITS[unit.lower()]
        rest = rest[part.end() :]
    if total < 1 and not may_be_zero:
        raise refuse("it must be more than zero, such as 1s")
    if total > _LONGEST:
        raise refuse("it is longer than 100 years")
    return round(total)


def format_duration(ms: int, *, parts: int | None = None) -> str:
    """The shortest exact spelling, or as people say it: rounded to its largest `parts` units."""
    if parts and ms >= SECOND:
        if ms < 10 * SECOND:
            return f"{round(ms / SECOND, 1):g}s"
        smallest = [size for size in _SHORT.values() if SECOND <= size <= ms][:parts][-1]
        ms = (ms + smallest // 2) // smallest * smallest
    spelled = ""
    for unit, size in _SHORT.items():
        whole, ms = divmod(ms, size)
        if whole:
            spelled += f"{whole}{unit}"
    return spelled or "0s"
