"""The kind of cadence that is a cron expression in a zone."""

import re
from datetime import datetime

from onbeat.core.clock import SECOND, to_datetime
from onbeat.core.durations import format_duration
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.cron import dialects
from onbeat.schedules.cadence.cron.fields import split_fields
from onbeat.schedules.cadence.cron.fires import count_fires, next_fire
from onbeat.schedules.cadence.cron.pattern import NEVER, parse_cron
from onbeat.schedules.cadence.cron.wording import describe_cron
from onbeat.schedules.cadence.kind import Kind, Shift
from onbeat.schedules.cadence.stretches import stretch_at
from onbeat.schedules.cadence.wording import describe_wall

# Of the first fields: the unit, and the cycle with its length. Only a step of one day fits every month.
_CYCLES = (("s", "minute", 60), ("m", "hour", 60), ("h", "day", 24), ("d", "month", 1))


class Cron(Kind):
    field = "cron"
    stored_as = "cron"

    def __init__(self, stored: str, zone: str) -> None:
        self._cron, self._zone = stored, zone

    @staticmethod
    def read(typed: str) -> str:
        dialects.refuse_foreign(cron := typed.strip())
        parse_cron(cron)
        return cron

    translate = staticmethod(dialects.translate)

    def ambiguity(self) -> str | None:
        return dialects.weekday_ambiguity(self._cron)

    def notes(self) -> list[str]:
        return [
            f"{field} starts over each {cycle}, so the fires are not always {step[1]}{unit} apart; "
            f"for an even spacing use --every {step[1]}{unit}"
            for field, (unit, cycle, length) in zip(split_fields(self._cron), _CYCLES, strict=False)
            if (step := re.fullmatch(r"[*0]/0*([0-9]+)", field)) and length % int(step[1])
        ]

    def spelled(self) -> str:
        return self._cron

    def describe(self) -> str:
        return f"{describe_cron(self._cron)} ({self._zone})"

    def after(self, instant: int, known: int) -> int:
        return next_fire(self._cron, self._zone, instant // SECOND + 1) * SECOND

    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        cron, zone = self._cron, self._zone
        # Counting up to the next fire, not to `end`, lets schedules that differ in jitter share the result.
        following = next_fire(cron, zone, end // SECOND + 1)
        stop = end // SECOND + 1 if following == NEVER else following
        later, at = count_fires(cron, zone, first // SECOND + 1, stop, keep)
        latest = [first] if later < keep else []
        for _ in range(min(later, keep)):
            at = next_fire(cron, zone, at) + 1
            latest.append((at - 1) * SECOND)
        return later + 1, latest

    def shift(self, deadline: int) -> Shift | None:
        pattern = parse_cron(self._cron)
        second = deadline // SECOND
        _, offset, earlier = stretch_at(self._zone, second)
        wall, skipped = second + offset, second + earlier
        shown = describe_wall(to_datetime(wall * SECOND))
        if earlier > offset:
            return Shift(deadline, "repeated", f"clocks go back: {shown} comes twice and fires twice")
        if earlier < offset and pattern.next(skipped) == skipped:
            gap = format_duration((offset - earlier) * SECOND)
            missing = describe_wall(to_datetime(skipped * SECOND))
            outcome = "merges with the fire" if pattern.next(wall) == wall else "fires"
            note = f"clocks go forward {gap}: {missing} does not exist and {outcome} at {shown}"
            return Shift(deadline, "moved", note)
        again = int(datetime.fromtimestamp(second, load_zone(self._zone)).replace(fold=1).timestamp()) * SECOND
        if again > deadline and self.after(again - 1, deadline) != again:
            return Shift(again, "dropped", f"clocks go back: {shown} comes twice and fires only the first time")
        return None


def ever_matches(cron: str) -> bool:
    return parse_cron(cron).next(0) != NEVER
