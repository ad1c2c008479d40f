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

from starlette.types import ASGIApp, Receive, Scope, Send

from onbeat.core.errors import Conflict, Unavailable
from onbeat.core.home import SERVER_LOCK, SOCKET_NAME, database_fingerprint
from onbeat.server.api.base import LOCAL_PRINCIPAL
from onbeat.server.http_server import HttpServer
from onbeat.server.keys import Principal

_LONGEST_SOCKET_PATH = 100


class Listeners:
    def __init__(self) -> None:
        self._sockets: list[socket.socket] = []
        self._servers: list[HttpServer] = []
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
        if _fits_an_address(path):
            self._bind_socket(path)
        else:
            path.symlink_to(self.bind_privately(home) / SOCKET_NAME)
        self._cleanup.callback(path.unlink, missing_ok=True)
        return True

    def bind_privately(self, home: Path) -> Path:
        """A socket in a new folder, which a client can be given as its home."""
        # Any of these may be read-only, or too deep for a socket's address.
        for parent in (os.environ.get("TMPDIR") or "/tmp", "/tmp", str(home), "/dev/shm"):
            with suppress(OSError):
                folder = Path(tempfile.mkdtemp(prefix="onbeat-", dir=parent)).resolve()
                self._cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
                if _fits_an_address(folder / SOCKET_NAME):
                    self._bind_socket(folder / SOCKET_NAME)
                    return folder
        raise Unavailable("there is nowhere to put a socket; set TMPDIR to a writable folder with a short path")

    def _bind_socket(self, path: Path) -> None:
        bound = self._cleanup.enter_context(socket.socket(socket.AF_UNIX))
        bound.bind(str(path))
        path.chmod(0o600)
        bound.listen(1024)
        self._sockets.append(bound)

    async def serve(self, app: ASGIApp) -> None:
        for bound in self._sockets:
            server = HttpServer(_as_owner(app) if bound.family == socket.AF_UNIX else app)
            await server.start(bound.dup())
            self._servers.append(server)

    async def close(self, *, at_once: bool = False) -> None:
        """Requests under way get a second to finish, unless `at_once`."""
        self._cleanup.close()
        await asyncio.gather(*(server.stop(grace_seconds=0 if at_once else 1) for server in self._servers))


def _fits_an_address(path: Path) -> bool:
    return len(os.fsencode(path.resolve())) <= _LONGEST_SOCKET_PATH


def _as_owner(app: ASGIApp) -> ASGIApp:
    name = f"uid {os.getuid()}"
    with suppress(KeyError, OSError):
        name = getpass.getuser()
    owner = Principal(name, "admin")

    async def local(scope: Scope, receive: Receive, send: Send) -> None:
        scope[LOCAL_PRINCIPAL] = owner
        await app(scope, receive, send)

    return local
