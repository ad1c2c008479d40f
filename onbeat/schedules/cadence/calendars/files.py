"""A stored calendar's file: iCalendar or YAML."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date

from onbeat.core.errors import InvalidFile
from onbeat.core.places import Place, typed
from onbeat.core.text import clean_text
from onbeat.core.yaml import checked_text, read_places
from onbeat.schedules.cadence.calendars.calendar import (
    LAST_LISTED_YEAR,
    LISTED_DAYS,
    Definition,
    ListedDays,
    Runs,
    clean_name,
)
from onbeat.schedules.cadence.calendars.public_holidays import hint_for_code, holiday_code
from onbeat.schedules.cadence.day_times import day_number
from onbeat.schedules.cadence.wording import WEEKDAY_NAMES
from onbeat.workflows.loading import fields

CALENDAR_KEYS = ("holidays", "weekend", "closed", "open")
_MOST_CODES = 20
_DATE = re.compile(r"([0-9]{4})-([0-9]{1,2})-([0-9]{1,2})")
_WEEKDAYS = {name.lower()[:end]: day for day, name in enumerate(WEEKDAY_NAMES) for end in (3, None)}


def read_calendar(text: str, file: str) -> str:
    """The packed definition. It may take seconds."""
    text = clean_text(text)
    if text.lstrip()[:15].upper() == "BEGIN:VCALENDAR":
        from onbeat.schedules.cadence.calendars.ics import read_ics

        return read_ics(text.lstrip(), file).pack()
    if file.lower().endswith(".ics"):
        raise InvalidFile(file, 1, "an .ics file starts with BEGIN:VCALENDAR; export it again")
    return read_calendar_map(read_places(checked_text(text, file), file))


def read_calendar_map(root: Place) -> str:
    given = fields.given(fields.settings(root, "a calendar", "closed: [2030-12-24]", CALENDAR_KEYS))
    if not given:
        raise root.error(f"the calendar is empty; give it any of {', '.join(CALENDAR_KEYS)}")
    codes = tuple(dict.fromkeys(map(_code, fields.members(given["holidays"])))) if "holidays" in given else ()
    if len(codes) > _MOST_CODES:
        raise given["holidays"].error(f"holidays has {len(codes)} codes; the limit is {_MOST_CODES}")
    weekend = tuple(sorted(set(map(_weekday, fields.members(given["weekend"]))))) if "weekend" in given else None
    return Definition(codes, weekend, _days(given.get("closed")), _days(given.get("open"))).pack()


def _code(place: Place) -> str:
    text = typed(place, "a code under holidays").strip()
    if code := holiday_code(text):
        return code
    hint = hint_for_code(text) or " Use one such as DE, GB-ENG or NYSE; dates go under closed."
    raise place.error(f"{text[:60]!r} is not the code of a country or a market.{hint}")


def _weekday(place: Place) -> int:
    text = typed(place, "a day of the weekend")
    if (day := _WEEKDAYS.get(text.strip().lower())) is None:
        raise place.error(f"{text[:60]!r} is not a day of the week; write a list such as [Sat, Sun], or [] for none")
    return day


def _days(place: Place | None) -> Runs:
    days = ListedDays()
    for member, text, name in _entries(place) if place else ():
        first, is_range, last = text.partition("..")
        start, end = _day(member, first), _day(member, last if is_range else first)
        if end < start:
            raise member.error(f"the range {text[:60]} ends before it starts")
        days.add(range(start, end + 1), clean_name(name))
    return days.runs()


def _entries(place: Place) -> Iterator[tuple[Place, str, str]]:
    """Each date or range, with the name that it may have been given."""
    for member in fields.members(place):
        if isinstance(member.content, dict):
            yield from ((name, text, typed(name, "a day's name")) for text, name in member.content.items())
        else:
            yield member, typed(member, "a date"), ""


def _day(place: Place, text: str) -> int:
    with suppress(ValueError):
        if (found := _DATE.fullmatch(text.strip())) and (
            day := day_number(date(*map(int, found.groups())))
        ) in LISTED_DAYS:
            return day
    raise place.error(
        f"{text.strip()[:60]!r} is not a date from 1970 to {LAST_LISTED_YEAR}; "
        "write 2030-12-24, or a range as 2030-12-24..2030-12-31"
    )
