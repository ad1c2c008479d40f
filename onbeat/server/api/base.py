"""What every route shares: who is asking, what they may do, and the shape of the answer."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import msgspec
from starlette import types as asgi
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from onbeat.api.records import Error, RunDetail, Scope
from onbeat.core.digests import digest
from onbeat.core.errors import Forbidden, OnbeatError, Unauthorized, Unavailable
from onbeat.engine.history.large_values import RecordJson
from onbeat.server.api.arguments import Arguments
from onbeat.server.api.reading import LARGEST_REQUEST, read_body
from onbeat.server.keys import Principal, RecentKeys, is_still_valid, key_holder, session_holder
from onbeat.server.system import System
from onbeat.storage.transaction import Tx

T = TypeVar("T")
Endpoint = TypeVar("Endpoint", bound=Callable[..., Any])

API_PREFIX = "/api/v1"
LOCAL_PRINCIPAL = "onbeat.principal"  # in the ASGI scope of requests that came through the home's socket
SESSION_COOKIE = "onbeat_session"  # the start of its name
# Browsers let no other site set this header, so a request that has it came from the console's own pages.
CONSOLE_HEADER = "x-onbeat-console"
_MOST_VALUES_AT_ONCE = 4
_MOST_SESSIONS = 20
_NEEDS_KEY = "send a valid key as `Authorization: Bearer KEY`; `onbeat key create` makes one"


def system_of(request: Request) -> System:
    system: System = request.app.state.system
    return system


def caller(request: Request) -> Principal:
    principal: Principal = request.state.principal
    return principal


async def write(request: Request, work: Callable[[Tx], T]) -> T:
    """Run `work` in the writer's next turn, as the caller."""
    principal = caller(request)

    def as_caller(tx: Tx) -> T:
        if not is_still_valid(tx, principal):
            raise Unauthorized(_NEEDS_KEY)
        tx.narrow_key = principal.narrow_key
        return work(tx)

    return await system_of(request).write(as_caller, principal.name)


async def read_own(request: Request, work: Callable[[Tx], T]) -> T:
    """Run `work` on a snapshot, in which a narrow key finds only its own runs and schedules."""

    def as_caller(tx: Tx) -> T:
        tx.narrow_key = caller(request).narrow_key
        return work(tx)

    return await system_of(request).read(as_caller)


def refuse_narrow(principal: Principal, what: str) -> None:
    if principal.only:
        raise Forbidden(f"{principal.name} is limited to named jobs, so it cannot use {what}")


def require(principal: Principal, scope: Scope, what: str = "this") -> None:
    if not principal.may(scope):
        raise Forbidden(f"{what} needs a key with the scope {scope}, but {principal.name} has {principal.scope}")


def session_cookie(request: Request) -> str:
    """Browsers share cookies between the ports of a host, so each address has a name of its own."""
    return f"{SESSION_COOKIE}_{digest(request.headers.get('host', ''), size=4)}"


def session_tokens(request: Request) -> list[str]:
    """Its own first. Any may be valid, since a proxy may give each of its servers another `Host`."""
    own = session_cookie(request)
    names = sorted((name for name in request.cookies if name.startswith(SESSION_COOKIE)), key=lambda name: name != own)
    return [request.cookies[name] for name in names[:_MOST_SESSIONS]]


async def authenticate(request: Request, recent: RecentKeys | None = None) -> Principal:
    local: Principal | None = request.scope.get(LOCAL_PRINCIPAL)
    scheme, _, key = request.headers.get("authorization", "").partition(" ")
    if local and scheme.lower() != "bearer":
        return local
    database, found = system_of(request).database, None
    try:
        if scheme.lower() == "bearer":
            found = recent.holder_of(key.strip()) if recent else None
            if found is None and (found := await database.read(lambda tx: key_holder(tx, key.strip()))) and recent:
                recent.note(found)
        elif tokens := session_tokens(request):
            if request.method not in ("GET", "HEAD") and CONSOLE_HEADER not in request.headers:
                raise Forbidden("this request did not come from the console's own pages")
            found = await database.read(lambda tx: next(filter(None, map(partial(session_holder, tx), tokens)), None))
    except Unavailable:
        # The cause names the database, and this caller has proved nothing yet.
        raise Unavailable("the store does not answer; try again, and see the server's log") from None
    if found is None:
        raise Unauthorized(_NEEDS_KEY)
    return found


@dataclass(eq=False)
class Operation:
    """One route. It checks the key before it reads anything else of a request.

    Its endpoint is analysed on first use, because a command that starts its own server needs one route out of fifty.
    """

    path: str
    endpoint: Callable[..., Any]
    scope: Scope
    largest: int
    always_writes: bool  # through `write`, which checks the key at no cost, so that it need not be read first
    narrow: bool  # open to narrow keys, whatever its scope; it then reads through `read_own`
    description: dict[str, Any]  # what only the OpenAPI document needs

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        request = Request(scope, receive)
        recent = system_of(request).recent_keys if self.always_writes else None
        principal = request.state.principal = await authenticate(request, recent)
        if not (self.narrow and principal.only):
            refuse_narrow(principal, "this route")
            require(principal, self.scope)
        body = await read_body(request, self.largest)
        response = await self.endpoint(request, **self._arguments.of(request, body))
        if isinstance(response, StreamingResponse):
            await _stream(response, request, send)
        else:
            await response(scope, receive, send)

    @cached_property
    def _arguments(self) -> Arguments:
        return Arguments(self.endpoint, self.path)


async def _stream(response: StreamingResponse, request: Request, send: asgi.Send) -> None:
    """A hang-up ends the stream at its next piece, as in ASGI 2.4, and never in the middle of a query."""

    async def send_unless_gone(message: asgi.Message) -> None:
        if await request.is_disconnected():
            raise ConnectionError
        await send(message)

    with suppress(ClientDisconnect):
        await response({**request.scope, "asgi": {"spec_version": "2.4"}}, request.receive, send_unless_gone)


class Routes(list[Route]):
    def __init__(self, tag: str, prefix: str = API_PREFIX) -> None:
        self._tag = tag
        self._prefix = prefix

    def add(
        self,
        method: str,
        path: str,
        scope: Scope,
        answer: Any = None,
        status: int = 200,
        *,
        largest: int = LARGEST_REQUEST,
        always_writes: bool = False,
        narrow: bool = False,
        responses: dict[int | str, Any] | None = None,
    ) -> Callable[[Endpoint], Endpoint]:
        description = {
            "methods": [method],
            "tags": [self._tag],
            "response_model": answer,
            "status_code": 204 if answer is None else status,
            "responses": {"4XX": {"model": Error}, 503: {"model": Error}, **(responses or {})},
        }

        def register(endpoint: Endpoint) -> Endpoint:
            operation = Operation(self._prefix + path, endpoint, scope, largest, always_writes, narrow, description)
            self.append(Route(operation.path, operation, methods=[method], name=endpoint.__name__))
            return endpoint

        return register


def reply(value: Any = None, status: int = 200) -> Response:
    """Records are built to their types, so they are not validated again on the way out."""
    if value is None:
        return Response(status_code=204)
    return Response(msgspec.json.encode(value), status, media_type="application/json")


async def reply_in_pieces(request: Request, record: Any, status: int = 200) -> Response:
    """For a record with stand-ins for large values, which are read as they are sent."""
    answer = RecordJson(record)
    if not answer.large:
        return Response(answer.start, status, media_type="application/json")
    pieces = answer.pieces(system_of(request).read)
    if len(answer.large) <= _MOST_VALUES_AT_ONCE:
        return Response(b"".join([piece async for piece in pieces]), status, media_type="application/json")
    return StreamingResponse(pieces, status, media_type="application/json")


async def reply_started(request: Request, run: RunDetail) -> Response:
    if worker_setup := system_of(request).worker_setup:
        worker_setup.adopt(run["id"])
    if run["finishedAt"] is None:
        system_of(request).ended_runs.note_started(run["id"], caller(request).narrow_key)
    return await reply_in_pieces(request, run, 201)


def error_record(error: OnbeatError) -> Error:
    record: Error = {"error": error.code, "message": error.message}
    if error.field:
        record["field"] = error.field
    if error.runs:
        record["runs"] = error.runs
    if error.causes:
        record["causes"] = error.causes
    return record
