"""Where the API listens: a TCP port that needs keys, and a socket in the home that needs none."""

import asyncio
import fcntl
import getpass
import os
import shutil
import socket
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from onbeat.core.errors import Conflict, Unavailable
from onbeat.core.home import SERVER_LOCK, SOCKET_NAME, database_fingerprint
from onbeat.server.api.base import LOCAL_PRINCIPAL, error_record, reply
from onbeat.server.keys import Principal

_LONGEST_SOCKET_PATH = 100
_LONGEST_HEAD = 64 * 1024


class Listeners:
    def __init__(self) -> None:
        self._sockets: list[socket.socket] = []
        self._servers: list[uvicorn.Server] = []
        self._cleanup = ExitStack()

    def bind_port(self, host: str, port: int) -> int:
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            bound = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error
            raise Conflict(f"cannot listen on {host}:{port}: {cause}; choose another --port or --host") from None
        self._sockets.append(self._cleanup.enter_context(bound))
        return int(bound.getsockname()[1])

    def bind_home(self, home: Path, database: str | None) -> bool:
        """False if another server in this home has the socket already."""
        lock = self._cleanup.enter_context(open(home / SERVER_LOCK, "a"))  # noqa: SIM115
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        lock.truncate(0)
        print(database_fingerprint(database), end="", file=lock, flush=True)
        path = home / SOCKET_NAME
        path.unlink(missing_ok=True)
        if len(os.fsencode(path.resolve())) <= _LONGEST_SOCKET_PATH:
            self._bind_socket(path)
        else:
            path.symlink_to(self.bind_privately() / SOCKET_NAME)
        self._cleanup.callback(path.unlink, missing_ok=True)
        return True

    def bind_privately(self) -> Path:
        """A socket in a new folder, which a client can be given as its home."""
        folder = Path(tempfile.mkdtemp(prefix="onbeat-", dir="/tmp"))  # TMPDIR may be too long as well
        self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        self._bind_socket(folder / SOCKET_NAME)
        return folder

    def _bind_socket(self, path: Path) -> None:
        bound = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        bound.bind(str(path))
        path.chmod(0o600)
        bound.listen(1024)
        self._sockets.append(bound)

    async def serve(self, app: ASGIApp) -> None:
        for bound in self._sockets:
            is_local = bound.family == socket.AF_UNIX
            config = uvicorn.Config(
                _ending_politely(_as_owner(app) if is_local else app),
                http="httptools" if is_local else "h11",  # httptools is quicker, but takes headers of any size
                h11_max_incomplete_event_size=_LONGEST_HEAD,
                lifespan="off",
                ws="none",
                log_config=None,
                access_log=False,
                server_header=False,
                date_header=False,
                timeout_keep_alive=75,
                interface="asgi3",
            )
            config.load()
            # Started by hand, because uvicorn's own main loop wakes ten times a second and takes the signals.
            server = uvicorn.Server(config)
            server.lifespan = config.lifespan_class(config)
            await server.startup([bound.dup()])
            self._servers.append(server)

    async def close(self, *, at_once: bool = False) -> None:
        """Requests under way get a second to finish, unless `at_once`."""
        self._cleanup.close()
        tasks: set[asyncio.Task[None]] = set()
        for server in self._servers:
            for listening in server.servers:
                listening.close()
            for connection in list(server.server_state.connections):
                connection.shutdown()
            tasks |= server.server_state.tasks
        if tasks and not at_once:
            _, tasks = await asyncio.wait(tasks, timeout=1)
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=1)


def _ending_politely(app: ASGIApp) -> ASGIApp:
    """A shutdown ends streams and long polls with a proper reply, where uvicorn would log a crash and send a 500."""

    async def polite(scope: Scope, receive: Receive, send: Send) -> None:
        last: Message | None = None

        async def note(message: Message) -> None:
            nonlocal last
            await send(message)
            last = message

        try:
            await app(scope, receive, note)
        except asyncio.CancelledError:
            if last is None:
                error = Unavailable("the server is shutting down")
                await reply(error_record(error), error.status)(scope, receive, send)
            elif last.get("more_body"):
                await send({"type": "http.response.body"})

    return polite


def _as_owner(app: ASGIApp) -> ASGIApp:
    name = f"uid {os.getuid()}"
    with suppress(KeyError, OSError):
        name = getpass.getuser()
    owner = Principal(name, "admin")

    async def local(scope: Scope, receive: Receive, send: Send) -> None:
        scope[LOCAL_PRINCIPAL] = owner
        await app(scope, receive, send)

    return local
