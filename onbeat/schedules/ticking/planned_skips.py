"""Deadlines that are skipped on purpose, by a calendar or by hand. They raise no event, and count towards no streak."""

from collections.abc import Iterator
from itertools import islice, takewhile

import msgspec
from msgspec.structs import replace

from onbeat.core.values import to_json
from onbeat.schedules.cadence import Cadence, ClosedStretch
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.tick_log import TickLog
from onbeat.storage.transaction import Tx

EXCUSED_SKIPS = ("skipped:calendar", "skipped:manual", "skipped:filter")  # nothing was meant to run


class ManualSkip(msgspec.Struct, frozen=True):
    left: int
    reason: str
    asked_at: int  # a deadline that was due by then is not one of "the next"

    def deadlines(self, cadence: Cadence, known: int, start: int) -> Iterator[int]:
        """Those that it skips from the nominal time `start` on. `known` is a deadline."""
        first = cadence.resume(known, max(start - 1 + cadence.offset_ms, self.asked_at))
        return islice(cadence.open_from(first), self.left)


def manual_skip(stored: str | None) -> ManualSkip | None:
    return msgspec.json.decode(stored, type=ManualSkip) if stored else None


def set_manual_skip(state: ScheduleState, skip: ManualSkip) -> None:
    state.manual_skip = msgspec.json.encode(skip).decode() if skip.left else None


def record_planned_skips(
    tx: Tx, schedule: Schedule, known: int, gaps: list[tuple[int, int]], ticks: list[int]
) -> tuple[list[tuple[int, int]], list[int]]:
    """Returns what is left: the missed stretches (first, count), and the ticks.

    `gaps` are the times [start, end) that have no record. The last reaches the present, and the others only miss.
    """
    *gaps, (start, end) = gaps
    cadence = schedule.settings.cadence
    _record_closed_days(tx, schedule, start, end)
    by_hand = _record_manual_skips(tx, schedule, known, start, end)
    ticks = sorted({deadline for deadline in ticks if deadline >= start}.difference(by_hand))
    end = ticks[0] if ticks else end
    gaps += [(start, min(end, by_hand[0])), (by_hand[-1] + 1, end)] if by_hand else [(start, end)]
    missed = []
    for start, end in gaps:
        deadline = start if start == known else cadence.resume(known, start - 1 + cadence.offset_ms)
        if start < end and (first := next(cadence.open_from(deadline), end)) < end:
            missed.append((first, cadence.open_only().count(first, end)))
    return missed, ticks


def _record_manual_skips(tx: Tx, schedule: Schedule, known: int, start: int, end: int) -> list[int]:
    """Those in [start, end)."""
    state = ScheduleStates.of(tx).get(schedule.id)
    if not (skip := manual_skip(state.manual_skip)):
        return []
    skipped = list(takewhile(end.__gt__, skip.deadlines(schedule.settings.cadence, known, start)))
    for deadline in skipped:
        TickLog.of(tx).record(schedule.id, deadline, "skipped:manual", skip.reason)
    set_manual_skip(state, replace(skip, left=skip.left - len(skipped)))
    return skipped


def last_closed_stretch(state: ScheduleState) -> ClosedStretch | None:
    return msgspec.json.decode(state.closed_stretch, type=ClosedStretch) if state.closed_stretch else None


def _record_closed_days(tx: Tx, schedule: Schedule, first: int, end: int) -> None:
    """From the deadline `first` to before `end`. A stretch's record grows as its deadlines come."""
    state, cadence = ScheduleStates.of(tx).get(schedule.id), schedule.settings.cadence
    for stretch in cadence.closed_stretches(first, end - 1):
        last, goes_on = last_closed_stretch(state), False
        if last and last.following == stretch.first and last.first > (state.pruned_through or 0):
            stretch, goes_on = last.extended_by(stretch), True
        TickLog.of(tx).record(
            schedule.id, stretch.first, "skipped:calendar", stretch.reason, count=stretch.deadlines, was_held=goes_on
        )
        state.closed_stretch = to_json(stretch)
