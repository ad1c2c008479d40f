"""The API described as an OpenAPI document."""

from functools import lru_cache
from typing import Any

from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from starlette.applications import Starlette
from starlette.routing import Route

from onbeat import __version__
from onbeat.server.api.base import API_PREFIX, Operation


@lru_cache(maxsize=1)
def describe(app: Starlette) -> dict[str, Any]:
    routes = [
        APIRoute(
            route.path,
            operation.endpoint,
            operation_id=operation.endpoint.__name__,
            openapi_extra={"x-scope": operation.scope, "security": [{"key": []}]},
            **operation.description,
        )
        for route in app.routes
        if isinstance(route, Route) and isinstance(operation := route.app, Operation)
        if route.path.startswith(API_PREFIX)
    ]
    document = get_openapi(title="onbeat", version=__version__, routes=routes)
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document
