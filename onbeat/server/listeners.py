"""Where the API listens: a TCP port that needs keys, and a socket in the home that needs none."""

import asyncio
import getpass
import logging
import os
import socket
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from starlette.types import ASGIApp, Receive, Scope, Send

from onbeat.core.errors import Conflict, Unavailable
from onbeat.server.api.base import LOCAL_PRINCIPAL
from onbeat.server.home_socket import HomeSocket, bind_privately, remove_private_folder
from onbeat.server.http_server import HttpServer
from onbeat.server.keys import Principal

log = logging.getLogger("onbeat")

_LOOK_SECONDS = 0.5


class Listeners:
    def __init__(self, inherited: Sequence[int] = ()) -> None:
        """`inherited` is the `descriptors` of the server that this one replaces."""
        self._inherited = list(inherited)
        self._sockets: list[socket.socket] = []
        self._home: HomeSocket | None = None
        self._servers: list[HttpServer] = []
        self._keeping_home: asyncio.Task[None] | None = None
        self._cleanup = ExitStack()

    def bind_port(self, host: str, port: int) -> int:
        try:
            if self._inherited:
                bound = socket.socket(fileno=self._inherited[0])
            else:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                bound = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Conflict(f"cannot listen on {host}:{port}: {cause}; choose another --port or --host") from None
        self._sockets.append(self._cleanup.enter_context(bound))
        return int(bound.getsockname()[1])

    def bind_home(self, home: Path, database: str | None) -> bool:
        """False if another server in this home has the socket. This one takes it over when that one leaves."""
        self._home = HomeSocket(home, database, self._inherited[1:])
        self._cleanup.callback(self._home.close)
        self._home.claim()
        return self._home.bound is not None

    def bind_privately(self, home: Path) -> Path:
        """A folder with a socket, which a client can be given as its home."""
        self._sockets.append(bound := self._cleanup.enter_context(bind_privately(home)))
        self._cleanup.callback(remove_private_folder, bound)
        return Path(bound.getsockname()).parent

    async def serve(self, app: ASGIApp) -> None:
        for bound in filter(None, [*self._sockets, self._home.bound if self._home else None]):
            await self._serve_on(bound, app)
        if self._home:
            self._home.is_shared = False
            self._keeping_home = asyncio.create_task(self._keep_home(self._home, app))

    def descriptors(self) -> list[int]:
        return [self._sockets[0].fileno(), *(self._home.descriptors() if self._home else ())]

    def hand_over(self) -> None:
        """Leave new connections to the server that has inherited the sockets."""
        if self._home:
            self._home.is_shared = True
        for server in self._servers:
            server.stop_accepting()
        self._close_sockets()

    async def finish(self) -> None:
        """After `hand_over`, until the clients that were connected have left."""
        await asyncio.gather(*(server.finish() for server in self._servers))

    async def close(self, *, at_once: bool = False) -> None:
        """Requests under way get a second to finish, unless `at_once`."""
        self._close_sockets()
        await asyncio.gather(*(server.stop(grace_seconds=0 if at_once else 1) for server in self._servers))

    def _close_sockets(self) -> None:
        if self._keeping_home:
            self._keeping_home.cancel()
        self._cleanup.close()

    async def _serve_on(self, bound: socket.socket, app: ASGIApp) -> None:
        server = HttpServer(_as_owner(app) if bound.family == socket.AF_UNIX else app)
        await server.start(bound.dup())
        self._servers.append(server)

    async def _keep_home(self, home: HomeSocket, app: ASGIApp) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            with suppress(OSError, Unavailable):  # the home is gone or full; the next look may do better
                if home.claim() and home.bound:
                    await self._serve_on(home.bound, app)
                    log.info("commands in this home now reach this server")


def account_name() -> str:
    with suppress(KeyError, OSError):
        return getpass.getuser()
    return f"uid {os.getuid()}"


def _as_owner(app: ASGIApp) -> ASGIApp:
    owner = Principal(account_name(), "admin")

    async def local(scope: Scope, receive: Receive, send: Send) -> None:
        scope[LOCAL_PRINCIPAL] = owner
        await app(scope, receive, send)

    return local
