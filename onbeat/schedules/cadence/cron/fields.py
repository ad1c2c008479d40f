"""The syntax of a cron expression. Fields are cached one by one: expressions differ, their fields repeat."""

import re
from functools import lru_cache
from typing import NamedTuple

from onbeat.core.errors import Invalid

_LONGEST = 1000
_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class _Rule(NamedTuple):
    title: str
    low: int
    high: int
    column: int  # in croniter's order
    also: str = ""
    names: str = ""


SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY, YEAR = range(7)
_RULES = (
    _Rule("second", 0, 59, 5),
    _Rule("minute", 0, 59, 0),
    _Rule("hour", 0, 23, 1),
    _Rule("day of month", 1, 31, 2, ", L, LW or 15W"),
    _Rule(
        "month",
        1,
        12,
        3,
        " or JAN-DEC",
        "january february march april may june july august september october november december",
    ),
    _Rule(
        "day of week",
        0,
        7,
        4,
        ", SUN-SAT, MON#2 or 5L",
        "sunday monday tuesday wednesday thursday friday saturday",
    ),
    _Rule("year", 1970, 2099, 6),
)
_RANGE = re.compile(r"(?:\*|([0-9]+)(?:-([0-9]+))?)(?:/([0-9]+))?")
_RELATIVE = {DAY: re.compile(r"lw?|(?:[1-9]|[12][0-9]|3[01])w"), WEEKDAY: re.compile(r"[0-7](?:l|#[1-5])")}


class Field(NamedTuple):
    values: tuple[int, ...]  # sorted; Sunday is 0
    relative: tuple[str, ...]  # days that depend on the month: l, lw, 15w, 1#2, 5l
    starred: bool


def limits_of(position: int) -> tuple[int, int]:
    return _RULES[position].low, _RULES[position].high


def split_fields(cron: str) -> list[str]:
    """All seven fields, second first."""
    fields = cron.lower().split()
    if len(cron) > _LONGEST:
        raise Invalid(f"it is longer than {_LONGEST:,} characters")
    if fields and fields[0].startswith("@"):
        if len(fields) > 1 or fields[0] not in _MACROS:
            raise Invalid(f"the macros are {', '.join(_MACROS)}; for an interval use --every")
        fields = _MACROS[fields[0]].split()
    if len(fields) == 5:
        return ["0", *fields, "*"]
    if len(fields) == 6:
        return [*fields, "*"]
    if len(fields) == 7:
        return fields
    raise Invalid(
        f"it has {len(fields)} fields; write 5 (minute hour day month weekday), "
        "6 (second first) or 7 (year last), in quotes"
    )


@lru_cache(maxsize=4096)
def parse_field(position: int, text: str) -> Field:
    rule = _RULES[position]
    if text == "?" and position in _RELATIVE:
        text = "*"
    values: set[int] = set()
    relative: set[str] = set()
    for typed in text.split(","):
        term = _with_numbers(rule, typed)
        if position in _RELATIVE and _RELATIVE[position].fullmatch(term):
            relative.add(term.replace("7", "0") if position == WEEKDAY else term)
        elif expanded := _expand(position, term):
            values.update(expanded)
        elif re.match(r"[hr]($|[(/])|[0-9]*~", typed):
            raise Invalid(f"{typed[:20].upper()} (a random {rule.title}) is not supported; use --jitter")
        else:
            raise Invalid(
                f"the {rule.title} cannot be {typed[:20].upper()!r}; "
                f"use {rule.low}-{rule.high}{rule.also}, with * , - and /"
            )
    return Field(tuple(sorted(values)), tuple(sorted(relative)), text.startswith("*"))


def _with_numbers(rule: _Rule, term: str) -> str:
    """One spelling: names become numbers, leading zeros go, and L5 becomes 5L."""
    for number, name in enumerate(rule.names.split(), rule.low):
        if name[:3] in term:
            term = re.sub(rf"(?<![0-9/#])(?:{name}|{name[:3]})(?![0-9])", str(number), term)
    return re.sub(r"^l([0-7])$", r"\1l", re.sub(r"(?<![0-9])0+(?=[0-9])", "", term))


@lru_cache(maxsize=1024)
def _expand(position: int, term: str) -> tuple[int, ...]:
    """The values of a number, range or step. Empty if the term is none of these."""
    from croniter import croniter

    rule = _RULES[position]
    shape = _RANGE.fullmatch(term)
    if shape is None:
        return ()
    low, high, step = shape.groups()
    if any(not rule.low <= int(end) <= rule.high for end in (low, high) if end) or step == "0":
        return ()
    # To croniter, a range with equal ends is the whole field, and weekday 7 is the start of the week.
    if (high and low == high) or (position == WEEKDAY and low == "7" and high in (None, "0")):
        term = low
    columns = ["*"] * max(5, rule.column + 1)
    columns[rule.column] = term
    try:
        values = croniter.expand(" ".join(columns))[0][rule.column]
    except ValueError:
        return ()
    if values == ["*"]:
        return tuple(range(rule.low, rule.high + (position != WEEKDAY)))
    return tuple(map(int, values))
