"""The API described as an OpenAPI document."""

import inspect
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import fastapi
from fastapi.openapi.utils import get_openapi
from fastapi.routing import APIRoute
from starlette.applications import Starlette
from starlette.routing import Route

from onbeat import __version__
from onbeat.server.api.arguments import Header, Query, annotated
from onbeat.server.api.base import API_PREFIX, Operation


@lru_cache(maxsize=1)
def describe(app: Starlette) -> dict[str, Any]:
    routes = [
        APIRoute(
            route.path,
            _as_fastapi_reads(operation.endpoint),
            operation_id=operation.endpoint.__name__,
            openapi_extra={"x-scope": operation.scope, "x-narrow": operation.narrow, "security": [{"key": []}]},
            **operation.description,
        )
        for route in app.routes
        if isinstance(route, Route) and isinstance(operation := route.app, Operation)
        if route.path.startswith(API_PREFIX)
    ]
    document = get_openapi(title="onbeat", version=__version__, routes=routes)
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    return document


def _as_fastapi_reads(endpoint: Callable[..., Any]) -> Any:
    def convert(note: Query) -> Any:
        return (fastapi.Header if isinstance(note, Header) else fastapi.Query)(**note.rules)

    signature = inspect.signature(endpoint, eval_str=True)
    described: Any = wraps(endpoint)(lambda: None)
    described.__signature__ = signature.replace(
        parameters=[
            each.replace(annotation=annotated(each.annotation, convert)) for each in signature.parameters.values()
        ]
    )
    return described
