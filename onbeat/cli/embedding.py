"""The API inside the command's own process, for when no server is up."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from onbeat.cli.terminal import warn
from onbeat.sdk.client import Client
from onbeat.server.config import Config
from onbeat.server.embedded import Embedded


class _Remarks(logging.Handler):
    """The engine's warnings, without their tracebacks."""

    def emit(self, record: logging.LogRecord) -> None:
        cause = record.exc_info[1] if record.exc_info else None
        if cause is None:
            warn(record.getMessage())
        elif isinstance(cause, Exception):  # and not a request cancelled as the command ends
            warn(f"{record.getMessage().strip()}: {cause!r:.300}")


@contextmanager
def embedded_client(work: Literal["none", "own"]) -> Iterator[Client]:
    if not os.environ.get("ONBEAT_DEBUG"):
        logging.basicConfig(handlers=[_Remarks()])
    with Embedded(Config.from_environment(work=work)) as embedded:

        async def hurry() -> None:
            embedded.system.hurry.set()

        try:
            yield embedded.client
        finally:
            # Steps are still executing only if the user would not wait for them.
            embedded.call(hurry())
