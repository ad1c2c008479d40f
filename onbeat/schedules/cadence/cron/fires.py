"""The instants at which a cron expression fires in a zone. Times are epoch seconds.

Just after clocks go forward, the skipped wall times fire as if the old offset still held, besides the real
ones. Just after they go back, only a sub-hourly run fires.
"""

from bisect import bisect_left
from functools import lru_cache

from onbeat.core.times import END_OF_TIME
from onbeat.schedules.cadence.cron.pattern import DAY_SECONDS, NEVER, Pattern, parse_cron
from onbeat.schedules.cadence.stretches import Stretch, stretch_at

_END = END_OF_TIME // 1000


@lru_cache(maxsize=4096)
def next_fire(cron: str, zone: str, at: int) -> int:
    """The first fire from `at` on, or NEVER."""
    pattern = parse_cron(cron)
    while at < _END:
        end, offset, earlier = stretch_at(zone, at)
        fire = (pattern.second_pass() if earlier > offset else pattern).next(at + offset) - offset
        if earlier < offset:
            fire = min(fire, pattern.next(at + earlier) - earlier)
        if fire < end:
            return fire
        # Leap towards a distant match, unless clocks may be about to go back over times already passed.
        settled = earlier == offset and end - at > DAY_SECONDS
        at = max(end, fire + offset - DAY_SECONDS) if settled else end
    return NEVER


@lru_cache(maxsize=4096)
def count_fires(cron: str, zone: str, start: int, end: int, keep: int) -> tuple[int, int]:
    """How many fires lie in [start, end), and the time from which only the last `keep` remain."""
    pattern = parse_cron(cron)
    parts = []
    at = start
    while at < end:
        stretch = stretch_at(zone, at)
        stop = min(stretch.end, end)
        parts.append((range(at, stop), stretch, _count(pattern, stretch, at, stop)))
        at = stop
    total = sum(count for _, _, count in parts)
    for seconds, stretch, count in reversed(parts):
        if count > keep:
            passed = bisect_left(seconds, -keep, key=lambda at: -_count(pattern, stretch, at, seconds.stop))
            return total, seconds.start + passed
        keep -= count
    return total, start


def _count(pattern: Pattern, stretch: Stretch, start: int, end: int) -> int:
    _, offset, earlier = stretch
    real = (pattern.second_pass() if earlier > offset else pattern).total(start + offset, end + offset)
    delayed = pattern.total(start + earlier, end + earlier) if earlier < offset else 0
    if real and delayed:
        merged = pattern.bits(start + offset, end + offset) | pattern.bits(start + earlier, end + earlier)
        return merged.bit_count()
    return real + delayed
