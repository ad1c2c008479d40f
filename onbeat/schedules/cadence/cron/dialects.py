"""Cadences as other schedulers write them: translated where that is certain, and otherwise refused by name."""

import random
import re

from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.cron.fields import DAY, MINUTE, WEEKDAY, limits_of, parse_field

_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_WEEKDAY_NUMBER = re.compile(r"(?<![#/0-9])[0-9]+")
_ZONED = re.compile(r"(?:CRON_)?TZ=(\S*) (.*)", re.IGNORECASE)
_INTERVAL = re.compile(r"@every (.*)|rate ?\((.*)\)", re.IGNORECASE)
_AWS = re.compile(r"cron ?\((.*)\)", re.IGNORECASE)
_SYSTEMD = re.compile(r":|\*-|\.\.|^(?:oncalendar=|(?:minute|hour|dai|week|month|quarter|year)ly$)", re.IGNORECASE)
_RANDOM = re.compile(r"(\w*)~(\w*)(?:/([1-9][0-9]?))?")


def translate(typed: str) -> dict[str, str | None]:
    """The request's fields for what Go's cron or AWS would take. Nothing for any other text."""
    text = " ".join(typed.split())
    if zoned := _ZONED.fullmatch(text):
        zone, rest = zoned.groups()
        return _as_interval(rest) or {"cron": _from_go(rest), "timezone": zone}
    if wrapped := _AWS.fullmatch(text):
        return {"cron": _from_aws(wrapped[1].upper().split())}
    return _as_interval(text)


def refuse_foreign(cron: str) -> None:
    """Names the dialect of text that could only be reported as one wrong field."""
    fields = cron.split()
    if _SYSTEMD.search(cron):
        raise Invalid(
            f"{cron[:80]!r} looks like a systemd calendar event, not a cron expression; "
            "write minute hour day month weekday, such as '0 9 * * MON' for Mondays at 09:00"
        )
    if len(fields) == 6 and ("?" in (fields[2], fields[4]) or re.match(r"(?:19|20)[0-9][0-9]", fields[5])):
        raise Invalid(
            f"{cron[:80]!r} has the year last, as AWS does, but six fields start with the second here; "
            f"to read it as AWS does, write 'cron({' '.join(fields)[:80]})'"
        )


def weekday_ambiguity(cron: str) -> str | None:
    """Quartz and Spring both write `?` and seconds, and number the weekdays differently."""
    fields = cron.split()
    if len(fields) < 6 or "?" not in fields or "0" in (numbers := _weekday_numbers(fields[WEEKDAY])) or not numbers:
        return None
    readings = [_named(fields[WEEKDAY], sunday=sunday) for sunday in (1, 0)]
    if len({parse_field(WEEKDAY, reading.lower()) for reading in readings}) > 1:
        quartz, unix = (" ".join([*fields[:WEEKDAY], reading, *fields[WEEKDAY + 1 :]]) for reading in readings)
        return (
            f"schedulers disagree on the weekday {fields[WEEKDAY][:20]!r}, so name it: "
            f"{quartz!r} is Quartz's reading, and {unix!r} is that of cron and Spring"
        )
    return None


def without_random_ranges(cron: str, seed: str) -> str:
    """Five fields, with one value for each of cronie's `A~B`. The same seed gives the same values."""

    def fixed(position: int, term: str) -> str:
        found = _RANDOM.fullmatch(term)
        if found is None:
            return term
        least, most = limits_of(position)
        low, high, step = found[1] or least, found[2] or most, found[3]
        values = parse_field(position, f"{low}-{high}".lower()).values
        choose = random.Random(f"{seed} {position}").choice
        if step:
            return f"{choose(values[: int(step)])}-{high}/{step}"
        # A day that some months lack would skip them for ever.
        return str(choose([value for value in values if position != DAY or value <= 28] or values))

    return " ".join(
        ",".join(fixed(position, term) for term in field.split(","))
        for position, field in enumerate(cron.split(), MINUTE)
    )


def _as_interval(text: str) -> dict[str, str | None]:
    found = _INTERVAL.fullmatch(text)
    return {"cron": None, "interval": found[1] or found[2]} if found else {}


def _from_go(cron: str) -> str:
    """In Go's cron a day field with a step counts as restricted, so that either day field may match."""
    fields = cron.split()
    if len(fields) in (5, 6) and not {fields[-3], fields[-1]} & {"*", "?", "*/1"}:
        fields[-3], fields[-1] = re.sub(r"^\*", "1-31", fields[-3]), re.sub(r"^\*", "0-6", fields[-1])
    return " ".join(fields)


def _from_aws(fields: list[str]) -> str:
    if len(fields) != 6:
        raise Invalid(f"AWS's cron(...) has 6 fields (minute hour day month weekday year), not {len(fields)}")
    minute, hour, day, month, weekday, year = ("*" if field == "?" else field for field in fields)
    if "*" not in (day, weekday):
        raise Invalid("AWS's cron(...) takes a day of the month or a weekday; write ? for the other")
    if not set(_weekday_numbers(weekday)) <= set("1234567"):
        raise Invalid("AWS numbers the weekdays from 1 (Sunday) to 7 (Saturday)")
    five = f"{minute} {hour} {day} {month} {'SAT' if weekday == 'L' else _named(weekday, sunday=1)}"
    return five if year == "*" else f"0 {five} {year}"


def _weekday_numbers(field: str) -> list[str]:
    return [number.lstrip("0") or "0" for number in _WEEKDAY_NUMBER.findall(field)]


def _named(field: str, *, sunday: int) -> str:
    """A weekday field with names for its numbers."""
    # A step from one day ends with the week: on Saturday in Quartz, and at once from cron's second Sunday.
    closed = re.sub(r"(?<![^,])(0*[1-7])/", r"\1-7/", field) if sunday else re.sub(r"(?<![^,])0*7/[0-9]+", "7", field)
    return _WEEKDAY_NUMBER.sub(lambda number: _WEEKDAYS[(int(number[0]) - sunday) % 7], closed.upper())
