"""An event becomes a tick of its schedule or, if that has a cadence, is kept for a deadline to use."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select

from onbeat.core.clock import MINUTE
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.ticking import stored_events
from onbeat.schedules.ticking.decide import MOST_EVENTS
from onbeat.schedules.ticking.stored_events import FILE, Event
from onbeat.schedules.ticking.ticker import downtime, in_maintenance
from onbeat.schedules.ticking.ticks import Ticks
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import ticks
from onbeat.storage.transaction import Tx

_TAKEN = Prepared(
    select(ticks.c.outcome).where(ticks.c.schedule_id == bindparam("schedule"), ticks.c.scheduled_at == bindparam("at"))
)


def accept(tx: Tx, events: Sequence[tuple[Schedule, Event]]) -> None:
    states = ScheduleStates.of(tx).load([schedule.id for schedule, _ in events])
    fired = {schedule.id: schedule for schedule, _ in events if not schedule.settings.cadence.has_deadlines}
    deciding = Ticks(tx, list(fired.values()), downtime(tx))
    for schedule, event in events:
        state = states[schedule.id]
        if schedule.id in fired:
            tick_at = _new_tick_time(tx, schedule, state)
            deciding.decide_event(schedule, event, tick_at, in_maintenance=in_maintenance(tx))
        else:
            _keep_for_deadline(tx, schedule, state, event)


def room_for_events(tx: Tx, schedule: Schedule) -> int:
    """How many more webhooks or files it can take now."""
    if schedule.settings.cadence.has_deadlines:
        return MOST_EVENTS - stored_events.count(tx, schedule.id, FILE)
    return MOST_EVENTS - (ScheduleStates.of(tx).get(schedule.id).held_events or 0)


def _new_tick_time(tx: Tx, schedule: Schedule, state: ScheduleState) -> int:
    """The present, or the next millisecond that is free: a schedule's ticks are known by their times."""
    last, came_at = state.event_tick_at or 0, state.event_came_at or 0
    if tx.now < came_at - MINUTE:  # the clock has gone back
        schedule.decided_through, last, came_at = max(schedule.decided_through, last), 0, 0
    at = max(tx.now, last + 1)
    while at <= schedule.decided_through and tx.first(_TAKEN, schedule=schedule.id, at=at):
        at += 1
    state.event_tick_at, state.event_came_at = at, max(tx.now, came_at)
    return at


def _keep_for_deadline(tx: Tx, schedule: Schedule, state: ScheduleState, event: Event) -> None:
    undecided = [*state.held[:1], schedule.deadline if schedule.enabled else None, tx.now]
    if event.source != FILE and event.happened_at <= next(filter(None, undecided)):
        # Whichever deadline would have taken an earlier success now takes this one.
        stored_events.delete(tx, schedule.id, event.source, event.happened_at)
    stored_events.store(tx, event)
    state.wake()
