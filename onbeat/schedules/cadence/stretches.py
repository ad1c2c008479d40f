"""A zone's timeline, cut where the rule for reading its wall clock changes. Times are epoch seconds."""

from bisect import bisect_left
from datetime import datetime, time
from functools import lru_cache
from typing import NamedTuple

from onbeat.core.clock import SECOND, from_datetime
from onbeat.core.zones import load_zone, utc_offset
from onbeat.schedules.cadence.day_times import DAY_SECONDS, date_of

# `zoneinfo` does not list its clock changes, so they are found by probing. No two are this close.
_PROBE = 3 * 86_400
_BLOCK = 64 * _PROBE


class Stretch(NamedTuple):
    """Time up to `end` with one offset from UTC.

    After a clock change, and for as long as the clock was moved, `earlier` is the offset before it.
    Otherwise the two are equal.
    """

    end: int
    offset: int
    earlier: int


def stretch_at(zone: str, at: int) -> Stretch:
    for stretch in _block(zone, at // _BLOCK):
        if at < stretch.end:
            break
    return stretch


def local_day(zone: str, instant: int) -> int:
    """The day that the zone's clock shows at a time in epoch milliseconds."""
    at = instant // SECOND
    return (at + stretch_at(zone, at).offset) // DAY_SECONDS


def day_start(zone: str, day: int) -> int:
    """In epoch milliseconds."""
    return from_datetime(datetime.combine(date_of(day), time(), load_zone(zone)))


@lru_cache(maxsize=8192)
def _block(name: str, index: int) -> tuple[Stretch, ...]:
    zone = load_zone(name)
    start, end = index * _BLOCK, (index + 1) * _BLOCK
    stretches = []
    offset = utc_offset(zone, start - _PROBE)
    for probe in range(start, end + 1, _PROBE):
        later = utc_offset(zone, probe)
        if later != offset:
            seconds = range(probe - _PROBE, probe + 1)
            change = seconds[bisect_left(seconds, True, key=lambda at: utc_offset(zone, at) == later)]
            stretches.append(Stretch(change, offset, offset))
            stretches.append(Stretch(min(change + abs(later - offset), end), later, offset))
            offset = later
    return (*stretches, Stretch(end, offset, offset))
