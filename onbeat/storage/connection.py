"""The one connection that a process writes through, and what the process remembers from it."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from onbeat.core.clock import Clock
from onbeat.storage.backends.base import Backend, Command, Server
from onbeat.storage.memory import Memory
from onbeat.storage.transaction import Tx


class WritingConnection:
    def __init__(self, backend: Backend, engine: Engine, services: Mapping[type, Any], clock: Clock) -> None:
        self.backend = backend
        self.clock = clock
        self.lock = threading.Lock()
        self._engine = engine
        self._services = services
        self._memory = Memory()
        self._connection: Connection | None = None

    def connected(self) -> Connection:
        self._connection = self._connection or self._engine.connect()
        return self._connection

    def transaction(self) -> Tx:
        self.backend.check_intact()
        return Tx(self.connected(), self.backend, self._services, self.clock.now(), self._memory)

    def abandon(self, error: Exception | None = None) -> None:
        """Roll back, and forget whatever the transaction may have left in memory."""
        self._memory = Memory()
        if self._connection is None:
            return
        if not (error and is_outage(error) and isinstance(self.backend, Server)):
            with suppress(DBAPIError):  # SQLite may have rolled back by itself
                self.backend.send(self._connection, [Command("ROLLBACK")])
                return
        if isinstance(self.backend, Server):
            self._connection.invalidate()  # after a failover, the name may lead to another server
            self.close()

    def explained(self, error: Exception) -> Exception:
        return self.backend.unavailable(getattr(error, "orig", error)) if is_outage(error) else error

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()


def is_outage(error: Exception) -> bool:
    """As against a fault in a statement, which would fail again."""
    if not isinstance(error, SQLAlchemyError):
        return False
    if isinstance(error, OperationalError | InterfaceError | InternalError | PoolTimeout):
        return True
    return isinstance(error, DBAPIError) and (
        error.connection_invalidated or type(error.orig).__name__ == "DatabaseError"
    )
