"""The HTTP application."""

import asyncio

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from onbeat import __version__
from onbeat.core.errors import OnbeatError, Unavailable
from onbeat.server import console
from onbeat.server.api import handlers, operations, runs, schedules, workflows
from onbeat.server.api.base import Routes, error_record, explain, reply, system_of
from onbeat.server.system import System

_HEALTH_SECONDS = 3
_outside = Routes("service")


def make_app(system: System) -> FastAPI:
    app = FastAPI(title="onbeat", version=__version__, openapi_url=None, redirect_slashes=False)
    app.state.system = system
    for module in (schedules, runs, workflows, handlers, operations):
        app.include_router(module.routes.router, prefix="/api/v1")
    app.include_router(_outside.router, include_in_schema=False)
    app.add_api_route("/healthz", _health, include_in_schema=False, methods=["GET", "HEAD"])
    console.mount(app)
    for kind in (OnbeatError, RequestValidationError, HTTPException, Exception):
        app.add_exception_handler(kind, _refuse)
    return app


async def _health(request: Request) -> Response:
    system = system_of(request)
    try:
        await asyncio.wait_for(system.database.read(system.store.ping), _HEALTH_SECONDS)
    except (Unavailable, TimeoutError):
        raise Unavailable("the store does not answer") from None  # no detail: this route needs no key
    if system.closing.is_set() or not (system.loop and system.loop.is_healthy()):
        raise Unavailable("the ticker is not running")
    return reply({"status": "ok"})


@_outside.add("GET", "/metrics", "read", str)
async def _metrics(request: Request) -> Response:
    from onbeat.server.metrics import metrics_of

    return Response(await metrics_of(request.app).render(), media_type="text/plain; version=0.0.4; charset=utf-8")


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = explain(error.errors())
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
