"""SQLite in a file, or in this process's memory."""

from sqlalchemy import URL, Connection, Engine, QueuePool, create_engine, event
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import AsyncAdaptedQueuePool

from onbeat.core.ids import random_id
from onbeat.storage.backends.base import LOCK_WAIT_SECONDS, Backend, on_connect, require_version

_DRIVER_OPTIONS = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False}


class Sqlite(Backend):
    def __init__(self, url: URL) -> None:
        self.in_memory = url.drivername == "memory" or url.database in (None, "", ":memory:")
        if self.in_memory:
            # Unlike `:memory:`, the memdb VFS gives each connection transactions of its own.
            url = URL.create("sqlite", database=f"file:/{random_id('db')}", query={"vfs": "memdb", "uri": "true"})
        super().__init__(url)

    def describe(self) -> str:
        return "memory://" if self.in_memory else str(self.url.database)

    def writing_engine(self) -> Engine:
        engine = create_engine(self.url.set(drivername="sqlite"), connect_args=_DRIVER_OPTIONS, poolclass=QueuePool)
        on_connect(
            engine,
            "PRAGMA journal_mode=WAL",
            "PRAGMA synchronous=FULL",
            "PRAGMA fullfsync=ON",  # on macOS, fsync alone stops at the drive's cache
            "PRAGMA wal_autocheckpoint=10000",
            "PRAGMA journal_size_limit=67108864",
        )
        _begin_with(engine, "BEGIN IMMEDIATE")
        return engine

    def reading_engine(self) -> AsyncEngine:
        engine = create_async_engine(
            self.url.set(drivername="sqlite+aiosqlite"),
            connect_args=_DRIVER_OPTIONS,
            poolclass=AsyncAdaptedQueuePool,
        )
        _begin_with(engine.sync_engine, "BEGIN")
        return engine

    def check_version(self, connection: Connection) -> None:
        require_version("SQLite", connection.dialect.server_version_info, (3, 37))


def _begin_with(engine: Engine, statement: str) -> None:
    # The driver's own BEGIN comes after the first read, which loses updates.
    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql(statement)
