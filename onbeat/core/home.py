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


def socket_path(home: Path) -> str:
    """Where a running server listens. A home too deep for a socket address holds a link to it."""
    return os.path.realpath(home / SOCKET_NAME)


def database_fingerprint(address: str | None) -> str:
    """Tells apart the databases that one home has been used with."""
    return hashlib.sha256(address.encode()).hexdigest()[:16] if address else "local"


def server_uses(home: Path, address: str | None) -> bool:
    """Whether the home's server, if there is one, suits a client whose ONBEAT_DB is `address`."""
    lock = home / SERVER_LOCK
    return not address or (lock.exists() and lock.read_text() == database_fingerprint(address))
