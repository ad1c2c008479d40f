"""After the clock has gone back: ticking goes on from the present, and no deadline is decided twice."""

from typing import Any

from sqlalchemy import BigInteger, bindparam, select

from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.planned_skips import last_closed_stretch
from onbeat.storage.sql import earliest
from onbeat.storage.tables import ticks
from onbeat.storage.transaction import Tx

# Deadlines this close are one deadline, shifted by `rewind`. It is under half of the shortest interval.
SHIFT_MS = 49

_MISSED = "skipped:misfire"
_OWN = ticks.c.schedule_id == bindparam("schedule")
_AT = bindparam("at", type_=BigInteger)
_CLOSED = ticks.c.outcome == "skipped:calendar"
_LAST = ticks.select().where(_OWN, ticks.c.scheduled_at < _AT).order_by(ticks.c.scheduled_at.desc()).limit(1)
_LAST_BEFORE, _LAST_CLOSED = _LAST.where(~_CLOSED), _LAST.where(_CLOSED)
_DELETE_CLOSED_FROM = ticks.delete().where(_OWN, _CLOSED, ticks.c.scheduled_at >= _AT)
_FIRST_FROM = earliest(ticks.c.scheduled_at).where(_OWN, ticks.c.scheduled_at >= _AT)
_TWO_AHEAD = (
    select(ticks.c.scheduled_at).where(_OWN, ticks.c.scheduled_at > _AT, ticks.c.outcome != _MISSED, ~_CLOSED).limit(2)
)


def rewind(tx: Tx, tolerance_ms: int) -> None:
    """Replan the schedules whose deadline was worked out at what is now a future time."""
    schedules = list(Schedules.of(tx).scan(Filter(planned_after=tx.now + tolerance_ms)))
    states = ScheduleStates.of(tx).load([schedule.id for schedule in schedules])
    for schedule in schedules:
        if (deadline := _next_deadline(tx, schedule)) is not None:
            if schedule.deadline is None and states[schedule.id].pause_cause == "ended":
                schedule.enabled, schedule.paused_reason = True, None  # only a wrong clock had ended it
                states[schedule.id].pause_cause = None
            schedule.plan(deadline, schedule.settings.cadence.offset_ms, tx.now)
        states[schedule.id].wake()


def _next_deadline(tx: Tx, schedule: Schedule) -> int | None:
    cadence = schedule.settings.cadence
    if schedule.decided_through <= tx.now - cadence.offset_ms and schedule.deadline is not None:
        # Keeping its phase would make a new interval fire early, at the instant of its creation.
        return min(schedule.deadline, cadence.first(tx.now) or schedule.deadline)
    anchor = schedule.anchor
    if cadence.is_elapsed_time and len(tx.rows(_TWO_AHEAD, schedule=schedule.id, at=tx.now)) > 1:
        anchor += 1  # an interval is elapsed time: it moves to unused instants rather than stall
    return cadence.resume(anchor, tx.now)


def undecided(tx: Tx, schedule: Schedule, first: int, end: int) -> list[tuple[int, int]]:
    """The gaps in the history of the time [first, end), which the clock may have passed once before.

    From the first record in that time to the last, history stands as it is. So does the time before the
    schedule existed. A wrong clock that is put right thus makes up for nothing that has been dealt with.
    """
    cadence = schedule.settings.cadence

    def after(instant: int) -> int:
        found = cadence.resume(first, instant + cadence.offset_ms)
        return end if found is None else max(first, found)

    created = schedule.created_at - cadence.offset_ms
    start = after(created + SHIFT_MS) if first < created and schedule.created_at <= tx.now else first
    gaps = []
    before = last = tx.first(_LAST_BEFORE, schedule=schedule.id, at=end)
    if last and last.scheduled_at >= first:
        before = tx.first(_LAST_BEFORE, schedule=schedule.id, at=first)
        gaps.append((start, tx.scalar(_FIRST_FROM, schedule=schedule.id, at=first)))
        if last.outcome == _MISSED:
            _shorten(tx, last, 0)  # it may reach into the future, and those deadlines are still to come
        start = max(start, after(last.scheduled_at + (-1 if last.outcome == _MISSED else SHIFT_MS)))
    if before and before.outcome == _MISSED and before.decided_at >= first - SHIFT_MS + cadence.offset_ms:
        _shorten(tx, before, cadence.open_only().count(before.scheduled_at, first - SHIFT_MS))
    _forget_closed_days(tx, schedule, start - SHIFT_MS)
    return [*gaps, (start, end)]


def _forget_closed_days(tx: Tx, schedule: Schedule, start: int) -> None:
    """Those from `start` on are still to come, and the calendar may have opened them by then."""
    state = ScheduleStates.of(tx).get(schedule.id)
    if (latest := last_closed_stretch(state)) and latest.following > start + SHIFT_MS:
        state.closed_stretch = None
        tx.write(_DELETE_CLOSED_FROM, schedule=schedule.id, at=start)
        if reaching := tx.first(_LAST_CLOSED, schedule=schedule.id, at=start):
            _shorten(tx, reaching, schedule.settings.cadence.count(reaching.scheduled_at, start))


def _shorten(tx: Tx, stretch: Any, count: int) -> None:
    this = (ticks.c.schedule_id == stretch.schedule_id, ticks.c.scheduled_at == stretch.scheduled_at)
    if count == 0:
        tx.write(ticks.delete().where(*this))
    elif count < stretch._mapping["count"]:
        tx.write(ticks.update().where(*this).values(count=count))
