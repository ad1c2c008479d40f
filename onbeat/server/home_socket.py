"""The socket by which commands find a server. Of the servers in a home, the one that holds the lock has it."""

import fcntl
import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

from onbeat.core.errors import Unavailable
from onbeat.core.home import SERVER_LOCK, SOCKET_NAME, database_fingerprint, is_open_as

_LONGEST_SOCKET_PATH = 100


class HomeSocket:
    def __init__(self, home: Path, database: str | None, inherited: list[int]) -> None:
        self._home = home
        self._database = database
        self._lock = inherited[0] if inherited else None
        self.bound = socket.socket(fileno=inherited[1]) if inherited else None
        self.is_shared = bool(inherited)  # with another server, during a reload

    def descriptors(self) -> list[int]:
        return [self._lock, self.bound.fileno()] if self.bound and self._lock is not None else []

    def claim(self) -> bool:
        """Whether it has just bound the socket: because no other server has it, or because it had been deleted."""
        path = self._home / SOCKET_NAME
        if not self._take_lock():
            self._close_socket()
            return False
        if self.bound and path.exists():
            return False
        self._close_socket()
        path.unlink(missing_ok=True)
        self.bound = _bind(path) if _fits_an_address(path) else bind_privately(self._home)
        if not path.exists():
            path.symlink_to(self.bound.getsockname())
        return True

    def close(self) -> None:
        if self.bound and not self.is_shared and self._has_lock():
            (self._home / SOCKET_NAME).unlink(missing_ok=True)
        self._close_socket()
        self._close_lock()

    def _has_lock(self) -> bool:
        return self._lock is not None and is_open_as(self._home / SERVER_LOCK, self._lock)

    def _take_lock(self) -> bool:
        if self._has_lock():
            return True
        self._close_lock()
        self._lock = os.open(self._home / SERVER_LOCK, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.ftruncate(self._lock, 0)
            os.write(self._lock, database_fingerprint(self._database).encode())
        except BlockingIOError:
            self._close_lock()
        except OSError:
            self._close_lock()
            raise
        return self._lock is not None

    def _close_lock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _close_socket(self) -> None:
        if self.bound:
            if not self.is_shared and not _fits_an_address(self._home / SOCKET_NAME):
                remove_private_folder(self.bound)
            self.bound.close()
            self.bound = None


def bind_privately(home: Path) -> socket.socket:
    """A socket in a new folder, which a client can be given as its home."""
    # Any of these may be read-only, or too deep for a socket's address.
    for parent in filter(None, (os.environ.get("TMPDIR"), tempfile.gettempdir(), str(home), "/dev/shm")):
        with suppress(OSError):
            folder = Path(tempfile.mkdtemp(prefix="onbeat-", dir=parent)).resolve()
            if _fits_an_address(folder / SOCKET_NAME):
                return _bind(folder / SOCKET_NAME)
            folder.rmdir()
    raise Unavailable("there is nowhere to put a socket; set TMPDIR to a writable folder with a short path")


def remove_private_folder(bound: socket.socket) -> None:
    path = Path(bound.getsockname())
    with suppress(OSError):
        path.unlink()
        path.parent.rmdir()


def _bind(path: Path) -> socket.socket:
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(path))
        path.chmod(0o600)
        bound.listen(1024)
        return bound.dup()


def _fits_an_address(path: Path) -> bool:
    return max(len(os.fsencode(each)) for each in (path, path.parent.resolve() / path.name)) <= _LONGEST_SOCKET_PATH
