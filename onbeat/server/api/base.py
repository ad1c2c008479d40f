"""What every route shares: who is asking, reading the request, and shaping the answer."""

from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import TypeAdapter, ValidationError

from onbeat.core.errors import Forbidden, Invalid, OnbeatError, TooLarge, Unauthorized
from onbeat.core.limits import MAX_BATCH, MAX_BYTES
from onbeat.sdk.records import Error, Scope
from onbeat.server.keys import Principal, key_holder, session_holder
from onbeat.server.system import System

T = TypeVar("T")
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

LOCAL_PRINCIPAL = "onbeat.principal"  # in the ASGI scope of requests that came through the home's socket
SESSION_COOKIE = "onbeat_session"
# Browsers let no other site set this header, so a request that has it came from the console's own pages.
CONSOLE_HEADER = "x-onbeat-console"

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next` of the page before")]
Label = Annotated[str | None, Query(max_length=320, pattern=r"^[^\x00]*$")]

_LARGEST_REQUEST = 64 * MAX_BYTES
_ERRORS: dict[int | str, Any] = {"4XX": {"model": Error}, 503: {"model": Error}}


def system_of(request: Request) -> System:
    system: System = request.app.state.system
    return system


def caller(request: Request) -> Principal:
    principal: Principal = request.state.principal
    return principal


def require(principal: Principal, scope: Scope, what: str = "this") -> None:
    if not principal.may(scope):
        raise Forbidden(f"{what} needs a key with the scope {scope}, but {principal.name} has {principal.scope}")


async def authenticate(request: Request) -> Principal:
    local: Principal | None = request.scope.get(LOCAL_PRINCIPAL)
    if local:
        return local
    database, found = system_of(request).database, None
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        found = await database.read(lambda tx: key_holder(tx, key.strip()))
    elif token := request.cookies.get(SESSION_COOKIE):
        if request.method not in ("GET", "HEAD") and CONSOLE_HEADER not in request.headers:
            raise Forbidden("this request did not come from the console's own pages")
        found = await database.read(lambda tx: session_holder(tx, token))
    if found is None:
        raise Unauthorized("send a valid key as `Authorization: Bearer KEY`; `onbeat key create` makes one")
    return found


class _JsonRequest(Request):
    """Its body is JSON whatever its content type says, and is refused early if it is too large."""

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            received = bytearray()
            async for chunk in self.stream():
                received += chunk
                if len(received) > _LARGEST_REQUEST:
                    raise TooLarge("the request is larger than the limit of 64 MiB")
            self._body = bytes(received)
        return self._body

    async def json(self) -> Any:
        if not hasattr(self, "_json"):
            try:
                self._json = msgspec.json.decode((await self.body()).removeprefix(b"\xef\xbb\xbf"))
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                raise Invalid(f"the request is not valid JSON: {error}") from None
        return self._json


class GuardedRoute(APIRoute):
    """Checks the key before anything else of the request is read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        scope: Scope = (self.openapi_extra or {})["x-scope"]

        async def guard(raw: Request) -> Response:
            raw.state.principal = await authenticate(raw)
            require(caller(raw), scope)
            headers = [header for header in raw.scope["headers"] if header[0] != b"content-type"]
            raw.scope["headers"] = [*headers, (b"content-type", b"application/json")]
            request = _JsonRequest(raw.scope, raw.receive)
            if self.body_field and await request.body():
                await request.json()
            return await handle(request)

        return guard


class Routes:
    def __init__(self, tag: str) -> None:
        self.router = APIRouter(route_class=GuardedRoute, tags=[tag], responses=_ERRORS)

    def add(
        self, method: str, path: str, scope: Scope, answer: Any = None, status: int = 200, **options: Any
    ) -> Callable[[Endpoint], Endpoint]:
        return self.router.api_route(
            path,
            methods=[method],
            response_model=answer,
            status_code=204 if answer is None else status,
            openapi_extra={"x-scope": scope, "security": [{"key": []}]},
            **options,
        )


def reply(value: Any = None, status: int = 200) -> Response:
    """Records are built to their types, so they are not validated again on the way out."""
    if value is None:
        return Response(status_code=204)
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def page(items: Sequence[Any], limit: int, cursor_of: Callable[[Any], Any]) -> Response:
    """`items` is one longer than `limit` if there is another page."""
    return reply({"items": items[:limit], "next": str(cursor_of(items[limit - 1])) if len(items) > limit else None})


def page_by_position(items: Sequence[Any], limit: int, cursor: str | None) -> Response:
    """For lists that are short enough to be read whole."""
    start = int(cursor or 0)
    return page(items[start : start + limit + 1], limit, lambda _item: start + limit)


def error_record(error: OnbeatError) -> Error:
    return {"error": error.code, "message": error.message}


def explain(faults: Sequence[Any]) -> Invalid:
    """Pydantic's findings as one message."""
    fault = faults[0]
    path = [str(part) for part in fault["loc"]]
    field = ".".join(path[1:] if path[:1] in (["body"], ["query"], ["path"], ["header"]) and len(path) > 1 else path)[
        :200
    ]
    if fault["type"] == "extra_forbidden":
        return Invalid(f"unknown field `{field}`; /api/v1/openapi.json lists the fields")
    return Invalid(f"`{field or 'request'}`: {fault['msg']}")


def each_checked(adapter: TypeAdapter[T], items: list[Any]) -> list[T | OnbeatError]:
    if len(items) > MAX_BATCH:
        raise TooLarge(f"the batch has {len(items):,} requests; the limit is {MAX_BATCH:,}")
    checked: list[T | OnbeatError] = []
    for item in items:
        try:
            checked.append(adapter.validate_python(item))
        except ValidationError as error:
            checked.append(explain(error.errors()))
    return checked


def merge_results(checked: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """`results` has one member for each of `checked` that is not an error."""
    following = iter(results)
    merged = (item if isinstance(item, OnbeatError) else next(following) for item in checked)
    return [error_record(item) if isinstance(item, OnbeatError) else item for item in merged]
