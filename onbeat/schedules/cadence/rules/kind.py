"""The kind of cadence that is a recurrence rule in a zone."""

import re
from datetime import datetime
from typing import Any, NamedTuple

from onbeat.core.clock import to_datetime
from onbeat.core.errors import Invalid
from onbeat.core.times import LAST_YEAR
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.day_times import DayTimes
from onbeat.schedules.cadence.kind import Kind
from onbeat.schedules.cadence.rules.recurrence import Recurrence
from onbeat.schedules.cadence.rules.syntax import Rule, parse_rule, read_stamp
from onbeat.schedules.cadence.rules.wording import describe_rule
from onbeat.schedules.cadence.wall_clock import WallClock

_LONGEST = 1_000
_NO_ANCHOR = datetime(1970, 1, 1)
# As a line of its own, or as one more part.
_START = re.compile(r"DTSTART(?:;TZID=([^:;]*)|;VALUE=[A-Z-]*)*[:=]([^\s;]*)", re.IGNORECASE)
_OTHER_LINES = re.compile(r"(EXDATE|RDATE|EXRULE)[:;]", re.IGNORECASE)


class StoredRule(NamedTuple):
    text: str
    anchor: str | None  # on the zone's wall clock; None if the rule needs none


class RecurrenceRule(WallClock, Kind):
    field = "rrule"
    stored_as = "rrule"

    def __init__(self, stored: StoredRule, zone: str) -> None:
        self._text = stored.text
        anchor = datetime.fromisoformat(stored.anchor) if stored.anchor else _NO_ANCHOR
        self._recurrence = Recurrence(_rule_in(stored.text), anchor, load_zone(zone))
        super().__init__(self._recurrence, zone)

    @staticmethod
    def read(typed: str, start: int | None, zone: str) -> StoredRule:
        rule = _rule_in(text := " ".join(typed.split()))
        if written := _START.search(text):
            anchor = read_stamp(written[2].upper(), "DTSTART")
            if not _NO_ANCHOR.year <= anchor.year <= LAST_YEAR:
                raise Invalid(f"the year of DTSTART must be from {_NO_ANCHOR.year} to {LAST_YEAR}")
        elif not (need := _need_for_anchor(rule)):
            return StoredRule(text, None)
        elif start is None:
            raise Invalid(f"{need}, so the rule needs a start; give --from, or begin it with DTSTART:20300301T090000")
        else:
            anchor = to_datetime(start)
        if anchor.tzinfo:
            anchor = anchor.astimezone(load_zone(zone)).replace(tzinfo=None, microsecond=0)
        if not written and "BYHOUR" in rule.by and "BYMINUTE" not in rule.by:
            # BYHOUR=9 is 09:00, whatever minute the schedule starts at.
            anchor = anchor.replace(minute=0, second=0)
        return StoredRule(text, anchor.isoformat())

    @staticmethod
    def translate(typed: str) -> dict[str, Any]:
        written = _START.search(typed[:_LONGEST])
        return {"timezone": written[1]} if written and written[1] else {}

    def spelled(self) -> str:
        return self._text

    def describe(self) -> str:
        return f"{describe_rule(self._recurrence.rule)} ({self.zone})"

    def by_day(self, first: int, zone: str) -> DayTimes:
        return self._recurrence


def _rule_in(text: str) -> Rule:
    if len(text) > _LONGEST:
        raise Invalid(f"the rule is longer than {_LONGEST:,} characters")
    if other := _OTHER_LINES.search(text):
        raise Invalid(f"a rule takes no {other[1].upper()}; to leave days out, use --calendar")
    lines = _START.sub("", text, count=1).replace("\\n", " ").upper().split("RRULE:")
    if len(lines) > 2:
        raise Invalid("a schedule takes one RRULE; give each a schedule of its own")
    return parse_rule(";".join(lines))


def _need_for_anchor(rule: Rule) -> str | None:
    if rule.interval > 1:
        return f"INTERVAL={rule.interval} counts from somewhere"
    if rule.most is not None:
        return f"COUNT={rule.most} counts from somewhere"
    if not rule.names_days:
        return "no BYDAY or BYMONTHDAY names the day"
    return None if "BYHOUR" in rule.by else "no BYHOUR names the time of day"
