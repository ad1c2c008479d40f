"""After the clock has gone back: ticking goes on from the present, and no deadline is decided twice."""

from sqlalchemy import select

from onbeat.schedules.decide import Arrivals
from onbeat.schedules.desk import Desk
from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter
from onbeat.storage.tables import ticks
from onbeat.storage.transaction import Tx


def rewind(desk: Desk, tolerance_ms: int) -> None:
    """Replan the schedules whose deadline was worked out at what is now a future time."""
    tx = desk.tx
    for schedule in desk.roster.scan(Filter(planned_after=tx.now + tolerance_ms)):
        cadence = schedule.settings.cadence
        _reopen_missed(tx, schedule)
        anchor = schedule.decided_through if schedule.deadline is None else schedule.deadline
        ahead = select(ticks.c.scheduled_at).where(ticks.c.schedule_id == schedule.id, ticks.c.scheduled_at > tx.now)
        if cadence.interval_ms and len(tx.rows(ahead.limit(2))) > 1:
            anchor += 1  # an interval is elapsed time: it moves to unused instants rather than stall
        if schedule.deadline is not None:
            deadline = cadence.resume(anchor, tx.now)
            schedule.plan(schedule.deadline if deadline is None else deadline, cadence.offset_ms, tx.now)
            desk.roster.change(schedule)
        desk.journal.wake(desk.journal.mark(schedule.id))


def _reopen_missed(tx: Tx, schedule: Schedule) -> None:
    """Deadlines that only a wrong clock had missed are still to come."""
    cadence = schedule.settings.cadence
    passed = tx.now - cadence.offset_ms
    own = ticks.c.schedule_id == schedule.id
    tx.write(ticks.delete().where(own, ticks.c.scheduled_at > passed, ticks.c.outcome == "skipped:misfire"))
    last = tx.first(
        ticks.select().where(own, ticks.c.scheduled_at <= passed).order_by(ticks.c.scheduled_at.desc()).limit(1)
    )
    if last and last._mapping["count"] > 1:
        count = min(last._mapping["count"], cadence.span(last.scheduled_at, tx.now, 0).count)
        tx.write(ticks.update().where(own, ticks.c.scheduled_at == last.scheduled_at).values(count=count))


def undecided(tx: Tx, schedule: Schedule, first: int, arrived: Arrivals) -> tuple[list[tuple[int, int]], list[int]]:
    """The missed stretches (start, count) and the ticks that are left when those on record are taken out."""
    cadence = schedule.settings.cadence
    offset = cadence.offset_ms
    on_record = tx.scalars(
        select(ticks.c.scheduled_at)
        .where(ticks.c.schedule_id == schedule.id, ticks.c.scheduled_at.between(first, arrived.latest))
        .order_by(ticks.c.scheduled_at)
    )
    end = arrived.ticks[0] if arrived.ticks else arrived.latest + 1
    stretches = []
    start: int | None = first
    for boundary in (*(at for at in on_record if at < end), end):
        if start is None:
            break
        span = cadence.span(start, boundary - 1 + offset, 0)
        if span.count:
            stretches.append((start, span.count))
        start = cadence.after(boundary) if span.following == boundary else span.following
    return stretches, sorted(set(arrived.ticks).difference(on_record))
