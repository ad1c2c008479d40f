"""Routes for looking after an installation: secrets, keys, status, maintenance and backups."""

import asyncio
from pathlib import Path

from fastapi import Request, Response
from sqlalchemy import select

from onbeat.core.clock import to_iso
from onbeat.engine.body import check_folder
from onbeat.schedules.ticker import set_maintenance
from onbeat.sdk import records, requests
from onbeat.server import keys
from onbeat.server.api.base import Cursor, Limit, Routes, page_by_position, reply, system_of
from onbeat.server.backup import back_up
from onbeat.server.status import status
from onbeat.storage.tables import secrets

routes = Routes("operations")


@routes.add("GET", "/secrets", "read", records.Page[records.Secret])
async def list_secrets(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Response:
    """Names only. No route gives a value back."""
    query = select(secrets.c.name, secrets.c.updated_at).order_by(secrets.c.updated_at.desc(), secrets.c.name)
    rows = await system_of(request).database.read(lambda tx: tx.rows(query))
    return page_by_position([{"name": name, "updatedAt": to_iso(at)} for name, at in rows], limit, cursor)


@routes.add("PUT", "/secrets/{name}", "admin", records.Secret)
async def set_secret(request: Request, name: str, fields: requests.SecretRequest) -> Response:
    system = system_of(request)
    await system.write(lambda desk: desk.engine.secrets.set(desk.tx, name, fields["value"]))
    return reply({"name": name, "updatedAt": to_iso(system.clock.now())})


@routes.add("DELETE", "/secrets/{name}", "admin")
async def delete_secret(request: Request, name: str) -> Response:
    await system_of(request).write(lambda desk: desk.engine.secrets.delete(desk.tx, name))
    return reply()


@routes.add("GET", "/keys", "admin", records.Page[records.Key])
async def list_keys(request: Request, limit: Limit = 100, cursor: Cursor = None) -> Response:
    return page_by_position(await system_of(request).database.read(keys.list_keys), limit, cursor)


@routes.add("POST", "/keys", "admin", records.NewKey, 201)
async def create_key(request: Request, fields: requests.KeyRequest) -> Response:
    """The key itself is shown this once."""
    return reply(
        await system_of(request).write(lambda desk: keys.create_key(desk.tx, fields["name"], fields["scope"])),
        201,
    )


@routes.add("DELETE", "/keys/{name}", "admin")
async def revoke_key(request: Request, name: str) -> Response:
    await system_of(request).write(lambda desk: keys.revoke_key(desk.tx, name))
    return reply()


@routes.add("GET", "/status", "read", records.Status)
async def get_status(request: Request) -> Response:
    return reply(await system_of(request).read(status))


@routes.add("PUT", "/maintenance", "admin")
async def switch_maintenance(request: Request, fields: requests.MaintenanceRequest) -> Response:
    await system_of(request).write(lambda desk: set_maintenance(desk.tx, fields["enabled"]))
    return reply()


@routes.add("POST", "/backup", "admin")
async def make_backup(request: Request, fields: requests.BackupRequest) -> Response:
    await asyncio.to_thread(back_up, system_of(request).config, Path(check_folder(fields["path"]) or ""))
    return reply()
