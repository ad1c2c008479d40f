"""Cadences in plain English."""

import re
from functools import lru_cache
from itertools import groupby, product

from onbeat.schedules.cadence.cron.days import Days
from onbeat.schedules.cadence.cron.pattern import parse_cron
from onbeat.schedules.cadence.wording import joined

_MOST_TIMES_LISTED = 6


@lru_cache(maxsize=1024)
def describe_cron(cron: str) -> str:
    """Worded from the values that match, not from the text: `*/7` is not always 7 minutes apart."""
    pattern = parse_cron(cron)
    days = pattern.days
    parts = [describe_times(pattern.seconds, pattern.minutes, pattern.hours), _days(days)]
    if len(days.months) < 12:
        parts.append(_phrase("MONTH", f"0 0 0 * {_listed(days.months)} *"))
    if days.years:
        parts.append(f"only in {_listed(days.years).replace('-', ' through ').replace(',', ', ')}")
    sentence = ", ".join(filter(None, parts))
    return sentence[0].upper() + sentence[1:]


def describe_times(seconds: tuple[int, ...], minutes: tuple[int, ...], hours: tuple[int, ...]) -> str:
    if len(seconds) * len(minutes) * len(hours) <= _MOST_TIMES_LISTED:
        shape = "{:02}:{:02}" if seconds == (0,) else "{:02}:{:02}:{:02}"
        return "At " + joined([shape.format(*time) for time in product(hours, minutes, seconds)])
    # "Every second, every 5 minutes" would hide that it is only during those minutes.
    minute_field = _listed(minutes) if len(seconds) > 1 and len(minutes) < 60 else _stepped(minutes, 60)
    within_hour = f"{_stepped(seconds, 60)} {minute_field}"
    hour_field = _stepped(hours, 24)
    if hour_field == "*" or (hour_field.startswith("*") and len(seconds) == len(minutes) == 1):
        text, during = _phrase("TIMEOFDAY", f"{within_hour} {hour_field} * * *"), ""
    else:
        text = "On the hour" if within_hour == "0 0" else _phrase("TIMEOFDAY", f"{within_hour} * * * *")
        during = f", during {joined([f'{run[0]:02}:00-{run[-1]:02}:59' for run in _runs(hours)])}"
    return text.removesuffix(", every hour").removesuffix(", every minute") + during


def _days(days: Days) -> str:
    every_day, every_weekday = len(days.day.values) == 31, len(days.weekday.values) == 7
    if (every_day and every_weekday) if days.both else (every_day or every_weekday):
        return ""
    of_month = [] if every_day else [_listed(days.day.values), *days.day.relative]
    of_week = [] if every_weekday else [_listed(days.weekday.values), *days.weekday.relative]
    by_day = [_phrase("DAYOFMONTH", f"0 0 0 {term.upper()} * *") for term in of_month if term]
    by_weekday = [_phrase("DAYOFWEEK", f"0 0 0 * * {term.upper()}") for term in of_week if term]
    by_weekday = ["on " + phrase.removeprefix("only ").removeprefix("on ") for phrase in by_weekday]
    halves = [" and ".join(half) for half in (by_day, by_weekday) if half]
    return (", but only " if days.both else ", and also ").join(halves)


def _phrase(part: str, cron: str) -> str:
    """One part of cron-descriptor's sentence. It is given only forms that it words truthfully."""
    from cron_descriptor import DescriptionTypeEnum, ExpressionDescriptor, Options  # type: ignore[import-untyped]

    options = Options()
    options.locale_code = "en_US"
    options.use_24hour_time_format = True
    phrase = ExpressionDescriptor(cron, options).get_description(DescriptionTypeEnum[part]).strip(", ")
    return re.sub(r"^(On|Only|Between)\b", lambda word: word[0].lower(), phrase)


def _stepped(values: tuple[int, ...], cycle: int) -> str:
    """A step only if it is even all the way round the cycle."""
    step = cycle // len(values)
    if len(values) > 1 and values == tuple(range(0, cycle, step)) and cycle % step == 0:
        return "*" if step == 1 else f"*/{step}"
    return _listed(values)


def _listed(values: tuple[int, ...]) -> str:
    return ",".join(f"{run[0]}-{run[-1]}" if len(run) > 2 else ",".join(map(str, run)) for run in _runs(values))


def _runs(values: tuple[int, ...]) -> list[list[int]]:
    consecutive = groupby(enumerate(values), key=lambda pair: pair[1] - pair[0])
    return [[value for _, value in run] for _, run in consecutive]
