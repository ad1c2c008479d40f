"""Routes for the files that steps have saved."""

from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote

from sqlalchemy import tuple_
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from onbeat.api import records
from onbeat.core.errors import Invalid, NotFound
from onbeat.engine.history.runs import find_step
from onbeat.engine.runs.artifacts import Artifact, find_artifacts
from onbeat.engine.runs.state import WHOLE
from onbeat.server.api.arguments import Query
from onbeat.server.api.base import Routes, read_own, reply, system_of
from onbeat.server.api.paging import Item, Label, Limit
from onbeat.storage.tables import artifacts
from onbeat.storage.transaction import Tx

routes = Routes("runs")
_c = artifacts.c
_Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,9}-[0-9]{1,9}-[\w.-]{1,100}$")]
_BINARY = "application/octet-stream"


@routes.add("GET", "/runs/{run}/artifacts", "read", records.Page[records.Artifact], narrow=True)
async def list_artifacts(
    request: Request,
    run: str,
    name: Annotated[str | None, Query(pattern=r"^[^\x00]*$")] = None,
    step: Label = None,
    item: Item = None,
    limit: Limit = 100,
    cursor: _Cursor = None,
) -> Response:
    """By step and item."""
    later: list[Any] = [] if name is None else [_c.name == name]
    if cursor:
        position, at, step_id = cursor.split("-", 2)
        later.append(tuple_(_c.step, _c.item, _c.position) > (step_id, int(at) + WHOLE, int(position)))
    found = await read_own(
        request, lambda tx: find_artifacts(tx, find_step(tx, run, step), *later, step=step, item=item, limit=limit + 1)
    )
    last = found[limit - 1] if len(found) > limit else None
    following = last and f"{last.position}-{last.item - WHOLE}-{last.step}"
    return reply({"items": list(map(_record, found[:limit])), "next": following})


@routes.add(
    "GET", "/runs/{run}/artifacts/{artifact}", "read", bytes, responses={200: {"content": {_BINARY: {}}}}, narrow=True
)
async def download_artifact(
    request: Request, run: str, artifact: str, step: Label = None, item: Item = None
) -> Response:
    """`step` and `item` choose among several of one name. It is only ever a download, whatever it holds."""
    system = system_of(request)

    def find(tx: Tx) -> Artifact:
        run_id = find_step(tx, run, step)
        is_name = "\0" not in artifact
        found = find_artifacts(tx, run_id, _c.name == artifact, step=step, item=item, limit=2) if is_name else []
        if not found:
            raise NotFound(f"{run_id} has no such artifact as {artifact[:255]!r}; see `onbeat runs artifacts {run_id}`")
        if len(found) > 1:
            raise Invalid(f"{run_id} has several artifacts named {artifact!r}; choose the step, or the item")
        return found[0]

    chosen = await read_own(request, find)
    parts = system.artifacts.read(chosen)
    first = [await anext(parts, b"")]  # so that one which is out of reach is an error, and not a broken download

    async def content() -> AsyncIterator[bytes]:
        yield first.pop()
        async for part in parts:
            yield part

    headers = {"Content-Length": str(chosen.size), **download_headers(chosen.name)}
    return StreamingResponse(content(), media_type=_BINARY, headers=headers)


def download_headers(name: str) -> dict[str, str]:
    """A browser saves it, and never shows it as a page that could act as whoever is signed in."""
    return {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Security-Policy": "sandbox",
        "X-Content-Type-Options": "nosniff",
        "Cache-Control": "no-store",
    }


def _record(artifact: Artifact) -> records.Artifact:
    item = None if artifact.item == WHOLE else artifact.item
    return {
        "name": artifact.name,
        "step": artifact.step,
        "item": item,
        "size": artifact.size,
        "sha256": artifact.sha256,
        "executable": artifact.executable,
    }
