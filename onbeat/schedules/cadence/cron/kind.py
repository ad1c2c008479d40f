"""The kind of cadence that is one or several cron expressions in a zone."""

import re
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.cron import dialects
from onbeat.schedules.cadence.cron.fields import split_fields
from onbeat.schedules.cadence.cron.pattern import Patterns, parse_cron
from onbeat.schedules.cadence.cron.wording import describe_cron
from onbeat.schedules.cadence.day_times import NEVER, DayTimes
from onbeat.schedules.cadence.kind import Kind
from onbeat.schedules.cadence.wall_clock import WallClock

_MOST_CRONS = 20
# Of the first fields: the unit, and the cycle with its length. Only a step of one day fits every month.
_CYCLES = (("s", "minute", 60), ("m", "hour", 60), ("h", "day", 24), ("d", "month", 1))


class Cron(WallClock, Kind):
    field = "cron"
    stored_as = "cron"

    def __init__(self, stored: str | tuple[str, ...], zone: str) -> None:
        self._crons = (stored,) if isinstance(stored, str) else stored
        super().__init__(parse_cron(stored) if isinstance(stored, str) else Patterns(stored), zone)

    @staticmethod
    def read(typed: str | list[str], start: int | None, zone: str) -> str | tuple[str, ...]:
        crons = tuple(dict.fromkeys(cron.strip() for cron in _listed(typed)))
        for cron in crons:
            dialects.refuse_foreign(cron)
            parse_cron(cron)
            if len(crons) > 1 and not ever_matches(cron):
                raise Invalid(f"the cron {cron!r:.82} never matches; check its day and month")
        return crons if len(crons) > 1 else crons[0]

    @staticmethod
    def translate(typed: str | list[str]) -> dict[str, Any]:
        meant = [{"cron": cron, **dialects.translate(cron)} for cron in _listed(typed)]
        if len(meant) == 1:
            return meant[0]
        if any(each["cron"] is None for each in meant):
            raise Invalid("an interval cannot be one of several crons; give it a schedule of its own")
        if len({(each.get("timezone") or "").lower() for each in meant}) > 1:
            raise Invalid("the crons of one schedule share a time zone; give it once, with --tz")
        return {**meant[0], "cron": [each["cron"] for each in meant]}

    def ambiguity(self) -> str | None:
        return next(filter(None, map(dialects.weekday_ambiguity, self._crons)), None)

    def notes(self) -> list[str]:
        return [
            f"{field} starts over each {cycle}, so the fires are not always {step[1]}{unit} apart; "
            f"for an even spacing use --every {step[1]}{unit}"
            for cron in self._crons
            for field, (unit, cycle, length) in zip(split_fields(cron), _CYCLES, strict=False)
            if (step := re.fullmatch(r"[*0]/0*([0-9]+)", field)) and length % int(step[1])
        ]

    def spelled(self) -> str | list[str]:
        return list(self._crons) if len(self._crons) > 1 else self._crons[0]

    def describe(self) -> str:
        first, *others = map(describe_cron, self._crons)
        return "; and ".join([first, *(other[0].lower() + other[1:] for other in others)]) + f" ({self.zone})"

    def by_day(self, first: int, zone: str) -> DayTimes:
        return Patterns(self._crons)


def ever_matches(cron: str) -> bool:
    return parse_cron(cron).next(0) != NEVER


def _listed(typed: str | list[str]) -> list[str]:
    if isinstance(typed, str):
        return [typed]
    if not 1 <= len(typed) <= _MOST_CRONS:
        raise Invalid(f"a schedule takes 1 to {_MOST_CRONS} crons, not {len(typed):,}")
    return typed
