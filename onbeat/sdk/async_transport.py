"""Runs the blocking client on an event loop. Its code is in a greenlet, which is left whenever a socket would block."""

import asyncio
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

from onbeat.sdk.connection import Socket
from onbeat.sdk.transport import TIMEOUT_SECONDS, Transport

T = TypeVar("T")

# Each takes a connection. Calls that wait for a run have their own share, so that they hold up no other.
_MOST_CALLS, _MOST_WAITS = 32, 256


async def without_blocking(work: Callable[[], T]) -> T:
    worker = greenlet(work)
    awaited = worker.switch()
    while not worker.dead:
        try:
            answer = await awaited
        except BaseException as error:
            awaited = worker.throw(error)
        else:
            awaited = worker.switch(answer)
    return awaited  # type: ignore[no-any-return]


def wait_for(awaitable: Awaitable[T]) -> T:
    """From inside `without_blocking`."""
    return getcurrent().parent.switch(awaitable)  # type: ignore[no-any-return]


class _LoopSocket:
    """It belongs to no one event loop, so a client can outlive several."""

    def __init__(self, connected: socket.socket) -> None:
        connected.setblocking(False)
        self._socket = connected

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    def recv(self, size: int, /) -> bytes:
        return self._patiently(lambda: self._socket.recv(size), is_writing=False)

    def sendall(self, data: bytes, /) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._patiently(lambda: self._socket.send(rest), is_writing=True) :]  # noqa: B023

    def _patiently(self, operation: Callable[[], T], *, is_writing: bool) -> T:
        while True:
            try:
                return operation()
            except BlockingIOError:
                wait_for(self._ready(is_writing))
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wanted:
                wait_for(self._ready(isinstance(wanted, ssl.SSLWantWriteError)))

    async def _ready(self, to_write: bool) -> None:
        loop, ready, descriptor = asyncio.get_running_loop(), asyncio.Event(), self.fileno()
        (loop.add_writer if to_write else loop.add_reader)(descriptor, ready.set)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await ready.wait()
        finally:
            (loop.remove_writer if to_write else loop.remove_reader)(descriptor)


class AsyncTransport(Transport):
    def __init__(self, url: str | None, key: str | None, socket_path: str | None) -> None:
        super().__init__(url, key, socket_path)
        self._of_thread = threading.local()

    def call(self, method: str, path: str, body: Any = None, **options: Any) -> Any:
        own, loop = self._of_thread, asyncio.get_running_loop()
        if getattr(own, "loop", None) is not loop:
            own.loop, own.calls, own.waits = loop, asyncio.Semaphore(_MOST_CALLS), asyncio.Semaphore(_MOST_WAITS)
        share = own.waits if "wait" in options else own.calls
        wait_for(share.acquire())
        try:
            return super().call(method, path, body, **options)
        finally:
            share.release()

    def _socket(self) -> Socket:
        return _LoopSocket(wait_for(asyncio.to_thread(self._blocking_socket)))
