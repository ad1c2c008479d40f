"""Deadlines that move from closed days to open ones, and what keeps them in place when the calendar changes."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

import msgspec

from onbeat.core.clock import SECOND
from onbeat.schedules.cadence.calendars.calendar import Calendar
from onbeat.schedules.cadence.day_times import DAY_SECONDS, NEVER, DayTimes, bits_between
from onbeat.schedules.cadence.kind import Deadlines, Shift
from onbeat.schedules.cadence.stretches import stretch_at
from onbeat.schedules.cadence.wall_clock import WallClock

_FURTHEST_DAYS = 366


class Placement(NamedTuple):
    """The deadlines in the seconds [start, end) of `day` fire on `target`, whatever the calendar says."""

    day: int
    start: int
    end: int
    target: int


class Moves(msgspec.Struct, frozen=True, omit_defaults=True, cache_hash=True):
    """What a cadence must remember once a calendar has moved its deadlines."""

    zone: str
    first: int = 0  # an interval's first deadline, since a moved one does not tell its phase
    placements: tuple[Placement, ...] = ()

    def on_wall_clock(self, start: int, until: int) -> range:
        """The seconds of the deadlines between these instants, both included."""
        seconds = ((at - self.first % SECOND) // SECOND for at in (start - 1, until))
        return range(*(second + stretch_at(self.zone, second).offset + 1 for second in seconds))


class MovedTimes(DayTimes):
    def __init__(self, times: DayTimes, calendar: Calendar | None, step: int, moves: Moves) -> None:
        """`step` is 1 for the next open day, -1 for the previous, and 0 if only the placements are left."""
        self._times, self._calendar, self._step, self._zone = times, calendar, step, moves.zone
        self._placed_from, self._placed_on = defaultdict(list), defaultdict(list)
        for placement in moves.placements:
            self._placed_from[placement.day].append(placement)
            self._placed_on[placement.target].append(placement)

    def on(self, day: int) -> int:
        return _cached_arrivals(self, day)

    def arrivals(self, day: int) -> int:
        times = 0
        for source, seconds in self._sources(day):
            times |= (self._times.on(source) | (source != day and self._times.again_on(source))) & seconds
        return times

    def again_on(self, day: int) -> int:
        return self._times.again_on(day) & sum(seconds for source, seconds in self._sources(day) if source == day)

    def next_day(self, day: int) -> int | None:
        found = [target for target in self._placed_on if target >= day]
        if not (self._step and self._calendar):
            natural = self._times.next_day(day)
        elif (opens := self._calendar.next_open(day)) is None or (
            source := self._times.next_day(min(self._feeding(opens)))
        ) is None:
            natural = None
        elif self._step > 0:
            natural = self._calendar.next_open(source)
        else:
            natural = self._calendar.first_open(range(source, opens - 1, -1))
        return min(found if natural is None else [*found, natural], default=None)

    def stranded_on(self, day: int, allowed: range) -> int:
        """The times of a closed day that have nowhere to go within `allowed`, which is on the wall clock."""
        if not (self._is_closed(day) and (times := self._times.on(day))):
            return 0
        for _, start, end, target in self._placements_of(day):
            first = max(start, allowed.start - target * DAY_SECONDS)
            stop = min(end, allowed.stop - target * DAY_SECONDS)
            if first < stop:
                times &= ~bits_between(first, stop)
        return times

    def moved_from(self, allowed: range) -> DayTimes:
        """Where the deadlines near the ends of `allowed` go, but for those that merge with one of that day's own."""
        first, last = allowed.start // DAY_SECONDS, (allowed.stop - 1) // DAY_SECONDS
        arrivals = defaultdict[int, int](int)
        for day in {*self._around(first), *self._around(last), *self._placed_from}:
            for _, start, end, target in self._placements_of(day):
                start, end = max(start, allowed.start - day * DAY_SECONDS), min(end, allowed.stop - day * DAY_SECONDS)
                if start < end and target != NEVER:
                    arrivals[target] |= self._times.on(day) & bits_between(start, end) & ~self._times.on(target)
        return _ListedTimes(arrivals)

    def next_unmoved_day(self, day: int) -> int | None:
        return self._times.next_day(day)

    def placements_after(self, before: "MovedTimes", decided_through: int, allowed: range) -> tuple[Placement, ...]:
        """Those by which this takes over from `before`, repeating no deadline and losing none.

        One that has been decided stays where it was. One that would move into the past goes to the first open day
        on which its time is still ahead. One that would leave `allowed`, and whose own day has passed, waits where it
        was to be skipped there.
        """
        today, cut = self._first_undecided(decided_through)
        days = {*before._placed_from, *before._around(today), *self._around(today)}
        placements = []
        for day in sorted(days):
            natural, times = self._target(day), self._times.on(day) | self._times.again_on(day)
            for _, first, last, old in before._placements_of(day):
                for start, end, ahead in ((first, min(last, cut), today + 1), (max(first, cut), last, today)):
                    target = old if old < ahead else natural if natural >= ahead else self._first_open(ahead)
                    limit = min(end, max(start, allowed.stop - target * DAY_SECONDS)) if day < ahead else end
                    for each in (Placement(day, start, limit, target), Placement(day, max(start, limit), end, old)):
                        matters = each.target != natural and max(each.target, natural) >= today - _FURTHEST_DAYS
                        if each.start < each.end and matters and times & bits_between(each.start, each.end):
                            placements.append(each)
        return _merged(placements)

    def _first_undecided(self, decided_through: int) -> tuple[int, int]:
        second = decided_through // SECOND
        end, offset, earlier = stretch_at(self._zone, second)
        # In a repeated hour, every time of that hour has come once already.
        return divmod((end if earlier > offset else second + 1) + offset, DAY_SECONDS)

    def _is_closed(self, day: int) -> bool:
        return self._calendar is not None and self._calendar.why_closed(day) is not None

    def _first_open(self, day: int) -> int:
        found = self._calendar.next_open(day) if self._calendar else day
        return NEVER if found is None else found

    def _target(self, day: int) -> int:
        if not (self._step and self._calendar):
            return day
        found = self._calendar.first_open(range(day, day + self._step * (_FURTHEST_DAYS + 1), self._step))
        return NEVER if found is None else found

    def _closed_beside(self, day: int, step: int) -> Iterator[int]:
        return takewhile(self._is_closed, range(day + step, day + step * (_FURTHEST_DAYS + 1), step))

    def _around(self, day: int) -> list[int]:
        """The days whose deadlines may move onto this one, or across it."""
        return [day, *self._closed_beside(day, -self._step)] if self._step else [day]

    def _feeding(self, day: int) -> list[int]:
        """The days whose deadlines the calendar puts on this one."""
        return [] if self._step and self._is_closed(day) else self._around(day)

    def _placements_of(self, day: int) -> Iterator[Placement]:
        """Of all the day's seconds."""
        at, natural = 0, self._target(day)
        for placement in self._placed_from.get(day, ()):
            yield from (Placement(day, at, placement.start, natural), placement)
            at = placement.end
        yield Placement(day, at, DAY_SECONDS, natural)

    def _sources(self, day: int) -> Iterator[tuple[int, int]]:
        """The days whose deadlines fire on this one, each with the seconds that this is true of."""
        for source in self._feeding(day):
            yield source, ~sum(bits_between(each.start, each.end) for each in self._placed_from.get(source, ()))
        for placement in self._placed_on.get(day, ()):
            yield placement.day, bits_between(placement.start, placement.end)


_cached_arrivals = lru_cache(maxsize=512)(MovedTimes.arrivals)


class _ListedTimes(DayTimes):
    def __init__(self, by_day: dict[int, int]) -> None:
        self._by_day = by_day

    def on(self, day: int) -> int:
        return self._by_day.get(day, 0)

    def again_on(self, day: int) -> int:
        return 0

    def next_day(self, day: int) -> int | None:
        return min((each for each in self._by_day if each >= day), default=None)


class WithStranded(DayTimes):
    """Deadlines that cannot move stay on their closed days, so that they are skipped on record."""

    def __init__(self, moved: MovedTimes, allowed: range) -> None:
        self._moved, self._allowed = moved, allowed

    def on(self, day: int) -> int:
        return self._moved.on(day) | self._moved.stranded_on(day, self._allowed)

    def again_on(self, day: int) -> int:
        return self._moved.again_on(day)

    def next_day(self, day: int) -> int | None:
        found = self._moved.next_day(day), self._moved.next_unmoved_day(day)
        return min((each for each in found if each is not None), default=None)


def _merged(placements: list[Placement]) -> tuple[Placement, ...]:
    merged: list[Placement] = []
    for each in placements:
        if merged and (merged[-1].day, merged[-1].end, merged[-1].target) == (each.day, each.start, each.target):
            each = each._replace(start=merged.pop().start)
        merged.append(each)
    return tuple(merged)


class MovedDeadlines(Deadlines):
    """A wall clock has whole seconds, and an interval keeps the fraction that it began with."""

    def __init__(self, times: DayTimes, moves: Moves) -> None:
        self._clock, self._fraction = WallClock(times, moves.zone), moves.first % SECOND

    def after(self, instant: int, known: int) -> int:
        return self._clock.after(instant - self._fraction, known) + self._fraction

    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        count, latest = self._clock.through(first - self._fraction, end - self._fraction, keep)
        return count, [deadline + self._fraction for deadline in latest]

    def shift(self, deadline: int) -> Shift | None:
        shift = self._clock.shift(deadline - self._fraction)
        return shift and shift._replace(at=shift.at + self._fraction)
