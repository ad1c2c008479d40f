"""Raises the events about a schedule. It is failing from the first fault until it recovers."""

from onbeat.api.records import EventType
from onbeat.core.values import from_json
from onbeat.engine.events.handlers import handlers_on, raise_event
from onbeat.engine.events.payloads import make_event
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.storage.transaction import Tx


def begin_failing(
    tx: Tx, schedule: Schedule, reason: str, *, deadline: int | None = None, run: Run | None = None
) -> None:
    state = ScheduleStates.of(tx).get(schedule.id)
    state.failing_reason = reason
    if state.failing_since is None:
        state.failing_since = tx.now
        alert(tx, schedule, "schedule.failing", "is failing", reason, deadline, run)


def recover(tx: Tx, schedule: Schedule, run: Run | None = None) -> None:
    state = ScheduleStates.of(tx).get(schedule.id)
    if state.failing_since is not None:
        state.failing_since = state.failing_reason = None
        alert(tx, schedule, "schedule.recovered", "has recovered", None, run=run)


def alert(
    tx: Tx,
    schedule: Schedule,
    event_type: EventType,
    happened: str,
    reason: str | None,
    deadline: int | None = None,
    run: Run | None = None,
) -> None:
    if handlers_on(tx, event_type):
        event = make_event(
            tx,
            event_type,
            happened,
            schedule=schedule.for_event(),
            run=run,
            reason=reason,
            scheduled_at=deadline,
            input=from_json(schedule.settings.body.input),
        )
        raise_event(tx, event)
