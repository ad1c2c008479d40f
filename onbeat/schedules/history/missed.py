"""A stretch of missed deadlines is one tick, which records only the first of them and their number."""

from contextlib import suppress

from onbeat.api import records
from onbeat.core.clock import from_iso
from onbeat.core.errors import OnbeatError
from onbeat.schedules.model import Schedule
from onbeat.schedules.ticking.decide import MAX_BACKLOG
from onbeat.storage.transaction import Tx


def last_deadline(tx: Tx, schedule: Schedule, tick: records.Tick) -> int | None:
    """None if the schedule's cadence no longer gives this stretch."""
    first = from_iso(tick["scheduledAt"])
    if tick["count"] == 1:
        return first
    with suppress(OnbeatError):
        cadence = schedule.settings.cadence.open_only()
        fired = MAX_BACKLOG if schedule.settings.misfire == "catch-up" else 1  # at most, after the stretch
        span = tx.wait_for(lambda: cadence.span(first, from_iso(tick["decidedAt"]), fired + 1))
        if span.count - tick["count"] in (0, fired):
            return span.latest[tick["count"] - span.count - 1]
    return None
