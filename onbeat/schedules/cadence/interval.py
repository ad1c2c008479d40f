"""The kind of cadence that is elapsed time."""

from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.kind import Kind

_SHORTEST_MS = 100


class Interval(Kind):
    field = "interval"
    stored_as = "interval_ms"
    is_elapsed_time = True

    def __init__(self, stored: int, zone: str) -> None:
        self._ms = stored

    @staticmethod
    def read(typed: str) -> int:
        if (ms := parse_duration(typed)) < _SHORTEST_MS:
            raise Invalid(f"an interval of {ms}ms is too short; the shortest is {_SHORTEST_MS}ms")
        return ms

    def spelled(self) -> str:
        return format_duration(self._ms)

    def describe(self) -> str:
        return f"Every {self.spelled()}"

    def after(self, instant: int, known: int) -> int:
        return instant + self._ms - (instant - known) % self._ms

    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        deadlines = range(first, end + 1, self._ms)
        return len(deadlines), list(deadlines[max(0, len(deadlines) - keep) :])
