"""Where a schedule goes on: at the end of a pause, and after an edit of its cadence."""

from onbeat.api.records import Pause
from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict, OnbeatError
from onbeat.core.values import to_json
from onbeat.schedules.cadence import Cadence
from onbeat.schedules.expectations import expect_success
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.ticking.skips import stop_firing
from onbeat.storage.transaction import Tx


def end_pause(tx: Tx, schedule: Schedule, at: int | None = None) -> None:
    """With `at`, as of that earlier time: its deadlines from then on count, even if nothing was ticking."""
    now, settings = tx.now, schedule.settings
    deadline = upcoming(schedule, now if at is None else at - 1)
    if deadline is None and settings.cadence.has_deadlines:
        raise Conflict(f"schedule {schedule.label} has no future deadline; change its end or its cadence first")
    state = ScheduleStates.of(tx).get(schedule.id)
    state.pause_cause, state.last_pause, state.failures, state.skips = None, None, 0, 0
    state.wake()
    if schedule.deadline is not None and deadline is not None and schedule.deadline < deadline:
        ended = Pause(
            firstDeadline=to_iso(schedule.deadline), resumedAt=to_iso(at or now), reason=schedule.paused_reason
        )
        state.last_pause = to_json(ended)
    schedule.enabled, schedule.paused_reason = True, None
    expect_success(tx, schedule)
    schedule.plan(deadline, settings.cadence.offset_ms, now)


def resume_if_due(tx: Tx, schedule: Schedule) -> None:
    if schedule.paused_until is not None and schedule.paused_until <= tx.now:
        try:
            end_pause(tx, schedule, schedule.paused_until)
        except OnbeatError as error:
            stop_firing(tx, schedule, "unusable", error.message)


def upcoming(schedule: Schedule, now: int) -> int | None:
    """The next deadline after `now`, whether the schedule is paused or not."""
    cadence = schedule.settings.cadence
    if schedule.enabled and schedule.due_at is not None and schedule.due_at > now:
        return schedule.deadline
    return not_yet_decided(schedule, cadence, cadence.resume(schedule.anchor, now), now)


def plan_under(schedule: Schedule, cadence: Cadence, now: int) -> Cadence:
    """Plans its next deadline under an edited cadence, and returns that as the schedule is to keep it."""
    before = schedule.settings.cadence
    if not cadence.differs_from(before):
        return before
    cadence, deadline = cadence.take_over(before, schedule.anchor, now)
    schedule.plan(not_yet_decided(schedule, cadence, deadline, now), cadence.offset_ms, now)
    return cadence


def not_yet_decided(schedule: Schedule, cadence: Cadence, deadline: int | None, now: int) -> int | None:
    """New jitter can make a deadline due that has already been decided without it."""
    if deadline is not None and deadline <= schedule.decided_through <= now:
        return cadence.resume(deadline, schedule.decided_through + cadence.offset_ms)
    return deadline
