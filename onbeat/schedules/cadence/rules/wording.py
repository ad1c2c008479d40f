"""Recurrence rules in plain English."""

from collections.abc import Iterable

from onbeat.core.wording import counted
from onbeat.schedules.cadence.cron.wording import describe_times
from onbeat.schedules.cadence.rules.syntax import Rule
from onbeat.schedules.cadence.wording import MONTH_NAMES, WEEKDAY_NAMES, describe_wall, joined

_UNITS = {"DAILY": "day", "WEEKLY": "week", "MONTHLY": "month", "YEARLY": "year"}
_ORDINALS = {
    "BYWEEKNO": "in the {} week",
    "BYYEARDAY": "on the {} day of the year",
    "BYMONTHDAY": "on the {} day of the month",
}


def describe_rule(rule: Rule) -> str:
    """`rule` has been completed from its anchor."""
    unit, by = _UNITS[rule.frequency], rule.by
    parts = [f"Every {unit if rule.interval == 1 else counted(rule.interval, unit)}"]
    if "BYMONTH" in by:
        parts.append("in " + joined([MONTH_NAMES[month - 1] for month in by["BYMONTH"]]))
    parts += (phrase.format(_ordinals(by[name])) for name, phrase in _ORDINALS.items() if name in by)
    if rule.weekdays:
        days = [f"the {_ordinal(n)} {WEEKDAY_NAMES[day]}" if n else WEEKDAY_NAMES[day] for day, n in rule.weekdays]
        parts.append("on " + joined(days))
    times = describe_times(by["BYSECOND"], by["BYMINUTE"], by["BYHOUR"])
    parts.append(times[0].lower() + times[1:])
    if "BYSETPOS" in by:
        parts.append(f"but only the {_ordinals(by['BYSETPOS'])} of these in the {unit}")
    if rule.most:
        parts.append(f"{counted(rule.most, 'time')} in all")
    if rule.until:
        parts.append(f"until {describe_wall(rule.until)}{' UTC' if rule.until.tzinfo else ''}")
    return ", ".join(parts)


def _ordinals(numbers: Iterable[int]) -> str:
    return joined([_ordinal(number) for number in sorted(numbers, key=lambda number: (number < 0, number))])


def _ordinal(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{_ordinal(-number)} last"
    suffix = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
