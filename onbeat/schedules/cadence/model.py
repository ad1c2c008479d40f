"""A schedule's cadence, and the deadlines that follow from it."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from operator import attrgetter
from typing import Any

import msgspec
from msgspec.structs import replace

from onbeat.api.settings import OnClosed
from onbeat.core.clock import DAY, SECOND
from onbeat.core.due_times import is_time_of_day, resolve_due
from onbeat.core.durations import format_duration
from onbeat.core.times import END_OF_TIME
from onbeat.core.zones import load_zone, utc_offset
from onbeat.schedules.cadence.calendars.calendar import CalendarCopy, calendar_in
from onbeat.schedules.cadence.calendars.moves import MovedDeadlines, MovedTimes, Moves, WithStranded
from onbeat.schedules.cadence.calendars.open_days import ClosedStretch, OpenDays
from onbeat.schedules.cadence.cron.kind import Cron
from onbeat.schedules.cadence.interval import Interval
from onbeat.schedules.cadence.kind import Deadlines, Kind
from onbeat.schedules.cadence.no_cadence import NoCadence
from onbeat.schedules.cadence.rules.kind import RecurrenceRule, StoredRule
from onbeat.schedules.cadence.wording import describe_time

_LAST = END_OF_TIME - 1
KINDS: tuple[type[Kind], ...] = (Interval, Cron, RecurrenceRule)
_rules_of = attrgetter("timezone", *(kind.stored_as for kind in KINDS))
_STEPS = {"skip": 0, "next": 1, "previous": -1}
_ON_CLOSED = {
    "skip": "on the open days of {}",
    "next": "moved to the next open day of {}",
    "previous": "moved to the previous open day of {}",
}


@lru_cache(maxsize=4096)
def _kind_with(rules: tuple[Any, ...]) -> Kind:
    zone, *stored = rules
    kind, rule = next((pair for pair in zip(KINDS, stored, strict=True) if pair[1] is not None), (NoCadence, None))
    return kind(rule, zone or "UTC")


def _moved_times(kind: Kind, calendar: CalendarCopy | None, on_closed: OnClosed, moves: Moves) -> MovedTimes:
    return MovedTimes(
        kind.by_day(moves.first, moves.zone),
        calendar_in(calendar, moves.zone) if calendar else None,
        _STEPS[on_closed],
        moves,
    )


@lru_cache(maxsize=4096)
def _moved(
    kind: Kind, calendar: CalendarCopy | None, on_closed: OnClosed, moves: Moves, start: int, until: int
) -> Deadlines:
    times = _moved_times(kind, calendar, on_closed, moves)
    allowed = moves.on_wall_clock(start, until)
    return MovedDeadlines(times if on_closed == "skip" else WithStranded(times, allowed), moves)


@lru_cache(maxsize=4096)
def _open_days_of(deadlines: Deadlines, calendar: CalendarCopy, zone: str) -> OpenDays:
    return OpenDays(deadlines, calendar_in(calendar, zone), zone)


class Span(msgspec.Struct, frozen=True, gc=False):
    """The deadlines that are due."""

    count: int
    latest: list[int]  # the last few of them, oldest first
    following: int | None  # the first that is not due yet


class Cadence(msgspec.Struct, frozen=True, omit_defaults=True):
    """Methods take and return nominal deadlines, in epoch milliseconds. One is due `offset_ms` later.

    They return None when there are no more deadlines. A deadline that the calendar moves is known by its new time. One
    that it skips, or cannot move, is still a deadline, to be recorded; `open_only` leaves those out.

    The attributes are the stored form: other packages use only `timezone`, `offset_ms` and the calendar's name.
    """

    # One for each of KINDS, of which at most one is set.
    interval_ms: int | None = None
    cron: str | tuple[str, ...] | None = None
    rrule: StoredRule | None = None

    timezone: str | None = None  # None for elapsed time that has no use for one
    jitter_ms: int | None = None  # the range that `offset_ms` was drawn from
    offset_ms: int = 0
    start: int | None = None
    until: int | None = None  # inclusive

    calendar: CalendarCopy | None = None
    on_closed: OnClosed = "skip"
    moves: Moves | None = None
    is_open_only: bool = False  # never stored

    @property
    def kind(self) -> Kind:
        return _kind_with(_rules_of(self))

    @property
    def deadlines(self) -> Deadlines:
        return self._open_days if self.is_open_only else self._with_closed_days

    @property
    def has_deadlines(self) -> bool:
        """False for a schedule that only events fire."""
        return type(self.kind) is not NoCadence

    @property
    def is_elapsed_time(self) -> bool:
        """Whether its deadlines keep only their distance, and so may move."""
        return self.kind.is_elapsed_time and not self.moves

    @property
    def stored_calendar(self) -> str | None:
        return self.calendar.name if self.calendar and self.calendar.packed else None

    @property
    def skips_closed_days(self) -> bool:
        return self.calendar is not None

    def open_only(self) -> "Cadence":
        """With only the deadlines that the calendar lets fire."""
        return replace(self, is_open_only=True) if self.skips_closed_days else self

    def open_from(self, deadline: int | None) -> Iterator[int]:
        """The deadlines that the calendar lets fire, from `deadline` on."""
        fires = self.open_only()
        if deadline is not None and self.skips_closed_days:
            deadline = self._bounded(self._open_days.first_open(deadline))
        while deadline is not None:
            yield deadline
            deadline = fires.after(deadline)

    def closed_stretches(self, first: int, end: int) -> Iterator[ClosedStretch]:
        """Those that the calendar skips, among the deadlines from `first` to `end`, both included."""
        if self.calendar:
            end = min(end, _LAST if self.until is None else self.until)
            for stretch in self._open_days.closed_stretches(first, end, self.calendar.name):
                yield stretch._replace(could_not_move=self.on_closed != "skip")

    def moved_out_of(self, start: int, end: int) -> Iterator[int]:
        """The deadlines that would lie between these instants, had the calendar not moved them out."""
        if self.moves is None:
            return
        times = _moved_times(self.kind, self.calendar, self.on_closed, self.moves)
        moved, deadline = MovedDeadlines(times.moved_from(self.moves.on_wall_clock(start, end)), self.moves), 0
        while (deadline := moved.after(deadline, deadline)) <= _LAST:
            if not start <= deadline <= end:
                yield deadline

    def with_calendar_from(self, stored: Mapping[str, str]) -> "Cadence":
        """With a new copy of its stored calendar."""
        name = self.stored_calendar
        return replace(self, calendar=CalendarCopy(name, stored[name])) if name and name in stored else self

    def differs_from(self, stored: "Cadence") -> bool:
        """In what people set."""
        return replace(self, moves=stored.moves) != stored

    def first(self, now: int) -> int | None:
        """The first deadline of a new or retimed schedule that is due after `now`."""
        if not self.is_elapsed_time or self.jitter_ms:
            return self.resume(0, now)
        if self.start is not None and self.start > now:
            return self.resume(self.start, now)
        return self.after(now)

    def after(self, deadline: int) -> int | None:
        # Every tick comes through here, so the usual case and `_bounded` are written out.
        deadlines = self.deadlines if self.calendar or self.moves else _kind_with(_rules_of(self))
        following = deadlines.after(deadline, deadline)
        return following if following <= (_LAST if self.until is None else self.until) else None

    def resume(self, deadline: int, now: int) -> int | None:
        """The first deadline due after `now`. An interval keeps the phase of `deadline`, past or future."""
        passed = now - self.offset_ms
        if self.start is not None:
            passed = max(passed, self.start - 1)
        return self._bounded(self.deadlines.after(passed, deadline))

    def begun(self, now: int) -> "Cadence":
        """As a schedule is to keep it that is new or retimed at `now`."""
        if self.on_closed == "skip":
            return self
        first = replace(self, moves=None, until=None).first(now) if self.kind.is_elapsed_time else 0
        return replace(self, moves=Moves(self.timezone or "UTC", END_OF_TIME if first is None else first))

    def take_over(self, before: "Cadence", deadline: int, now: int) -> tuple["Cadence", int | None]:
        """As a schedule is to keep it that had `before`, and `deadline` under that; and its next deadline."""
        moves_start = self.start != before.start and max(self.start or 0, before.start or 0) > now
        goes_on = self.has_timing_of(before) and not moves_start
        has_same_times = goes_on or (_rules_of(self) == _rules_of(before) and not self.kind.is_elapsed_time)
        cadence = self._keeping_moves(before, deadline, now) if has_same_times else self.begun(now)
        return cadence, cadence.resume(deadline, now) if goes_on else cadence.first(now)

    def has_timing_of(self, other: "Cadence") -> bool:
        """Whether they differ at most in when they start and end, and in their calendars."""
        # An interval that gains or loses a zone keeps its deadlines.
        zone = other.timezone if self.timezone and other.timezone else self.timezone
        calendar: Any = {"calendar": self.calendar, "on_closed": self.on_closed, "moves": self.moves}
        return self == replace(other, start=self.start, until=self.until, timezone=zone, **calendar)

    def plain(self) -> "Cadence":
        """Without a start, an end or a delay."""
        moves = self.moves and replace(self.moves, first=self.moves.first % (self.interval_ms or 1))
        return replace(self, start=None, until=None, offset_ms=0, moves=moves)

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
        count, latest = self.deadlines.through(deadline, due, keep)
        return Span(count, latest, self._bounded(self.deadlines.after(due, deadline)))

    def count(self, deadline: int, end: int) -> int:
        """Of the deadlines from `deadline` to before `end`."""
        return self.span(deadline, end - 1 + self.offset_ms, 0).count

    def due_time(self, due: str, deadline: int) -> int:
        """What `--expect-by` or `--give-up` means for this deadline."""
        at = resolve_due(due, deadline, self.timezone)
        if not (self.timezone and is_time_of_day(due)):
            return at
        # On the night that 02:00 is delayed to 03:00, "by 03:00" is delayed too, and does not mean tomorrow.
        zone = load_zone(self.timezone)
        offset, earlier = (utc_offset(zone, each // SECOND) * SECOND for each in (deadline, deadline - DAY))
        if earlier < offset and (following := self.after(deadline)):
            usual_time = (following + utc_offset(zone, following // SECOND) * SECOND) % DAY
            if usual_time == (deadline + earlier) % DAY:
                return min(at, resolve_due(due, deadline + earlier) - earlier)
        return at

    def describe(self) -> str:
        """The cadence in plain English."""
        parts = [self.kind.describe()]
        if self.calendar:
            zone = f" ({self.timezone})" if self.kind.is_elapsed_time else ""
            parts.append(_ON_CLOSED[self.on_closed].format(self.calendar.name) + zone)
        if self.jitter_ms:
            offset, jitter = format_duration(self.offset_ms, parts=2), format_duration(self.jitter_ms)
            parts.append(f"delayed by {offset} (jitter {jitter})")
        for word, at in (("from", self.start), ("until", self.until)):
            if at is not None:
                parts.append(f"{word} {describe_time(at, self.timezone)}")
        return ", ".join(parts)

    @property
    def _with_closed_days(self) -> Deadlines:
        kind = _kind_with(_rules_of(self))
        return kind if self.moves is None else _moved(kind, self.calendar, self.on_closed, self.moves, *self._bounds)

    @property
    def _bounds(self) -> tuple[int, int]:
        return self.start or 0, self.until or _LAST

    @property
    def _open_days(self) -> OpenDays:
        return _open_days_of(self._with_closed_days, self.calendar, self.timezone)

    def _keeping_moves(self, before: "Cadence", deadline: int, now: int) -> "Cadence":
        if (self.calendar, self.on_closed) == (before.calendar, before.on_closed):
            return replace(self, moves=before.moves)
        if self.on_closed == "skip" and not before.moves:
            return self
        old = before.moves or Moves(self.timezone or "UTC", deadline if self.kind.is_elapsed_time else 0)
        new = Moves(self.timezone or old.zone, old.first)
        placements = _moved_times(self.kind, self.calendar, self.on_closed, new).placements_after(
            _moved_times(self.kind, before.calendar, before.on_closed, old),
            now - before.offset_ms - new.first % SECOND,
            new.on_wall_clock(*self._bounds),
        )
        return replace(self, moves=replace(new, placements=placements))

    def _bounded(self, deadline: int) -> int | None:
        return deadline if deadline <= (_LAST if self.until is None else self.until) else None
