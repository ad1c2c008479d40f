"""Raises `schedule.late`, in the commit that settles the expectation, and so once."""

from collections.abc import Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from msgspec.structs import replace
from sqlalchemy import bindparam, func, select

from onbeat.core.clock import to_iso
from onbeat.core.wording import counted
from onbeat.engine.runs.failure_index import RARE_ENDS
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.expectations import Expectation, Expectations, due_time, next_check_at
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.alerts import alert, begin_failing
from onbeat.schedules.ticking.planned_skips import EXCUSED_SKIPS
from onbeat.storage.sql import earliest
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import late_successes, runs, ticks
from onbeat.storage.transaction import Tx


class _Tick(NamedTuple):
    deadline: int
    outcome: str
    reason: str | None
    deadlines: int
    run_id: str | None
    status: str | None
    error: str | None
    finished_at: int | None
    made_up_at: int | None  # when a retry or a backfill of it succeeded


_made_up = runs.alias()
_MADE_UP_AT = (
    select(func.min(_made_up.c.finished_at))
    .join_from(late_successes, _made_up, _made_up.c.id == late_successes.c.run_id)
    .where(
        late_successes.c.schedule_id == ticks.c.schedule_id,
        late_successes.c.scheduled_at == ticks.c.scheduled_at,
        # A run may inherit its upstream's time, and so may the runs of other ticks.
        func.coalesce(runs.c.scheduled_at, ticks.c.scheduled_at) == ticks.c.scheduled_at,
    )
    .scalar_subquery()
)
_TICKS = Prepared(
    select(
        *ticks.c["scheduled_at", "outcome", "reason", "count", "run_id"],
        *runs.c["status", "error", "finished_at"],
        _MADE_UP_AT,
    )
    .outerjoin_from(ticks, runs, runs.c.id == ticks.c.run_id)
    .where(
        ticks.c.schedule_id == bindparam("schedule"),
        ticks.c.scheduled_at.between(bindparam("oldest"), bindparam("newest")),
    ),
    _Tick,
)


def check_expectations(tx: Tx) -> None:
    if next_check_at(tx) > tx.now:
        return
    due = Expectations.of(tx).take_due()
    by_schedule = {
        schedule_id: list(own)
        for schedule_id, own in groupby((each for each in due if each.kind == "by"), attrgetter("schedule_id"))
    }
    replies = {
        schedule_id: tx.later(_TICKS, schedule=schedule_id, oldest=own[0].since, newest=own[-1].since)
        for schedule_id, own in by_schedule.items()
    }
    schedules = Schedules.of(tx).get(each.schedule_id for each in due)
    ScheduleStates.of(tx).load(schedules)
    found = {schedule_id: reply.rows for schedule_id, reply in replies.items()}
    RunRepository.of(tx).load(tick.run_id for own in found.values() for tick in own if tick.status in RARE_ENDS)
    for schedule_id, own in by_schedule.items():
        if schedule := schedules.get(schedule_id):
            _check_ticks(tx, schedule, own, found[schedule_id])
    for expectation in due:
        if expectation.kind == "every" and (schedule := schedules.get(expectation.schedule_id)):
            _check_last_success(tx, schedule, expectation)


def _check_ticks(tx: Tx, schedule: Schedule, expected: list[Expectation], found: Sequence[_Tick]) -> None:
    """Ticks that are found late together, as after downtime, raise one event."""
    by_deadline = {tick.deadline: tick for tick in found}
    late: list[tuple[_Tick, int, int]] = []
    for expectation in expected:
        due_at, tick = due_time(schedule, "by", expectation.since), by_deadline.get(expectation.since)
        if due_at is None or tick is None or tick.outcome in EXCUSED_SKIPS:
            continue
        if due_at > tx.now:
            Expectations.of(tx).put(replace(expectation, check_at=due_at))
            continue
        late += _if_late(tx, schedule, tick, due_at)
    if not late:
        return
    tick, due_at, succeeded_at = next((each for each in late if each[2] == NEVER), late[0])
    cause = _why_no_success(tick) if succeeded_at == NEVER else f"it succeeded only at {to_iso(succeeded_at)}"
    reason = f"the tick of {to_iso(tick.deadline)} had no success by {to_iso(due_at)}: {cause}"
    if others := sum(each.deadlines for each, *_ in late) - 1:
        reason += f" (nor had {counted(others, 'other')})"
    run = RunRepository.of(tx).get(tick.run_id) if tick.run_id else None
    alert(tx, schedule, "schedule.late", "is late", reason, tick.deadline, run)
    if succeeded_at == NEVER:
        begin_failing(tx, schedule, reason, deadline=tick.deadline, run=run)


def late_ticks(tx: Tx, schedule: Schedule, oldest: int, newest: int) -> dict[int, int]:
    """Those that had no success by the time that `expect_by` now gives, each with that time."""
    late = {}
    for tick in tx.rows(_TICKS, schedule=schedule.id, oldest=oldest, newest=newest):
        due_at = due_time(schedule, "by", tick.deadline)
        if due_at and due_at <= tx.now and tick.outcome not in EXCUSED_SKIPS and _if_late(tx, schedule, tick, due_at):
            late[tick.deadline] = due_at
    return late


def _if_late(tx: Tx, schedule: Schedule, tick: _Tick, due_at: int) -> list[tuple[_Tick, int, int]]:
    tick = _with_last_retry(tx, tick)
    is_late = tick.status != "skipped" and (succeeded_at := _succeeded_at(tx, schedule, tick)) > due_at
    return [(tick, due_at, succeeded_at)] if is_late else []


def _with_last_retry(tx: Tx, tick: _Tick) -> _Tick:
    if tick.run_id is None or tick.status not in RARE_ENDS:
        return tick
    store = RunRepository.of(tx)
    run = store.get(tick.run_id)
    while run and run.status in RARE_ENDS and run.context.retried_by and (run := store.get(run.context.retried_by)):
        tick = tick._replace(run_id=run.id, status=run.status, error=run.error, finished_at=run.finished_at)
    return tick


def _succeeded_at(tx: Tx, schedule: Schedule, tick: _Tick) -> int:
    own = tick.finished_at if tick.status == "succeeded" else None
    is_made_up = tick.made_up_at is not None and (tick.deadlines == 1 or _is_all_made_up(tx, schedule, tick))
    return min(own or NEVER, (is_made_up and tick.made_up_at) or NEVER)


def _is_all_made_up(tx: Tx, schedule: Schedule, stretch: _Tick) -> bool:
    later = (
        ticks.c.schedule_id == schedule.id,
        ticks.c.scheduled_at > stretch.deadline,
        ticks.c.outcome.not_in(EXCUSED_SKIPS),
    )
    end = tx.scalar(earliest(ticks.c.scheduled_at).where(*later)) or NEVER
    at = late_successes.c.scheduled_at
    inside = late_successes.c.schedule_id == schedule.id, at.between(stretch.deadline, end - 1)
    return bool(tx.scalar(select(func.count(at.distinct())).where(*inside)) >= stretch.deadlines)


def _why_no_success(tick: _Tick) -> str:
    if tick.run_id is None:
        return f"it {'is' if tick.outcome == 'held' else 'was'} {tick.outcome}: {tick.reason}"
    if tick.finished_at is None:
        return f"{tick.run_id} is still {tick.status}"
    return f"{tick.run_id} {tick.status}: {tick.error}"


def _check_last_success(tx: Tx, schedule: Schedule, expectation: Expectation) -> None:
    """It is always put back, so that no success has to look for it."""
    state = ScheduleStates.of(tx).get(schedule.id)
    if (state.succeeded_at or 0) > tx.now:  # the clock has gone back
        state.succeeded_at = tx.now
    since = max(min(expectation.since, tx.now), state.succeeded_at or 0)
    due_at, again_at = due_time(schedule, "every", since), due_time(schedule, "every", tx.now)
    if due_at is None or again_at is None or not schedule.enabled:
        return  # resuming starts the count again
    is_raised = expectation.is_raised and since <= expectation.since
    if due_at <= tx.now and not is_raised:
        reason = (
            f"no run has succeeded since {to_iso(since)}, and one is expected every {schedule.settings.expect_every}"
        )
        alert(tx, schedule, "schedule.late", "is late", reason)
        begin_failing(tx, schedule, reason)
        is_raised = True
    check_at = again_at if is_raised else due_at
    Expectations.of(tx).put(replace(expectation, since=since, check_at=check_at, is_raised=is_raised))
