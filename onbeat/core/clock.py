"""Time as integer milliseconds since the Unix epoch, from a clock that is passed in."""

import time
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Protocol, overload

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


class Clock(Protocol):
    def now(self) -> int:
        """Wall time, which may jump."""

    def monotonic(self) -> int:
        """Elapsed time from an arbitrary start."""


class SystemClock:
    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic(self) -> int:
        return time.monotonic_ns() // 1_000_000


def to_datetime(at: int) -> datetime:
    return EPOCH + at * MILLISECOND


def from_datetime(moment: datetime) -> int:
    return (moment - EPOCH) // MILLISECOND


@overload
def to_iso(at: int) -> str: ...
@overload
def to_iso(at: None) -> None: ...
def to_iso(at: int | None) -> str | None:
    """ISO 8601 in UTC with `Z`. Whole seconds have no fraction."""
    return None if at is None else _iso(at)


@lru_cache(maxsize=256)  # the records of one commit share their times
def _iso(at: int) -> str:
    return to_datetime(at).isoformat(timespec="milliseconds" if at % SECOND else "seconds")[:-6] + "Z"


def from_iso(text: str) -> int:
    """The inverse of `to_iso`. Times that people type go through `times.parse_time`."""
    return from_datetime(datetime.fromisoformat(text))
