"""Schedules and ticks as the API's records."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, and_, bindparam, case, func, select

from onbeat.api import records
from onbeat.core.clock import to_iso
from onbeat.core.digests import digest
from onbeat.core.ids import run_id_time
from onbeat.core.values import from_json
from onbeat.engine.history.bodies import body_records
from onbeat.engine.history.masked_bodies import masked_body
from onbeat.engine.history.runs import LISTED, SCHEDULE_TAG, visible_runs
from onbeat.schedules.events.seen_files import existing_files
from onbeat.schedules.events.webhooks import webhook_fields
from onbeat.schedules.history.coming import next_fire_at
from onbeat.schedules.model import Schedule
from onbeat.schedules.settings import setting_fields
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.tick_log import Tick, tick_id
from onbeat.schedules.ticking.firing import owners
from onbeat.schedules.ticking.overlap import scope_of
from onbeat.schedules.ticking.planned_skips import manual_skip
from onbeat.storage.sql import among
from onbeat.storage.statements import columns_of
from onbeat.storage.tables import runs, schedule_states, ticks
from onbeat.storage.transaction import Tx

_other = ticks.alias()
# The ticks of events that come together are a millisecond apart, and so a little ahead of the clock.
_PRESENT = case(
    (schedule_states.c.event_tick_at > bindparam("now"), schedule_states.c.event_tick_at), else_=bindparam("now")
)
_LATEST = (
    select(func.max(_other.c.scheduled_at))
    .where(_other.c.schedule_id == schedule_states.c.schedule_id, _other.c.scheduled_at <= _PRESENT)
    .correlate(schedule_states)
    .scalar_subquery()
)
_STANDING = (
    select(
        schedule_states.c.schedule_id,
        schedule_states.c.failing_reason,
        schedule_states.c.last_pause,
        schedule_states.c.manual_skip,
        schedule_states.c.held_events,
        ticks.c.scheduled_at,
        ticks.c.outcome,
        ticks.c.reason,
        ticks.c.run_id,
    )
    .outerjoin_from(
        schedule_states,
        ticks,
        (ticks.c.schedule_id == schedule_states.c.schedule_id) & (ticks.c.scheduled_at == _LATEST),
    )
    .where(among(schedule_states.c.schedule_id, "ids"))
)
_NO_STANDING = (None,) * (len(_STANDING.selected_columns) - 1)


def schedule_records(tx: Tx, schedules: Sequence[Schedule]) -> list[records.Schedule]:
    standings = {row[0]: row[1:] for row in tx.rows(_STANDING, ids=[schedule.id for schedule in schedules], now=tx.now)}
    all_settings = [schedule.settings for schedule in schedules]
    bodies = body_records(tx, [masked_body(tx, settings.body) for settings in all_settings])
    existing = existing_files(tx, [each.id for each in schedules if (on := each.settings.triggers) and on.glob])
    found: list[Any] = []
    for schedule, settings, body in zip(schedules, all_settings, bodies, strict=True):
        failing, last_pause, stored_skip, held_events, last_at, outcome, reason, run_id = standings.get(
            schedule.id, _NO_STANDING
        )
        skip = manual_skip(stored_skip)
        settable = {
            "name": schedule.name,
            **body,
            **setting_fields(settings),
            "overlapScope": scope_of(tx, settings),
            "fileChanged": None,
        }
        found.append(
            {
                "id": schedule.id,
                **settable,
                "revision": digest(settable, size=8),  # unlike the store's, it stays through ticks and pauses
                "fileChanged": body["fileChanged"],
                "enabled": schedule.enabled,
                "pausedReason": schedule.paused_reason,
                "lastPause": last_pause and from_json(last_pause),
                "pausedUntil": to_iso(schedule.paused_until),
                "skipNext": skip.left if skip else 0,
                "skipReason": skip and skip.reason,
                "nextRunAt": to_iso(next_fire_at(schedule, stored_skip)),
                "lastRunAt": to_iso(last_at),
                "lastRunId": run_id,
                "lastRunStatus": outcome,
                "lastRunReason": reason,
                "failing": failing,
                "heldEvents": held_events or 0,
                "webhookUrl": None,
                "badSignatures": None,
                "existingFiles": existing.get(schedule.id),
                "owners": [handler.name for handler in owners(tx, schedule)],
                "source": schedule.file,
                "createdAt": to_iso(schedule.created_at),
                "updatedAt": to_iso(schedule.updated_at),
                "createdBy": schedule.created_by,
            }
        )
        if settings.triggers and settings.triggers.webhook:
            found[-1] |= webhook_fields(tx, schedule, settings.triggers)
    return found


def tick_records(tx: Tx, schedule_id: str, before: int | None, limit: int) -> list[records.Tick]:
    query = (
        select(*columns_of(Tick, ticks), runs.c.status, runs.c.error)
        .outerjoin(runs, and_(runs.c.id == ticks.c.run_id, *visible_runs(tx)))  # the run may be a handler's
        .where(ticks.c.schedule_id == schedule_id)
        .order_by(ticks.c.scheduled_at.desc())
        .limit(limit)
    )
    rows = tx.rows(query if before is None else query.where(ticks.c.scheduled_at < before))
    return [tick_record(Tick(*cells), status, error) for *cells, status, error in rows]


def tick_record(tick: Tick, run_status: records.RunStatus | None, run_error: str | None) -> records.Tick:
    return {
        "id": tick_id(tick.schedule_id, tick.scheduled_at),
        "scheduledAt": to_iso(tick.scheduled_at),
        "decidedAt": to_iso(tick.decided_at),
        "outcome": tick.outcome,
        "reason": tick.reason,
        "runId": tick.run_id,
        "count": tick.count,
        "runStatus": run_status,
        "runError": run_error,
    }


def runs_of_ticks(tag: str, before: str | None) -> Select[Any] | None:
    """Ticks are the index for the tag `schedule:<id>`: their runs' ids sort as their deadlines do."""
    if not tag.startswith(SCHEDULE_TAG):
        return None
    query = (
        select(*LISTED)
        .join_from(ticks, runs, runs.c.id == ticks.c.run_id)
        .where(ticks.c.schedule_id == tag.removeprefix(SCHEDULE_TAG))
        .order_by(ticks.c.scheduled_at.desc())
    )
    return query.where(ticks.c.scheduled_at <= run_id_time(before)) if before else query


def failing_schedules(tx: Tx, limit: int) -> list[records.FailingSchedule]:
    query = select(schedule_states.c.schedule_id, schedule_states.c.failing_reason).where(
        schedule_states.c.failing_since.is_not(None)
    )
    rows = tx.rows(query.order_by(schedule_states.c.failing_since.desc()).limit(limit))
    schedules = Schedules.of(tx).get(row[0] for row in rows)
    return [
        {"id": found, "name": schedules[found].name, "reason": reason} for found, reason in rows if found in schedules
    ]
