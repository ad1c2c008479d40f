"""SQLite in a file, or in this process's memory."""

import fcntl
import os
from typing import Any

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import AsyncAdaptedQueuePool

from onbeat.core.errors import Invalid
from onbeat.core.ids import random_id
from onbeat.storage.backends.base import LOCK_WAIT_SECONDS, Backend, Command, on_connect, require_version

_DRIVER_OPTIONS = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False}


class Sqlite(Backend):
    begin = "BEGIN IMMEDIATE"

    def __init__(self, text: str) -> None:
        try:
            url = make_url(text)
        except (ArgumentError, ValueError):
            url = None
        if url is None or (url.drivername != "memory" and (url.host or url.username)):
            raise Invalid("ONBEAT_DB names a SQLite file as sqlite:///relative/path or sqlite:////absolute/path")
        self.in_memory = url.drivername == "memory" or url.database in (None, "", ":memory:")
        if self.in_memory:
            # Unlike `:memory:`, the memdb VFS gives each connection transactions of its own.
            url = URL.create("sqlite", database=f"file:/{random_id('db')}", query={"vfs": "memdb", "uri": "true"})
        super().__init__(url)

    def describe(self) -> str:
        return "memory://" if self.in_memory else str(self.url.database)

    def writing_engine(self) -> Engine:
        engine = create_engine(self.url.set(drivername="sqlite"), connect_args=_DRIVER_OPTIONS, poolclass=QueuePool)
        if not self.in_memory:
            event.listen(engine, "connect", self._use_wal)
        on_connect(
            engine,
            "PRAGMA synchronous=FULL",
            "PRAGMA fullfsync=ON",  # on macOS, fsync alone stops at the drive's cache
            "PRAGMA wal_autocheckpoint=10000",
            "PRAGMA journal_size_limit=67108864",
        )
        return engine

    def reading_engine(self) -> AsyncEngine:
        engine = create_async_engine(
            self.url.set(drivername="sqlite+aiosqlite"),
            connect_args=_DRIVER_OPTIONS,
            poolclass=AsyncAdaptedQueuePool,
        )
        # The driver's own BEGIN comes only before a write, so reads would not share a snapshot.
        event.listen(engine.sync_engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return engine

    def check_server(self, connection: Connection) -> None:
        require_version("SQLite", connection.dialect.server_version_info, (3, 37))

    def execute(self, driver_connection: Any, commands: list[Command]) -> None:
        for command in commands:
            execute = driver_connection.executemany if command.is_many else driver_connection.execute
            cursor = execute(command.sql, command.parameters or ())
            command.rows, command.count, command.is_done = cursor.fetchall(), cursor.rowcount, True

    def _use_wal(self, connection: Any, _record: Any) -> None:
        """Of two processes that switch a new file at once, SQLite fails one without waiting. So they take turns."""
        if connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            return
        folder = os.open(os.path.dirname(os.path.realpath(self.describe())), os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            connection.execute("PRAGMA journal_mode=WAL").close()
        finally:
            os.close(folder)
