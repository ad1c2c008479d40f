"""Routes for calendars."""

from functools import partial
from itertools import islice

from sqlalchemy import select
from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.aside import aside
from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid, NotFound
from onbeat.schedules import calendar_commands
from onbeat.schedules.cadence import describe_calendar, find_calendar, read_calendar
from onbeat.schedules.stored_calendars import stored_calendars
from onbeat.server.api.base import Routes, reply, system_of, write
from onbeat.server.api.paging import Limit, NameCursor, page_by_name
from onbeat.server.api.preconditions import IfUpdatedAt, refuse_if_row_changed
from onbeat.server.apply.writing import refuse_if_applied
from onbeat.storage.tables import calendars
from onbeat.storage.transaction import Tx

routes = Routes("calendars")
_MOST_SCHEDULES = 100


def _record(name: str, tx: Tx) -> records.CalendarDetail:
    stored = stored_calendars(tx)
    try:
        calendar = tx.wait_for(lambda: find_calendar(name, lambda: stored))
    except Invalid as error:
        raise NotFound(error.message) from None
    row = tx.first(select(calendars.c.body, calendars.c.updated_at).where(calendars.c.name == calendar.name))
    users = islice(calendar_commands.users_of(tx, calendar.name), _MOST_SCHEDULES)
    return {
        "name": calendar.name,
        **tx.wait_for(lambda: describe_calendar(calendar, tx.now)),
        "schedules": [schedule.label for schedule in users],
        "body": row and row.body,
        "updatedAt": row and to_iso(row.updated_at),
    }


@routes.add("GET", "/calendars", "read", records.Page[records.Calendar])
async def list_calendars(request: Request, limit: Limit = 100, cursor: NameCursor = None) -> Response:
    """The stored ones."""
    rows = await system_of(request).read(lambda tx: tx.rows(select(calendars.c.name, calendars.c.updated_at)))
    return page_by_name(({"name": name, "updatedAt": to_iso(at)} for name, at in rows), "updatedAt", limit, cursor)


@routes.add("PUT", "/calendars/{name}", "admin", records.CalendarDetail)
async def set_calendar(
    request: Request, name: str, fields: requests.CalendarRequest, seen: IfUpdatedAt = None
) -> Response:
    """It answers once the calendar's schedules have been replanned."""

    def read() -> str:
        calendar_commands.check_calendar_name(name)
        return read_calendar(fields["body"], fields.get("file") or name)

    packed = await aside(read)

    def store(tx: Tx) -> bool:
        refuse_if_applied(tx, "calendar", name, "edit")
        refuse_if_row_changed(tx, "calendar", calendars, name, seen)
        calendar_commands.set_calendar(tx, name, fields["body"], packed)
        return calendar_commands.replan_some(tx)

    has_more = await write(request, store)
    while has_more:
        has_more = await write(request, calendar_commands.replan_some)
    return await get_calendar(request, name)


@routes.add("GET", "/calendars/{name}", "read", records.CalendarDetail)
async def get_calendar(request: Request, name: str) -> Response:
    """A stored calendar, or that of a country or a market."""
    return reply(await system_of(request).read(partial(_record, name)))


@routes.add("DELETE", "/calendars/{name}", "admin")
async def delete_calendar(request: Request, name: str) -> Response:
    def delete(tx: Tx) -> None:
        refuse_if_applied(tx, "calendar", name, "delete")
        calendar_commands.delete_calendar(tx, name)

    await write(request, delete)
    return reply()
