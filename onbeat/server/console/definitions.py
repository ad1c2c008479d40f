"""What the pages of handlers, calendars and vars share: files may define them, and then they are read-only here."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import select
from starlette.requests import Request

from onbeat.server.api.base import caller, require, system_of
from onbeat.server.apply.writing import refuse_if_applied
from onbeat.server.console.pages import PAGE_SIZE, api
from onbeat.storage.tables import applied


async def _with_sources(request: Request, subject: str, items: Iterable[Any]) -> list[Any]:
    query = select(applied.c.name, applied.c.source).where(applied.c.subject == subject)
    sources = dict(await system_of(request).read(lambda tx: tx.rows(query)))
    return [item | {"source": sources.get(item["name"])} for item in items]


async def listed(request: Request, subject: str) -> dict[str, Any]:
    found = await api(request, f"/{subject}s", limit=PAGE_SIZE, cursor=request.query_params.get("cursor"))
    return {"items": await _with_sources(request, subject, found["items"]), "next": found["next"]}


async def named(request: Request, subject: str) -> Any:
    found = await api(request, f"/{subject}s/{request.path_params['name']}")
    return (await _with_sources(request, subject, [found]))[0]


async def edited(request: Request, subject: str) -> Any:
    """What a form starts from, which is None for a new one."""
    name = request.path_params.get("name")
    require(caller(request), "admin", f"{'editing' if name else 'adding'} a {subject}")
    if name is None:
        return None
    await system_of(request).read(lambda tx: refuse_if_applied(tx, subject, name, "edit"))
    return await named(request, subject)
