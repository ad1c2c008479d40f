"""A schedule's cadence, and the deadlines that follow from it."""

from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from onbeat.core.durations import format_duration
from onbeat.core.times import END_OF_TIME
from onbeat.schedules.cadence.cron.kind import Cron
from onbeat.schedules.cadence.interval import Interval
from onbeat.schedules.cadence.kind import Kind
from onbeat.schedules.cadence.no_cadence import NoCadence
from onbeat.schedules.cadence.wording import describe_time

_LAST = END_OF_TIME - 1
KINDS: tuple[type[Kind], ...] = (Interval, Cron)
_rules_of = attrgetter("timezone", *(kind.stored_as for kind in KINDS))


@lru_cache(maxsize=4096)
def _kind_with(rules: tuple[Any, ...]) -> Kind:
    zone, *stored = rules
    kind, rule = next((pair for pair in zip(KINDS, stored, strict=True) if pair[1] is not None), (NoCadence, None))
    return kind(rule, zone or "UTC")


class Span(msgspec.Struct, frozen=True, gc=False):
    """The deadlines that are due."""

    count: int
    latest: list[int]  # the last few of them, oldest first
    following: int | None  # the first that is not due yet


class Cadence(msgspec.Struct, frozen=True, omit_defaults=True):
    """Methods take and return nominal deadlines, in epoch milliseconds. One is due `offset_ms` later.

    They return None when there are no more deadlines. The attributes are the stored form: other packages use only
    `timezone` and `offset_ms`, which mean the same for every kind.
    """

    # One for each of KINDS, of which at most one is set.
    interval_ms: int | None = None
    cron: str | None = None

    timezone: str | None = None  # None for elapsed time
    jitter_ms: int | None = None  # the range that `offset_ms` was drawn from
    offset_ms: int = 0
    start: int | None = None
    until: int | None = None  # inclusive

    @property
    def kind(self) -> Kind:
        return _kind_with(_rules_of(self))

    @property
    def has_deadlines(self) -> bool:
        """False for a schedule that only events fire."""
        return type(self.kind) is not NoCadence

    @property
    def is_elapsed_time(self) -> bool:
        """Whether its deadlines keep only their distance, and so may move."""
        return self.kind.is_elapsed_time

    def first(self, now: int) -> int | None:
        """The first deadline of a new or retimed schedule that is due after `now`."""
        if not self.is_elapsed_time or self.jitter_ms:
            return self.resume(0, now)
        if self.start is not None and self.start > now:
            return self._bounded(self.start)
        return self.after(now)

    def after(self, deadline: int) -> int | None:
        # Every tick comes through here, so `kind` and `_bounded` are written out.
        following = _kind_with(_rules_of(self)).after(deadline, deadline)
        return following if following <= (_LAST if self.until is None else self.until) else None

    def resume(self, deadline: int, now: int) -> int | None:
        """The first deadline due after `now`. An interval keeps the phase of `deadline`, past or future."""
        passed = now - self.offset_ms
        if self.start is not None:
            passed = max(passed, self.start - 1)
        return self._bounded(self.kind.after(passed, deadline))

    def take_over(self, before: "Cadence", deadline: int, now: int) -> int | None:
        """The first deadline due after `now` of a schedule that had the cadence `before`, and `deadline` under it."""
        moves_start = self.start != before.start and max(self.start or 0, before.start or 0) > now
        return self.resume(deadline, now) if self.has_timing_of(before) and not moves_start else self.first(now)

    def has_timing_of(self, other: "Cadence") -> bool:
        """Whether they differ at most in when they start and end."""
        return self == replace(other, start=self.start, until=self.until)

    def plain(self) -> "Cadence":
        """Without a start, an end or a delay."""
        return replace(self, start=None, until=None, offset_ms=0)

    def span(self, deadline: int, now: int, keep: int) -> Span:
        """The deadlines from `deadline` on that are due by `now`, of which the last `keep` are listed."""
        due = now - self.offset_ms
        if deadline > due:
            return Span(0, [], deadline)
        following = self.after(deadline)
        if following is None or following > due:
            return Span(1, [deadline] if keep else [], following)
        if self.until is not None:
            due = min(due, self.until)
        count, latest = self.kind.through(deadline, due, keep)
        return Span(count, latest, self._bounded(self.kind.after(due, deadline)))

    def describe(self) -> str:
        """The cadence in plain English."""
        parts = [self.kind.describe()]
        if self.jitter_ms:
            offset, jitter = format_duration(self.offset_ms, parts=2), format_duration(self.jitter_ms)
            parts.append(f"delayed by {offset} (jitter {jitter})")
        for word, at in (("from", self.start), ("until", self.until)):
            if at is not None:
                parts.append(f"{word} {describe_time(at, self.timezone)}")
        return ", ".join(parts)

    def _bounded(self, deadline: int) -> int | None:
        return deadline if deadline <= (_LAST if self.until is None else self.until) else None
