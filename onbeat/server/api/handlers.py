"""Routes for handlers."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.clock import to_iso
from onbeat.core.errors import about
from onbeat.core.names import check_name
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.events.event_input import check_event_input
from onbeat.engine.events.handler_requests import chosen_schedules, make_handler
from onbeat.engine.events.handlers import (
    Handler,
    all_handlers,
    delete_handler,
    get_handler,
    put_handler,
    start_handler,
    stored_handler,
)
from onbeat.engine.events.payloads import sample_event
from onbeat.engine.history.bodies import body_records
from onbeat.engine.history.masked_bodies import masked_body, without_masks
from onbeat.engine.history.records import run_detail
from onbeat.engine.runs.body import compile_body
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import Routes, reply, reply_started, system_of, write
from onbeat.server.api.paging import Limit, NameCursor, page_by_name
from onbeat.server.api.preconditions import IfUpdatedAt, refuse_if_changed
from onbeat.server.apply.writing import refuse_if_applied
from onbeat.storage.transaction import Tx

routes = Routes("handlers")


def _spelled(stored: Any) -> Any:
    return list(stored) if isinstance(stored, tuple) else stored


def _records(tx: Tx, handlers: list[Handler]) -> list[records.Handler]:
    return [
        {
            "name": handler.name,
            "on": _spelled(handler.on),
            "condition": handler.condition,
            "scheduleId": _spelled(handler.schedule_id),
            "scheduleTag": handler.schedule_tag,
            "allSchedules": handler.all_schedules,
            **body,
            "updatedAt": to_iso(handler.updated_at),
        }
        for handler, body in zip(
            handlers, body_records(tx, [masked_body(tx, handler.body) for handler in handlers]), strict=True
        )
    ]


@routes.add("GET", "/handlers", "read", records.Page[records.Handler])
async def list_handlers(request: Request, limit: Limit = 100, cursor: NameCursor = None) -> Response:
    found = await system_of(request).database.read(lambda tx: _records(tx, list(all_handlers(tx))))
    return page_by_name(found, "updatedAt", limit, cursor)


@routes.add("PUT", "/handlers/{name}", "admin", records.Handler)
async def set_handler(
    request: Request, name: str, fields: requests.HandlerRequest, seen: IfUpdatedAt = None
) -> Response:
    return reply(await _store(request, name, fields, seen))


@routes.add("POST", "/handlers", "admin", records.Handler, 201)
async def post_handler(request: Request, fields: requests.NamedHandlerRequest) -> Response:
    """As PUT, with the name among the fields."""
    return reply(await _store(request, fields["name"], fields), 201)


async def _store(
    request: Request, name: str, fields: requests.HandlerRequest, seen: str | None = None
) -> records.Handler:
    references = chosen_schedules(fields)
    read_by_input = await system_of(request).engine.slow_work.call(name, check_event_input, fields.get("input"))

    def store(tx: Tx) -> records.Handler:
        with about("name"):
            check_name(name, "handler name")
        refuse_if_applied(tx, "handler", name, "edit")
        old = stored_handler(tx, name)
        refuse_if_changed("handler", name, old.updated_at if old else None, seen)
        body = compile_body(tx, without_masks(tx, fields, old.body if old else None), templated_input=True)
        with about("schedule"):
            schedule_ids = [Schedules.of(tx).find_for_handler(each).id for each in references]
        handler = make_handler(tx, name, fields, body, schedule_ids, read_by_input)
        put_handler(tx, handler)
        return _records(tx, [handler])[0]

    return await write(request, store)


@routes.add("GET", "/handlers/{name}", "read", records.Handler)
async def get_one_handler(request: Request, name: str) -> Response:
    return reply(await system_of(request).database.read(lambda tx: _records(tx, [get_handler(tx, name)])[0]))


@routes.add("POST", "/handlers/{name}/test", "admin", records.RunDetail, 201)
async def test_handler(request: Request, name: str) -> Response:
    """Runs the handler with a sample event, whatever its condition says."""

    def test(tx: Tx) -> records.RunDetail:
        handler = get_handler(tx, name)
        schedule = Schedules.of(tx).by_id(handler.schedule_ids[0]) if handler.schedule_ids else None
        event = sample_event(tx, handler.event_types[0], schedule.for_event() if schedule else None)
        run = start_handler(tx, handler, event, test=True)
        assert run is not None
        Runs.of(tx).settle()
        return run_detail(tx, run)

    return await reply_started(request, await write(request, test))


@routes.add("DELETE", "/handlers/{name}", "admin")
async def remove_handler(request: Request, name: str) -> Response:
    def delete(tx: Tx) -> None:
        refuse_if_applied(tx, "handler", name, "delete")
        delete_handler(tx, name)

    await write(request, delete)
    return reply()
