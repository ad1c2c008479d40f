"""Schedules that are late now: a success was expected by some time, and none has come since."""

from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import func, select

from onbeat.core.errors import OnbeatError
from onbeat.schedules.expectations import due_time
from onbeat.schedules.model import Schedule
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.planned_skips import EXCUSED_SKIPS
from onbeat.storage.sql import among
from onbeat.storage.tables import expectations, runs, schedule_states, ticks
from onbeat.storage.transaction import Tx


class Late(NamedTuple):
    schedule: Schedule
    due_at: int


_state = schedule_states.c
_FIRST_UNMET = (
    select(ticks.c.scheduled_at)
    .outerjoin_from(ticks, runs, runs.c.id == ticks.c.run_id)
    .where(
        ticks.c.schedule_id == _state.schedule_id,
        ticks.c.scheduled_at > func.coalesce(_state.success_at, 0),
        ticks.c.outcome.not_in(EXCUSED_SKIPS),
        func.coalesce(runs.c.status, "").not_in(["skipped", "succeeded"]),
    )
    .order_by(ticks.c.scheduled_at)
    .limit(1)
    .scalar_subquery()
)
_QUIET_SINCE = (
    select(func.min(expectations.c.since))
    .where(
        expectations.c.schedule_id == _state.schedule_id,
        expectations.c.kind == "every",
        expectations.c.since >= func.coalesce(_state.succeeded_at, 0),
    )
    .scalar_subquery()
)
_STARTS = select(_state.schedule_id, _FIRST_UNMET, _QUIET_SINCE).where(among(_state.schedule_id, "ids"))


def late_schedules(tx: Tx, most: int) -> list[Late]:
    """The longest overdue first. Whatever is late is failing too, so it looks at the `most` that failed last."""
    failing = select(_state.schedule_id).where(_state.failing_since.is_not(None)).order_by(_state.failing_since.desc())
    expecting = {
        schedule.id: schedule
        for schedule in Schedules.of(tx).get(tx.scalars(failing.limit(most))).values()
        if schedule.enabled and _expects_success(schedule)
    }
    found = []
    for schedule_id, *starts in tx.rows(_STARTS, ids=list(expecting)) if expecting else ():
        schedule = expecting[schedule_id]
        times = (since and due_time(schedule, kind, since) for kind, since in zip(("by", "every"), starts, strict=True))
        if passed := [at for at in times if at and at <= tx.now]:
            found.append(Late(schedule, min(passed)))
    return sorted(found, key=lambda late: (late.due_at, late.schedule.label))


def _expects_success(schedule: Schedule) -> bool:
    with suppress(OnbeatError):  # it may be failing because its settings cannot be read
        return bool(schedule.settings.expect_by or schedule.settings.expect_every)
    return False
