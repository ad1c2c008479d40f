"""Tells the deadlines on open days from those on closed ones."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from onbeat.core.clock import DAY
from onbeat.core.times import END_OF_TIME
from onbeat.core.wording import first_few
from onbeat.schedules.cadence.calendars.calendar import Calendar
from onbeat.schedules.cadence.day_times import LONGEST_WAIT_YEARS
from onbeat.schedules.cadence.kind import Deadlines, Shift
from onbeat.schedules.cadence.stretches import day_start, local_day

_LONGEST_WAIT = LONGEST_WAIT_YEARS * 366 * DAY
_MOST_NAMES = 6


class ClosedStretch(NamedTuple):
    """Deadlines on closed days, with no other between them."""

    first: int
    deadlines: int
    following: int  # the deadline after them
    calendar: str
    why: list[str]  # the first few names of its days, each once
    could_not_move: bool = False

    @property
    def reason(self) -> str:
        closed = f"closed in {self.calendar}: {first_few(self.why, _MOST_NAMES)}"
        return closed + "; no open day to move to within its start, its end and a year" * self.could_not_move

    def extended_by(self, later: "ClosedStretch") -> "ClosedStretch":
        why = list(dict.fromkeys(self.why + later.why))[: _MOST_NAMES + 1]
        return later._replace(first=self.first, deadlines=self.deadlines + later.deadlines, why=why)


class OpenDays(Deadlines):
    """Those on open days."""

    def __init__(self, deadlines: Deadlines, calendar: Calendar, zone: str) -> None:
        self._all, self._calendar, self._zone = deadlines, calendar, zone

    def after(self, instant: int, known: int) -> int:
        return self.first_open(self._all.after(instant, known))

    def first_open(self, deadline: int) -> int:
        return _cached_search(self, deadline)

    def search(self, deadline: int) -> int:
        give_up = min(deadline + _LONGEST_WAIT, END_OF_TIME - DAY)
        while deadline < give_up:
            today = local_day(self._zone, deadline)
            if (day := self._calendar.next_open(today)) is None:
                break
            if day == today:
                return deadline
            deadline = self._all.after(max(deadline, day_start(self._zone, day) - 1), deadline)
        return END_OF_TIME

    def through(self, first: int, end: int, keep: int) -> tuple[int, list[int]]:
        stretches = []
        while first <= end:
            stretches.append((first, stop := self._open_through(first, end)))
            first = self.after(stop, first)
        total, latest = 0, list[list[int]]()
        for start, stop in reversed(stretches):
            count, last = self._all.through(start, stop, max(0, keep - total))
            total += count
            latest.append(last)
        return total, [deadline for last in reversed(latest) for deadline in last]

    def closed_stretches(self, deadline: int, end: int, calendar: str) -> Iterator[ClosedStretch]:
        while deadline <= end:
            first, why = deadline, dict[str, None]()
            while deadline <= end and (name := self._calendar.why_closed(day := local_day(self._zone, deadline))):
                why[name] = None
                last = max(deadline, min(end, day_start(self._zone, day + 1) - 1))
                deadline = self._all.after(last, deadline)
            if why:
                yield ClosedStretch(first, self._all.through(first, last, 0)[0], deadline, calendar, list(why))
            else:
                deadline = self._all.after(self._open_through(deadline, end), deadline)

    def _open_through(self, start: int, end: int) -> int:
        """The last instant up to `end` with no closed day since `start`."""
        days = range(local_day(self._zone, start) + 1, local_day(self._zone, end) + 1)
        closed = next(filter(self._calendar.why_closed, days), None)
        return end if closed is None else max(start, day_start(self._zone, closed) - 1)

    def shift(self, deadline: int) -> Shift | None:
        return self._all.shift(deadline)


_cached_search = lru_cache(maxsize=4096)(OpenDays.search)
