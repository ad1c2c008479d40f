"""The HTTP application."""

import asyncio

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from onbeat.core.errors import DataLost, OnbeatError, Unavailable
from onbeat.server import console
from onbeat.server.api import (
    artifacts,
    audit,
    calendars,
    exports,
    handlers,
    hooks,
    logs,
    operations,
    previews,
    runs,
    schedule_actions,
    schedules,
    vars,
    workflows,
)
from onbeat.server.api.base import Routes, error_record, reply, system_of
from onbeat.server.system import System

_HEALTH_SECONDS = 3
_outside = Routes("service", prefix="")
# Routes are tried in this order, so the busiest come first.
_MODULES = (
    *(hooks, runs, schedules, schedule_actions, previews, workflows, handlers),
    *(operations, logs, artifacts, audit, calendars, vars, exports),
)


def make_app(system: System) -> Starlette:
    routes = [route for module in _MODULES for route in module.routes]
    refusals = dict.fromkeys((OnbeatError, HTTPException, Exception), _refuse)
    app = Starlette(routes=[*routes, *_outside, Route("/healthz", _health)], exception_handlers=refusals)
    app.router.redirect_slashes = False
    app.state.system = system
    console.mount(app)
    return app


async def _health(request: Request) -> Response:
    system = system_of(request)
    try:
        await asyncio.wait_for(system.check_stores(), _HEALTH_SECONDS)
    except DataLost:
        raise DataLost("the store has lost its data; see the server's log") from None
    except (Unavailable, TimeoutError):
        raise Unavailable("the store does not answer") from None  # no detail: this route needs no key
    if not system.is_healthy():
        raise Unavailable("the server is shutting down" if system.closing.is_set() else "the ticker is not running")
    return reply({"status": "ok"})


@_outside.add("GET", "/metrics", "read", str)
async def _metrics(request: Request) -> Response:
    from onbeat.server.metrics import metrics_of

    return Response(await metrics_of(request.app).render(), media_type="text/plain; version=0.0.4; charset=utf-8")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        code = {404: "not_found", 405: "method_not_allowed"}.get(error.status_code, "bad_request")
        response = reply({"error": code, "message": error.detail}, error.status_code)
        response.headers.update(error.headers or {})
    elif isinstance(error, OnbeatError):
        response = reply(error_record(error), error.status)
        if error.status == 401:
            response.headers["WWW-Authenticate"] = "Bearer"
    else:
        response = reply(
            {"error": "internal", "message": f"internal error: {type(error).__name__}; see the server's log"},
            500,
        )
    return response
