"""uvicorn as one part of a larger process."""

import asyncio
import re
import socket
import time
from contextlib import nullcontext
from typing import Any

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from onbeat.core.errors import Unavailable
from onbeat.server.api.base import error_record, reply

_LONGEST_HEAD = 64 * 1024
_KEEP_ALIVE_SECONDS = 75
_UPGRADE_HEADER = re.compile(rb"\r\nupgrade:[^\r\n]*(?=\r\n)", re.IGNORECASE)


class _Protocol(HttpToolsProtocol):
    """httptools is the quick parser, but left alone it has two faults.

    It takes headers of any size. And it drops the body of a request that offers to upgrade the connection, as
    `curl --http2` does. So the offer is taken out, and a request in which that cannot be done is refused.
    """

    _is_between_requests = True
    _head_bytes = 0

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        if self._is_between_requests:
            end = data.find(b"\r\n\r\n")
            if offer := _UPGRADE_HEADER.search(data, 0, len(data) if end < 0 else end + 2):
                data = data[: offer.start()] + data[offer.end() :]
        self._head_bytes += len(data)
        super().data_received(data)
        if self._head_bytes > _LONGEST_HEAD:
            super().data_received(b"\0")  # no head may hold this byte, so the answer is that to any bad request

    def on_message_begin(self) -> None:
        self._is_between_requests = False
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"upgrade":
            raise ValueError("an offer to upgrade")
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0  # trailers are bounded too
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._is_between_requests, self._head_bytes = True, 0
        super().on_message_complete()


class HttpServer(uvicorn.Server):
    def __init__(self, app: ASGIApp) -> None:
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            http=_Protocol,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            date_header=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        )
        super().__init__(config)
        self._app = app
        self._answering: set[asyncio.Task[Any]] = set()
        loop = asyncio.get_running_loop()
        self._listening, self._stopping, self._shutting_down = (loop.create_future() for _ in range(3))

    async def start(self, bound: socket.socket) -> None:
        self._serving = asyncio.create_task(self.serve([bound]))
        for first in (await asyncio.wait([self._serving, self._listening], return_when=asyncio.FIRST_COMPLETED))[0]:
            first.result()

    def stop_accepting(self) -> None:
        """Each connection ends with its next answer. Closing an idle one could cross a request."""
        for server in self.servers:
            server.close()
        self.server_state.lame_duck = True
        for connection in self.server_state.connections:
            connection.retire(within=0)

    async def finish(self) -> None:
        idle_until = time.monotonic() + _KEEP_ALIVE_SECONDS
        await asyncio.sleep(0.1)  # a connection that has just been accepted is not listed yet
        while self._answering or (self.server_state.connections and time.monotonic() < idle_until):
            await asyncio.sleep(0.1)

    async def stop(self, grace_seconds: float) -> None:
        if self._stopping.done():
            return
        self._stopping.set_result(None)
        await self._shutting_down
        if self._answering and grace_seconds:
            await asyncio.wait(self._answering, timeout=grace_seconds)
        # uvicorn has closed the socket and the idle connections. All that is left of its shutdown is slow polling.
        for task in (tasks := {self._serving, *self._answering}):
            task.cancel()
        await asyncio.wait(tasks, timeout=1)

    def capture_signals(self) -> Any:
        """They belong to the process."""
        return nullcontext()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second."""
        self._listening.set_result(None)
        await self._stopping
        self._shutting_down.set_result(None)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A shutdown ends streams and long polls with a proper reply, where uvicorn would log a crash."""
        last: Message | None = None

        async def note(message: Message) -> None:
            nonlocal last
            await send(message)
            last = message

        task: Any = asyncio.current_task()
        self._answering.add(task)
        try:
            await self._app(scope, receive, note)
        except asyncio.CancelledError:
            if last is None:
                error = Unavailable("the server is shutting down")
                await reply(error_record(error), error.status)(scope, receive, send)
            elif last.get("more_body"):
                await send({"type": "http.response.body"})
        finally:
            self._answering.discard(task)
