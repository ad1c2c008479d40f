"""The API described as an OpenAPI document."""

from functools import lru_cache
from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute, iter_route_contexts

from onbeat.server.api.base import Operation


@lru_cache(maxsize=1)
def describe(app: FastAPI) -> dict[str, Any]:
    routes = [
        APIRoute(
            route.path,
            operation.endpoint,
            operation_id=operation.endpoint.__name__,
            openapi_extra={"x-scope": operation.scope, "security": [{"key": []}]},
            **operation.description,
        )
        for route in iter_route_contexts(app.routes)
        if isinstance(operation := route.endpoint, Operation) and route.path and route.path.startswith("/api/v1/")
    ]
    document = get_openapi(title=app.title, version=app.version, routes=routes)
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document
