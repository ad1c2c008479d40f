"""An endpoint's arguments, taken from a request and validated once.

Endpoints are declared in FastAPI's manner, and it gives the OpenAPI document. Its own way of calling one costs more
than all the rest of a request, and importing it is a sixth of a server's start, so nothing else uses it.
"""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, NotRequired, get_args, get_origin
from urllib.parse import parse_qsl

from msgspec import UNSET
from pydantic import Field, TypeAdapter, ValidationError
from starlette.requests import Request
from typing_extensions import TypedDict

from onbeat.api.requests import Strict
from onbeat.core.errors import Invalid
from onbeat.server.api.reading import checked, explain, fields_of


class Query:
    """Annotates a query parameter, with the keywords that FastAPI's class of this name shares with `Field`."""

    def __init__(self, **rules: Any) -> None:
        self.rules = rules


class Header(Query):
    """The same for a header."""


IdempotencyKey = Annotated[str | None, Header(max_length=1000)]


def annotated(kind: Any, convert: Callable[[Query], Any]) -> Any:
    """`kind`, with its `Query` or `Header` in the form that a library reads."""
    if get_origin(kind) is not Annotated:
        return kind
    return Annotated[*(convert(part) if isinstance(part, Query) else part for part in get_args(kind))]


class Arguments:
    """An endpoint takes the request, and then any of: parts of the path, a body, headers and query parameters."""

    def __init__(self, endpoint: Callable[..., Any], path: str) -> None:
        self._body: inspect.Parameter | None = None
        self._headers: list[str] = []
        self._query: dict[str, bool] = {}  # whether each may be repeated
        kinds: dict[str, Any] = {}
        for name, parameter in list(inspect.signature(endpoint, eval_str=True).parameters.items())[1:]:
            kind = parameter.annotation
            if fields_of(kind):
                self._body = parameter
                continue
            plain, *notes = get_args(kind) if get_origin(kind) is Annotated else [kind]
            alias = next((note.rules.get("alias") for note in notes if isinstance(note, Query)), None)
            if any(isinstance(note, Header) for note in notes):
                self._headers.append(alias := alias or name.replace("_", "-"))
            elif f"{{{name}}}" not in path and f"{{{name}:" not in path:
                self._query[alias or name] = get_origin(plain) is list
            kind = Annotated[annotated(kind, lambda note: Field(**note.rules)), Field(validation_alias=alias or name)]
            kinds[name] = kind if parameter.default is parameter.empty else NotRequired[kind]
        self._validate = TypeAdapter(TypedDict("Parameters", kinds)).validator.validate_python  # type: ignore[operator]

    def of(self, request: Request, body: Any) -> dict[str, Any]:
        given = self._read_query(request.scope["query_string"]) | request.path_params
        for name in self._headers:
            if name in request.headers:
                given[name] = request.headers[name]
        if body is not UNSET and (self._body or body is not None):
            body = checked(self._body.annotation if self._body else Strict, body)
        try:
            arguments: dict[str, Any] = self._validate(given)
        except ValidationError as error:
            raise explain(error.errors()) from None
        if self._body and body is not UNSET:
            arguments[self._body.name] = body
        elif self._body and self._body.default is self._body.empty:
            raise Invalid("the request's body: Field required")
        return arguments

    def _read_query(self, query: bytes) -> dict[str, Any]:
        given: dict[str, Any] = {}
        for name, value in parse_qsl(query.decode("latin-1"), keep_blank_values=True) if query else ():
            if name not in self._query:
                known = ", ".join(self._query) or "none"
                raise Invalid(f"unknown query parameter {name[:100]!r}; this route takes {known}")
            if not value:  # `?kind=` asks for no filter
                continue
            if self._query[name]:
                given.setdefault(name, []).append(value)
            elif name in given:
                raise Invalid(f"the query parameter {name!r} takes one value, but is given more than once", field=name)
            else:
                given[name] = value
        return given
