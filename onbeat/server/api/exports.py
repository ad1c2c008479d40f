"""Routes for export and import."""

from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.limits import MAX_EXPORT_BYTES
from onbeat.server import exports
from onbeat.server.api.base import Routes, caller, reply, system_of

routes = Routes("operations")


@routes.add("GET", "/export", "admin", dict[str, Any])
async def export_definitions(request: Request) -> Response:
    """Every definition, as of one moment. Secrets appear by name only."""
    return Response(await system_of(request).read(exports.export), media_type="application/json")


@routes.add("POST", "/import", "admin", records.Imported, largest=MAX_EXPORT_BYTES)
async def import_definitions(request: Request, fields: requests.InstallationRequest) -> Response:
    """Into an empty installation, which is left in maintenance."""
    system = system_of(request)
    imported = await exports.import_document(system, fields["export"], caller(request).name)
    await system.file_watcher.look(only_new=True)
    return reply(imported)
