"""Routes that say when schedules will fire."""

from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.aside import aside
from onbeat.core.durations import parse_duration
from onbeat.core.errors import about
from onbeat.core.times import parse_time
from onbeat.schedules.cadence import month_of_fires, preview, read_cadence
from onbeat.schedules.history.coming import preview_stored, upcoming_fires
from onbeat.schedules.stored_calendars import stored_calendars
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.arguments import IdempotencyKey, Query
from onbeat.server.api.base import Routes, read_own, reply, system_of
from onbeat.server.api.paging import Label
from onbeat.server.api.schedules import ONE_SCHEDULE
from onbeat.storage.transaction import Tx

routes = Routes("schedules")
_Fires = Annotated[int, Query(ge=1, le=10_000)]


def _count(fields: requests.CadencePreviewRequest) -> int:
    return 5 if (n := fields.get("n")) is None else n


@routes.add("POST", "/preview", "read", records.Preview, narrow=True)
async def preview_cadence(
    request: Request, fields: requests.CadencePreviewRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """With an `Idempotency-Key`, the jitter is that of the schedule which the key would create."""
    system, after = system_of(request), fields.get("after")
    calendars = await system.read(stored_calendars) if fields.get("calendar") else {}

    def work_out(now: int) -> records.Preview:
        cadence = read_cadence(fields, now if after is None else 0, None, lambda: calendars, idempotency_key)
        with about("after"):
            at = now if after is None else parse_time(after, cadence.timezone, now=now)
        cadence = cadence.begun(at)
        coming = preview(cadence, first := cadence.first(at), _count(fields))
        if month := fields.get("month"):
            coming["days"] = month_of_fires(cadence, first, month, at)
        return coming

    return reply(await aside(work_out, system.clock.now()))


@routes.add("POST", ONE_SCHEDULE + "/preview", "read", records.Preview, narrow=True)
async def preview_schedule(
    request: Request, schedule: str, fields: requests.CadencePreviewRequest | None = None
) -> Response:
    """With fields of a cadence, as a PATCH of them would leave it."""

    def read(tx: Tx) -> records.Preview:
        return preview_stored(tx, Schedules.of(tx).find(schedule), fields or {}, _count(fields or {}))

    return reply(await read_own(request, read))


@routes.add("GET", "/upcoming", "read", records.Upcoming, narrow=True)
async def list_upcoming(request: Request, within: str = "24h", tag: Label = None, limit: _Fires = 1_000) -> Response:
    """The coming fires of all schedules, in time order."""
    with about("within"):
        within_ms = parse_duration(within)
    return reply(await read_own(request, lambda tx: upcoming_fires(tx, tag, within_ms, limit)))
