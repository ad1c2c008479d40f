"""The folder that holds one user's state."""

import hashlib
import os
from pathlib import Path

SOCKET_NAME = "onbeat.sock"
SERVER_LOCK = "server.lock"  # held by the server that owns the socket, with its database's fingerprint


def default_home() -> Path:
    if chosen := os.environ.get("ONBEAT_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("onbeat")


def is_open_as(path: Path, descriptor: int) -> bool:
    """False once what was opened has been deleted, moved or replaced."""
    try:
        return os.path.samestat(path.stat(), os.fstat(descriptor))
    except (FileNotFoundError, NotADirectoryError):
        return False


def database_fingerprint(address: str | None) -> str:
    """Tells apart the databases that one home has been used with."""
    return hashlib.sha256(address.encode()).hexdigest()[:16] if address else "local"


def server_uses(home: Path, address: str | None) -> bool:
    """Whether the home's server, if there is one, suits a client whose ONBEAT_DB is `address`."""
    lock = home / SERVER_LOCK
    return not address or (lock.exists() and lock.read_text() == database_fingerprint(address))
