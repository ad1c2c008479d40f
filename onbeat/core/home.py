"""The folder that holds one user's state."""

import os
from pathlib import Path

SOCKET_NAME = "onbeat.sock"


def default_home() -> Path:
    if chosen := os.environ.get("ONBEAT_HOME"):
        return Path(chosen).expanduser().absolute()
    from platformdirs import user_data_path

    return user_data_path("onbeat")


def socket_path(home: Path) -> str:
    """Where a running server listens. A home too deep for a socket address holds a link to it."""
    return os.path.realpath(home / SOCKET_NAME)
