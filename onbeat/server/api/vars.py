"""Routes for vars."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.clock import to_iso
from onbeat.engine.runs import stored_vars
from onbeat.server.api.base import Routes, reply, system_of, write
from onbeat.server.api.paging import Limit, NameCursor, page_by_name
from onbeat.server.api.preconditions import IfUpdatedAt, refuse_if_row_changed
from onbeat.server.apply.writing import refuse_if_applied
from onbeat.storage.tables import var_values
from onbeat.storage.transaction import Tx

routes = Routes("vars")


def _record(row: Any) -> records.Var:
    return {"name": row.name, "value": row.value, "updatedAt": to_iso(row.updated_at)}


@routes.add("GET", "/vars", "read", records.Page[records.Var])
async def list_vars(request: Request, limit: Limit = 100, cursor: NameCursor = None) -> Response:
    rows = await system_of(request).read(lambda tx: tx.rows(var_values.select()))
    return page_by_name(map(_record, rows), "updatedAt", limit, cursor)


@routes.add("GET", "/vars/{name}", "read", records.Var)
async def get_var(request: Request, name: str) -> Response:
    return reply(_record(await system_of(request).read(lambda tx: stored_vars.find_var(tx, name))))


@routes.add("PUT", "/vars/{name}", "admin", records.Var)
async def set_var(request: Request, name: str, fields: requests.VarRequest, seen: IfUpdatedAt = None) -> Response:
    stored_vars.check_var(name, value := fields["value"])

    def store(tx: Tx) -> records.Var:
        refuse_if_applied(tx, "var", name, "edit")
        refuse_if_row_changed(tx, "var", var_values, name, seen)
        stored_vars.set_var(tx, name, value)
        return {"name": name, "value": value, "updatedAt": to_iso(tx.now)}

    return reply(await write(request, store))


@routes.add("DELETE", "/vars/{name}", "admin")
async def delete_var(request: Request, name: str) -> Response:
    def delete(tx: Tx) -> None:
        refuse_if_applied(tx, "var", name, "delete")
        stored_vars.delete_var(tx, name)

    await write(request, delete)
    return reply()
