"""Routes for looking after an installation: secrets, keys, status, maintenance and backups."""

import asyncio
import os
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.aside import aside
from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict, Invalid
from onbeat.schedules.ticking.ticker import set_maintenance
from onbeat.secrets.vault import EXISTING, Secrets
from onbeat.server import keys
from onbeat.server.api.base import Routes, reply, system_of, write
from onbeat.server.api.paging import Limit, NameCursor, page_by_name
from onbeat.server.backup import back_up
from onbeat.server.status import status
from onbeat.storage.transaction import Tx

routes = Routes("operations")


@routes.add("GET", "/secrets", "read", records.Page[records.Secret])
async def list_secrets(request: Request, limit: Limit = 100, cursor: NameCursor = None) -> Response:
    """Names only. No route gives a value back."""
    rows = await system_of(request).database.read(lambda tx: tx.rows(EXISTING))
    return page_by_name([{"name": name, "updatedAt": to_iso(at)} for name, at in rows], "updatedAt", limit, cursor)


@routes.add("PUT", "/secrets/{name}", "admin", records.Secret)
async def set_secret(request: Request, name: str, fields: requests.SecretRequest) -> Response:
    return reply(await _store_secret(request, name, fields["value"]))


@routes.add("POST", "/secrets", "admin", records.Secret, 201)
async def post_secret(request: Request, fields: requests.NamedSecretRequest) -> Response:
    """As PUT, with the name among the fields."""
    return reply(await _store_secret(request, fields["name"], fields["value"]), 201)


async def _store_secret(request: Request, name: str, value: str) -> records.Secret:
    def store(tx: Tx) -> records.Secret:
        tx.service(Secrets).set(tx, name, value)
        return {"name": name, "updatedAt": to_iso(tx.now)}

    await asyncio.to_thread(system_of(request).engine.secrets.prepare_key)
    return await write(request, store)


@routes.add("DELETE", "/secrets/{name}", "admin")
async def delete_secret(request: Request, name: str, unmask: bool = False) -> Response:
    """Its values stay masked, unless `unmask` is given."""
    await write(request, lambda tx: tx.service(Secrets).delete(tx, name, unmask=unmask))
    return reply()


@routes.add("GET", "/keys", "admin", records.Page[records.Key])
async def list_keys(request: Request, limit: Limit = 100, cursor: NameCursor = None) -> Response:
    return page_by_name(await system_of(request).database.read(keys.list_keys), "createdAt", limit, cursor)


@routes.add("POST", "/keys", "admin", records.NewKey, 201)
async def create_key(request: Request, fields: requests.KeyRequest) -> Response:
    """The key itself is shown this once."""
    return reply(
        await write(request, lambda tx: keys.create_key(tx, fields["name"], fields["scope"], fields.get("only"))),
        201,
    )


@routes.add("DELETE", "/keys/{name}", "admin")
async def revoke_key(request: Request, name: str) -> Response:
    await write(request, lambda tx: keys.revoke_key(tx, name))
    return reply()


@routes.add("GET", "/status", "read", records.Status)
async def get_status(request: Request) -> Response:
    return reply(await system_of(request).read(status))


@routes.add("PUT", "/maintenance", "admin")
async def switch_maintenance(request: Request, fields: requests.MaintenanceRequest) -> Response:
    await write(request, lambda tx: set_maintenance(tx, fields["enabled"]))
    return reply()


@routes.add("POST", "/reload", "admin", records.Reloaded)
async def reload_server(request: Request) -> Response:
    """Replaces the server that answers with the installed code. The answer comes when the new one serves."""
    if not (reload := system_of(request).reload):
        raise Conflict("only `onbeat serve` and `onbeat dev` can be reloaded")
    return reply({"pid": await reload()})


@routes.add("POST", "/backup", "admin")
async def make_backup(request: Request, fields: requests.BackupRequest) -> Response:
    path = fields["path"]
    if not (os.path.isabs(path) and path.isprintable()):
        raise Invalid(f"`path` must be an absolute path on the server's machine, not {path[:200]!r}")
    await back_up(system_of(request), Path(path))
    return reply()


@routes.add("GET", "/openapi.json", "read", dict[str, Any])
async def get_openapi(request: Request) -> Response:
    def document() -> dict[str, Any]:
        from onbeat.server.api.openapi import describe  # which is slow to import

        return describe(request.app)

    return reply(await aside(document))
