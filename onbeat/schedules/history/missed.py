"""A stretch of missed deadlines is one tick, which records only the first of them and their number."""

from contextlib import suppress

from sqlalchemy import func, select

from onbeat.api import records
from onbeat.core.clock import from_iso
from onbeat.core.errors import OnbeatError
from onbeat.schedules.model import Schedule
from onbeat.storage.tables import ticks
from onbeat.storage.transaction import Tx


def last_deadline(tx: Tx, schedule: Schedule, tick: records.Tick) -> int | None:
    """None if the schedule's cadence no longer gives this stretch."""
    first = from_iso(tick["scheduledAt"])
    if tick["count"] == 1:
        return first
    later = ticks.c.schedule_id == schedule.id, ticks.c.scheduled_at > first
    following, end = tx.scalar(select(func.min(ticks.c.scheduled_at)).where(*later)), from_iso(tick["decidedAt"])
    with suppress(OnbeatError):
        cadence = schedule.settings.cadence.open_only()
        end = min(end, following - 1 + cadence.offset_ms) if following else end
        span = tx.wait_for(lambda: cadence.span(first, end, 1))
        if span.count == tick["count"]:
            return span.latest[-1]
    return None
