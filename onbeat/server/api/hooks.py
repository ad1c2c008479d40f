"""The route for webhooks. It takes no API key: the sender's signature stands for one."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from onbeat.core.errors import Unavailable
from onbeat.core.limits import MAX_BYTES
from onbeat.schedules.events.signatures import Delivery
from onbeat.schedules.events.webhooks import PATH
from onbeat.schedules.history.records import tick_record, tick_records
from onbeat.server.api.base import reply, system_of
from onbeat.server.api.reading import read_bytes


async def _receive(request: Request) -> Response:
    system, headers = system_of(request), dict[str, str]()
    for raw_name, raw_value in request.scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode(errors="replace")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    query = dict(request.query_params) if request.scope["query_string"] else {}
    delivery = Delivery(await read_bytes(request, MAX_BYTES), headers, query)
    try:
        schedule_id, tick_at, tick, status = await system.webhooks.receive(request.path_params["schedule"], delivery)
        if tick:
            return reply(tick_record(tick, status, None), 202)
        return reply((await system.read(lambda tx: tick_records(tx, schedule_id, tick_at + 1, 1)))[0], 202)
    except Unavailable:
        # The cause names the database, which is none of a sender's business.
        raise Unavailable("the store does not answer; try again") from None


class _Endpoint:
    """Given a function, Starlette would wrap it in a second layer of error handling."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (await _receive(Request(scope, receive)))(scope, receive, send)


routes = [Route(PATH + "{schedule:path}", _Endpoint(), methods=["POST"])]
