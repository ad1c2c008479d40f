"""The kind of cadence that is elapsed time."""

from onbeat.core.clock import SECOND
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence.day_times import DAY_SECONDS, DayTimes, bits_between
from onbeat.schedules.cadence.kind import Kind
from onbeat.schedules.cadence.stretches import local_day, stretch_at

_SHORTEST_MS = 100


class Interval(Kind):
    field = "interval"
    stored_as = "interval_ms"
    is_elapsed_time = True

    def __init__(self, stored: int, zone: str) -> None:
        self._ms = stored

    @staticmethod
    def read(typed: str, start: int | None, zone: str) -> int:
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

    def by_day(self, first: int, zone: str) -> DayTimes:
        if self._ms % SECOND:
            raise Invalid("only an interval of whole seconds can be moved; use --on-closed skip", field="onClosed")
        return _Steps(first // SECOND, self._ms // SECOND, zone)


class _Steps(DayTimes):
    """What a zone's clock shows every `step` seconds, from the epoch second `first` on."""

    def __init__(self, first: int, step: int, zone: str) -> None:
        self._first, self._step, self._zone = first, step, zone

    def on(self, day: int) -> int:
        return self._shown(day, again=False)

    def again_on(self, day: int) -> int:
        return self._shown(day, again=True)

    def next_day(self, day: int) -> int:
        return max(day, local_day(self._zone, self._step_from((day - 1) * DAY_SECONDS) * SECOND))

    def _step_from(self, at: int) -> int:
        return max(self._first, at + (self._first - at) % self._step)

    def _shown(self, day: int, *, again: bool) -> int:
        midnight, times = day * DAY_SECONDS, 0
        at = midnight - DAY_SECONDS  # no zone is a whole day off UTC
        while at < midnight + 2 * DAY_SECONDS:
            end, offset, earlier = stretch_at(self._zone, at)
            start = midnight - offset
            steps = range(self._step_from(max(at, start)), min(end, start + DAY_SECONDS), self._step)
            if steps and (earlier > offset) == again:
                times |= _evenly(len(steps), self._step) << steps[0] - start
            at = end
        return times


def _evenly(count: int, step: int) -> int:
    """`count` bits that are `step` apart."""
    bits, made = 1, 1
    while made < count:
        bits, made = bits | bits << made * step, made * 2
    return bits & bits_between(0, (count - 1) * step + 1)
