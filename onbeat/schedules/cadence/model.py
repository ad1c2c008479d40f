"""A schedule's cadence, and the deadlines that follow from it."""

import msgspec

from onbeat.core.clock import SECOND
from onbeat.core.durations import format_duration
from onbeat.core.times import END_OF_TIME
from onbeat.schedules.cadence.fires import count_fires, next_fire
from onbeat.schedules.cadence.wording import describe_cron, describe_time


class Span(msgspec.Struct, frozen=True):
    """The deadlines that are due."""

    count: int
    latest: list[int]  # the last few of them, oldest first
    following: int | None  # the first that is not due yet


class Cadence(msgspec.Struct, frozen=True, omit_defaults=True):
    """Methods take and return nominal deadlines, in epoch milliseconds. One is due `offset_ms` later.

    They return None when there are no more deadlines.
    """

    interval_ms: int | None = None
    cron: str | None = None
    timezone: str | None = None  # set exactly when `cron` is
    jitter_ms: int | None = None  # the range that `offset_ms` was drawn from
    offset_ms: int = 0
    start: int | None = None
    until: int | None = None  # inclusive

    def first(self, now: int) -> int | None:
        """The first deadline of a new or retimed schedule that is due after `now`."""
        if self.interval_ms is None or self.jitter_ms:
            return self.resume(0, now)
        if self.start is not None and self.start > now:
            return self._bounded(self.start)
        return self.after(now)

    def after(self, deadline: int) -> int | None:
        if self.interval_ms:
            following = deadline + self.interval_ms
        else:
            following = next_fire(self.cron, self.timezone, deadline // SECOND + 1) * SECOND
        return self._bounded(following)

    def resume(self, deadline: int, now: int) -> int | None:
        """The first deadline due after `now`. An interval keeps the phase of `deadline`, past or future."""
        passed = now - self.offset_ms
        if self.start is not None:
            passed = max(passed, self.start - 1)
        if self.interval_ms:
            passed -= (passed - deadline) % self.interval_ms
        return self.after(passed)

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
        if self.interval_ms:
            deadlines = range(deadline, due + 1, self.interval_ms)
            latest = list(deadlines[max(0, len(deadlines) - keep) :])
            return Span(len(deadlines), latest, self.after(deadlines[-1]))
        cron, zone = self.cron, self.timezone
        following = self.after(due)
        # Counting up to the next fire, not to now, lets schedules that differ in jitter share the result.
        end = due // SECOND + 1 if following is None else following // SECOND
        later, at = count_fires(cron, zone, deadline // SECOND + 1, end, keep)
        latest = [deadline] if later < keep else []
        for _ in range(min(later, keep)):
            at = next_fire(cron, zone, at) + 1
            latest.append((at - 1) * SECOND)
        return Span(later + 1, latest, following)

    def describe(self) -> str:
        """The cadence in plain English."""
        if self.cron:
            parts = [f"{describe_cron(self.cron)} ({self.timezone})"]
        else:
            parts = [f"Every {format_duration(self.interval_ms or 0)}"]
        if self.jitter_ms:
            offset, jitter = format_duration(self.offset_ms), format_duration(self.jitter_ms)
            parts.append(f"delayed by {offset} (jitter {jitter})")
        for word, at in (("from", self.start), ("until", self.until)):
            if at is not None:
                parts.append(f"{word} {describe_time(at, self.timezone)}")
        return ", ".join(parts)

    def _bounded(self, deadline: int) -> int | None:
        last = END_OF_TIME - 1 if self.until is None else self.until
        return deadline if deadline <= last else None
