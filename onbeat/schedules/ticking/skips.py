"""Deadlines that get no run, the streaks that they make, and the pause that drops held ticks."""

from onbeat.api.records import Outcome
from onbeat.core.clock import HOUR, to_iso
from onbeat.core.wording import counted
from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import PauseCause, ScheduleStates
from onbeat.schedules.tick_log import TickLog
from onbeat.schedules.ticking import stored_events
from onbeat.schedules.ticking.alerts import alert, begin_failing
from onbeat.storage.transaction import Tx

_SKIPS_THAT_FAIL = 3
_RARE_MS = HOUR  # a schedule that waits this long for its next chance fails at its first skip


def skip(
    tx: Tx, schedule: Schedule, deadline: int, outcome: Outcome, reason: str, *, count: int = 1, was_held: bool = False
) -> None:
    """Record deadlines that get no run, and tell those who asked."""
    TickLog.of(tx).record(schedule.id, deadline, outcome, reason, count=count, was_held=was_held)
    _note_skip(tx, schedule, deadline, outcome, reason, count)


def skip_held(tx: Tx, schedule: Schedule, deadlines: list[int], outcome: Outcome, reason: str) -> None:
    """Each has its record already, but a whole backlog raises one event."""
    for deadline in deadlines:
        TickLog.of(tx).record(schedule.id, deadline, outcome, reason, was_held=True)
    _note_skip(tx, schedule, deadlines[-1], outcome, reason, len(deadlines))


def drop_held(tx: Tx, schedule: Schedule, cause: str) -> None:
    state = ScheduleStates.of(tx).get(schedule.id)
    if held := state.held:
        state.hold([])
        skip_held(tx, schedule, held, "skipped:dropped", f"{cause} while this tick was held")


def drop_held_events(tx: Tx, schedule: Schedule, cause: str) -> None:
    state = ScheduleStates.of(tx).get(schedule.id)
    if state.held_events:
        held = stored_events.release_all(tx, state)
        skip_held(tx, schedule, held, "skipped:dropped", f"{cause} while this tick was held")


def _note_skip(tx: Tx, schedule: Schedule, deadline: int, outcome: Outcome, reason: str, count: int) -> None:
    if outcome == "skipped:filter":
        return
    if outcome == "skipped:misfire":
        alert(tx, schedule, "schedule.missed", f"missed {counted(count, 'deadline')}", reason, deadline)
    elif outcome != "errored":
        alert(tx, schedule, "schedule.skipped", f"skipped its tick of {to_iso(deadline)}", reason, deadline)
    state = ScheduleStates.of(tx).get(schedule.id)
    if outcome in ("errored", "skipped:invalid", "skipped:unmet"):
        begin_failing(tx, schedule, reason, deadline=deadline)
    elif outcome != "skipped:dropped" and (rare := _rare_deadline(tx, schedule, deadline, count)) is not None:
        what = "missed" if outcome == "skipped:misfire" else "skipped"
        begin_failing(tx, schedule, f"its deadline of {to_iso(rare)} was {what}: {reason}", deadline=rare)
    elif outcome != "skipped:dropped" and state.skips < _SKIPS_THAT_FAIL:
        state.skips += 1
        if state.skips == _SKIPS_THAT_FAIL:
            begin_failing(tx, schedule, f"three skips in a row; the last: {reason}", deadline=deadline)


def _rare_deadline(tx: Tx, schedule: Schedule, first: int, count: int) -> int | None:
    """The first or the last of these, if no other follows it soon."""
    cadence = schedule.settings.cadence.open_only()
    ends = [first] if cadence.has_deadlines else []
    if ends and count > 1 and (span := cadence.span(first, tx.now, 1)).count == count:
        ends += span.latest
    return next((end for end in ends if (cadence.after(end) or NEVER) - end >= _RARE_MS), None)


def stop_firing(tx: Tx, schedule: Schedule, cause: PauseCause, reason: str | None) -> None:
    """Pause it. The ticks that a schedule held when it came to its end still fire."""
    if cause != "ended":
        drop_held(tx, schedule, "the schedule was paused")
    if schedule.enabled or reason:
        was_enabled, state = schedule.enabled, ScheduleStates.of(tx).get(schedule.id)
        schedule.enabled, schedule.due_at, schedule.paused_reason = False, None, reason
        state.pause_cause, state.last_pause = cause, None
        if was_enabled:
            alert(tx, schedule, "schedule.paused", "was paused", reason)
