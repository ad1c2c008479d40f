"""What every page shares: a signed-in viewer, records from the API, and a template."""

from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from sqlalchemy import select
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import Message

from onbeat import __version__
from onbeat.core.errors import Invalid, OnbeatError, Unauthorized
from onbeat.engine.engine import Engine
from onbeat.engine.execution.leases import holds_lease
from onbeat.schedules.ticking.ticker import in_maintenance
from onbeat.server.api.base import LOCAL_PRINCIPAL, authenticate, caller, refuse_narrow, system_of
from onbeat.server.console import audit_wording, paging, wording
from onbeat.server.console.assets import EDITION
from onbeat.storage.tables import instances
from onbeat.storage.transaction import Tx

PAGE_SIZE = 50
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}

_templates = Environment(
    loader=PackageLoader(__package__), autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)
_templates.filters.update(wording.FILTERS, **audit_wording.FILTERS, **paging.FILTERS)
_templates.globals.update(wording.GLOBALS, release=__version__, static=f"/static/{EDITION}")
_templates.policies["json.dumps_kwargs"] = {}  # a schema's properties keep their order


class View(NamedTuple):
    template: str
    values: dict[str, Any]


def render(request: Request, view: View, status: int = 200, **values: Any) -> Response:
    def here(**changes: Any) -> str:
        """This page's address with other query parameters. None removes one."""
        if "cursor" in changes:
            changes.setdefault("trail", None)
        kept = [(key, value) for key, value in request.query_params.multi_items() if key not in changes and value]
        query = urlencode(kept + [(key, value) for key, value in changes.items() if value is not None])
        return quote(request.scope["path"]) + f"?{query}" * bool(query)

    shared = {"here": here, "query": request.query_params, "now": system_of(request).clock.now(), "http_status": status}
    return HTMLResponse(_templates.get_template(view.template).render(shared | values | view.values), status, HEADERS)


def is_browsing(request: Request) -> bool:
    return "text/html" in request.headers.get("accept", "")


def page(build: Callable[[Request], Awaitable[View]]) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        viewer = standstill = None
        try:
            viewer = request.state.principal = await authenticate(request)
            refuse_narrow(viewer, "the console")
            standstill = await system_of(request).read(_standstill)
            _refuse_repeats(request)
            view, status = await build(request), 200
        except Unauthorized:
            if not is_browsing(request):
                raise
            query = request.scope["query_string"].decode("latin-1")
            back = quote(request.scope["path"]) + f"?{query}" * bool(query)
            return RedirectResponse("/sign-in" + f"?{urlencode({'next': back})}" * (back != "/"), 303, HEADERS)
        except OnbeatError as error:
            message = error.message if viewer else "the store does not answer"  # no detail without a key
            view, status = View("error.html", {"status": error.status, "message": message}), error.status
        return render(request, view, status, viewer=viewer, standstill=standstill)

    return endpoint


def _refuse_repeats(request: Request) -> None:
    for name, times in Counter(name for name, value in request.query_params.multi_items() if value).items():
        if times > 1 and (request.scope["path"], name) != ("/runs", "tag"):
            raise Invalid(f"this address gives {name[:100]!r} more than once; keep one")


def _standstill(tx: Tx) -> str | None:
    """Why no schedule can fire, if none can."""
    if in_maintenance(tx):
        return "maintenance"
    is_alive = holds_lease(tx.service(Engine).lease_ms)
    return None if tx.first(select(instances.c.id).where(instances.c.ticking, is_alive)) else "no ticker"


async def api(request: Request, path: str, **query: Any) -> Any:
    """What the API answers the viewer for a GET, so that pages have no rules or records of their own."""
    scope = {
        "type": "http",
        "asgi": request.scope["asgi"],
        "method": "GET",
        "path": f"/api/v1{path}",
        "raw_path": quote(f"/api/v1{path}").encode(),
        "query_string": urlencode({key: value for key, value in query.items() if value}, doseq=True).encode(),
        "headers": [],
        LOCAL_PRINCIPAL: caller(request),
    }
    sent: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request"}

    async def send(message: Message) -> None:
        sent.append(message)

    await request.app(scope, receive, send)
    answer = msgspec.json.decode(b"".join(message.get("body", b"") for message in sent))
    if sent[0]["status"] != 200:
        error = OnbeatError(answer["message"], code=answer["error"])
        error.status = sent[0]["status"]
        raise error
    return answer
