"""The console's addresses."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route, Router, request_response

from onbeat.core.errors import NotFound
from onbeat.server.api.base import CONSOLE_HEADER
from onbeat.server.console import (
    audit,
    calendars,
    handlers,
    operations,
    runs,
    schedule_form,
    schedules,
    sign_in,
    variables,
    workflows,
)
from onbeat.server.console.assets import EDITION, Assets
from onbeat.server.console.pages import HEADERS, View, is_browsing, page

_PAGES = {
    "/": operations.overview,
    "/missed": operations.missed,
    "/handlers": handlers.index,
    "/handlers/{name}": handlers.detail,
    "/new-handler": handlers.form,
    "/handlers/{name}/edit": handlers.form,
    "/calendars": calendars.index,
    "/new-calendar": calendars.form,
    "/calendars/{name}": calendars.detail,
    "/calendars/{name}/edit": calendars.form,
    "/vars": variables.index,
    "/new-var": variables.form,
    "/vars/{name}/edit": variables.form,
    "/workers": operations.workers,
    "/audit": audit.index,
    "/schedules": schedules.index,
    "/schedules/new": schedule_form.new,
    "/schedules/{schedule}": schedules.detail,
    "/schedules/{schedule}/edit": schedule_form.edit,
    "/runs": runs.index,
    "/runs/{run}": runs.detail,
    "/logs": runs.logs,
    "/workflows": workflows.index,
    "/new-workflow": workflows.new,  # a workflow may be called `new`
    "/workflows/{name}": workflows.canvas,
    "/workflows/{name}/versions": workflows.versions,
}


async def _nothing(_request: Request) -> View:
    raise NotFound("there is no page at this address")


async def _unknown(request: Request) -> Response:
    if not (is_browsing(request) or CONSOLE_HEADER in request.headers):
        raise NotFound("there is nothing at this address; the API is under /api/v1")
    return await page(_nothing)(request)


router = Router(
    [
        *(Route(path, page(view)) for path, view in _PAGES.items()),
        Route("/sign-in", sign_in.show),
        Route("/sign-in", sign_in.with_key, methods=["POST"]),
        Route("/sign-out", sign_in.sign_out, methods=["POST"]),
        Mount("/static", routes=[Mount(f"/{EDITION}", Assets(HEADERS))]),
    ],
    redirect_slashes=False,
    default=request_response(_unknown),
)
