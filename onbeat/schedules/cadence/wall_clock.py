"""The instants at which the times of a wall clock come in a zone. Times are epoch seconds.

Just after clocks go forward, the skipped wall times fire as if the old offset still held, besides the real
ones. Just after they go back, only a sub-hourly run fires.
"""

from bisect import bisect_left
from datetime import datetime
from functools import lru_cache

from onbeat.core.clock import SECOND, to_datetime
from onbeat.core.durations import format_duration
from onbeat.core.times import END_OF_TIME
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.day_times import DAY_SECONDS, NEVER, Times, bits_in
from onbeat.schedules.cadence.kind import Deadlines, Shift
from onbeat.schedules.cadence.stretches import Stretch, stretch_at
from onbeat.schedules.cadence.wording import describe_wall

_END = END_OF_TIME // 1000


class WallClock(Deadlines):
    def __init__(self, times: Times, zone: str) -> None:
        self.times, self.zone = times, zone

    def after(self, instant: int, known: int) -> int:
        return _next_fire(self, instant // SECOND + 1) * SECOND

    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        # Counting up to the next fire, not to `end`, lets schedules that differ in jitter share the result.
        following = _next_fire(self, end // SECOND + 1)
        stop = end // SECOND + 1 if following == NEVER else following
        later, at = _count_fires(self, first // SECOND + 1, stop, keep)
        latest = [first] if later < keep else []
        for _ in range(min(later, keep)):
            at = _next_fire(self, at) + 1
            latest.append((at - 1) * SECOND)
        return later + 1, latest

    def shift(self, deadline: int) -> Shift | None:
        times = self.times
        second = deadline // SECOND
        _, offset, earlier = stretch_at(self.zone, second)
        wall, skipped = second + offset, second + earlier
        shown = describe_wall(to_datetime(wall * SECOND))
        if earlier > offset:
            return Shift(deadline, "repeated", f"clocks go back: {shown} comes twice and fires twice")
        if earlier < offset and times.next(skipped) == skipped:
            gap = format_duration((offset - earlier) * SECOND)
            missing = describe_wall(to_datetime(skipped * SECOND))
            outcome = "merges with the fire" if times.next(wall) == wall else "fires"
            note = f"clocks go forward {gap}: {missing} does not exist and {outcome} at {shown}"
            return Shift(deadline, "moved", note)
        again = int(datetime.fromtimestamp(second, load_zone(self.zone)).replace(fold=1).timestamp()) * SECOND
        if again > deadline and self.after(again - 1, deadline) != again:
            return Shift(again, "dropped", f"clocks go back: {shown} comes twice and fires only the first time")
        return None


@lru_cache(maxsize=4096)
def _next_fire(clock: WallClock, at: int) -> int:
    """The first fire from `at` on, or NEVER."""
    times, zone = clock.times, clock.zone
    while at < _END:
        end, offset, earlier = stretch_at(zone, at)
        fire = (times.second_pass() if earlier > offset else times).next(at + offset) - offset
        if earlier < offset:
            fire = min(fire, times.next(at + earlier) - earlier)
        if fire < end:
            return fire
        # Leap towards a distant match, unless clocks may be about to go back over times already passed.
        settled = earlier == offset and end - at > DAY_SECONDS
        at = max(end, fire + offset - DAY_SECONDS) if settled else end
    return NEVER


@lru_cache(maxsize=4096)
def _count_fires(clock: WallClock, start: int, end: int, keep: int) -> tuple[int, int]:
    """How many fires lie in [start, end), and the time from which only the last `keep` remain."""
    times, zone = clock.times, clock.zone
    parts = []
    at = start
    while at < end:
        stretch = stretch_at(zone, at)
        stop = min(stretch.end, end)
        parts.append((range(at, stop), stretch, _count(times, stretch, at, stop)))
        at = stop
    total = sum(count for _, _, count in parts)
    for seconds, stretch, count in reversed(parts if keep else []):
        if count > keep:
            return total, _last_from(times, stretch, seconds, keep)
        keep -= count
    return total, start


def _last_from(times: Times, stretch: Stretch, seconds: range, keep: int) -> int:
    """It searches from the end, since counting can take a step for each day."""
    width = DAY_SECONDS
    while _count(times, stretch, (tail := seconds[-width:]).start, seconds.stop) <= keep:
        width *= 4
    return tail.start + bisect_left(tail, -keep, key=lambda at: -_count(times, stretch, at, seconds.stop))


def _count(times: Times, stretch: Stretch, start: int, end: int) -> int:
    _, offset, earlier = stretch
    real = (times.second_pass() if earlier > offset else times).total(start + offset, end + offset)
    delayed = times.total(start + earlier, end + earlier) if earlier < offset else 0
    if real and delayed:
        merged = bits_in(times, start + offset, end + offset) | bits_in(times, start + earlier, end + earlier)
        return merged.bit_count()
    return real + delayed
