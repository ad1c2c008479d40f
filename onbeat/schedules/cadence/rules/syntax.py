"""The text of a recurrence rule."""

import re
from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean

WEEKDAYS = ("MO", "TU", "WE", "TH", "FR", "SA", "SU")
_FREQUENCIES = ("DAILY", "WEEKLY", "MONTHLY", "YEARLY")
# A negative number counts from the end, and such a part takes no zero.
_LISTS = {
    "BYSECOND": (0, 59),
    "BYMINUTE": (0, 59),
    "BYHOUR": (0, 23),
    "BYMONTHDAY": (-31, 31),
    "BYYEARDAY": (-366, 366),
    "BYWEEKNO": (-53, 53),
    "BYMONTH": (1, 12),
    "BYSETPOS": (-366, 366),
}
_PARTS = ("FREQ", "INTERVAL", "COUNT", "UNTIL", "WKST", "BYDAY", *_LISTS)
_ONLY_WITH = {"BYWEEKNO": ("YEARLY",), "BYYEARDAY": ("YEARLY",), "BYMONTHDAY": ("DAILY", "MONTHLY", "YEARLY")}
_STAMP = re.compile(r"([0-9]{8})(T[0-9]{6})?(Z)?")
_WEEKDAY = re.compile(rf"([+-]?[0-9]{{1,2}})?({'|'.join(WEEKDAYS)})")


class Rule(NamedTuple):
    frequency: str
    interval: int
    most: int | None  # COUNT
    until: datetime | None  # included; on the wall clock, unless it has a zone
    week_start: int  # Monday is 0
    weekdays: tuple[tuple[int, int], ...]  # each with its number in the month or year, or 0 for every one
    by: dict[str, tuple[int, ...]]  # the other BY parts that it has, sorted

    @property
    def names_days(self) -> bool:
        return bool(self.frequency == "DAILY" or self.weekdays or self.by.keys() & {"BYMONTHDAY", "BYYEARDAY"})


def read_stamp(text: str, what: str, *, is_end: bool = False) -> datetime:
    if found := _STAMP.fullmatch(text):
        day, time, utc = found.groups("")
        with suppress(ValueError):
            return datetime.fromisoformat(day + (time or ("T235959" if is_end else "T000000")) + utc)
    raise Invalid(f"{what} cannot be {text[:30]!r}; write a date as 20300301, or a time as 20300301T093000")


def parse_rule(text: str) -> Rule:
    parts = _split(text.upper())
    frequency = parts.get("FREQ")
    if frequency in ("SECONDLY", "MINUTELY", "HOURLY"):
        raise Invalid(f"FREQ={frequency} is finer than a day; write FREQ=DAILY with BYHOUR, or use --every or --cron")
    if frequency not in _FREQUENCIES:
        raise Invalid("a rule needs FREQ=DAILY, WEEKLY, MONTHLY or YEARLY, as in FREQ=WEEKLY;BYDAY=TU;BYHOUR=9")
    for name, frequencies in _ONLY_WITH.items():
        if name in parts and frequency not in frequencies:
            raise Invalid(f"{name} does not go with FREQ={frequency}")
    if "COUNT" in parts and "UNTIL" in parts:
        raise Invalid("a rule ends by COUNT or by UNTIL; give only one")
    if (week_start := parts.get("WKST", "MO")) not in WEEKDAYS:
        raise Invalid(f"WKST cannot be {week_start[:20]!r}; use one of {', '.join(WEEKDAYS)}")
    return Rule(
        frequency,
        _number("INTERVAL", parts.get("INTERVAL", "1"), 1, 10_000),
        _number("COUNT", parts["COUNT"], 1, 1_000_000) if "COUNT" in parts else None,
        read_stamp(parts["UNTIL"], "UNTIL", is_end=True) if "UNTIL" in parts else None,
        WEEKDAYS.index(week_start),
        tuple(sorted({_weekday(term, parts) for term in parts["BYDAY"].split(",")})) if "BYDAY" in parts else (),
        {
            name: tuple(sorted({_number(name, term, *limits) for term in parts[name].split(",")}))
            for name, limits in _LISTS.items()
            if name in parts
        },
    )


def _split(text: str) -> dict[str, str]:
    parts: dict[str, str] = {}
    for part in filter(None, "".join(text.split()).split(";")):
        name, has_value, value = part.partition("=")
        if not has_value:
            raise Invalid(f"{part[:40]!r} is no part of a rule; write NAME=VALUE, as in FREQ=WEEKLY;BYDAY=TU;BYHOUR=9")
        if name not in _PARTS:
            hint = did_you_mean(name, _PARTS) or f" Use {', '.join(_PARTS)}."
            raise Invalid(f"a rule has no part {name[:40]!r}.{hint}")
        if name in parts:
            raise Invalid(f"the rule has {name} twice")
        parts[name] = value
    return parts


def _number(name: str, text: str, least: int, most: int) -> int:
    if re.fullmatch(r"[+-]?[0-9]{1,9}", text) and least <= (number := int(text)) <= most and (number or not least):
        return number
    allowed = f"1 to {most}, or -1 to {least} from the end" if least < 0 else f"{least} to {most:,}"
    raise Invalid(f"{name} cannot be {text[:20]!r}; use {allowed}")


def _weekday(term: str, parts: dict[str, str]) -> tuple[int, int]:
    if not (found := _WEEKDAY.fullmatch(term)):
        raise Invalid(f"BYDAY cannot be {term[:20]!r}; use {', '.join(WEEKDAYS)}, or with a number 2TU or -1FR")
    number, weekday = found[1], WEEKDAYS.index(found[2])
    if number is None:
        return weekday, 0
    if parts["FREQ"] in ("DAILY", "WEEKLY") or "BYWEEKNO" in parts:
        raise Invalid(f"BYDAY={term} counts within a month or a year, so it needs FREQ=MONTHLY or YEARLY")
    most = 5 if parts["FREQ"] == "MONTHLY" or "BYMONTH" in parts else 53
    return weekday, _number("the number in BYDAY", number, -most, most)
