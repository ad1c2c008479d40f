"""SQLite in a file, or in this process's memory."""

import fcntl
import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import cache
from typing import Any

from sqlalchemy import URL, Boolean, Connection, Engine, QueuePool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.pool import AsyncAdaptedQueuePool

from onbeat.core.errors import Invalid
from onbeat.core.folders import opened_folder
from onbeat.core.ids import random_id
from onbeat.storage.backends.base import LOCK_WAIT_SECONDS, Backend, Command, on_connect, require_version
from onbeat.storage.backends.sqlite_files import OpenFiles
from onbeat.storage.statements import Delete, Insert, Shape

_DRIVER_OPTIONS = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None, "check_same_thread": False}
# Rows share a statement, because each execution hands the interpreter to another thread and waits to get it back.
# Few lengths are used, so that the statements stay compiled.
_LONG_BATCH, _SHORT_BATCH = 128, 16
_COMPILED_STATEMENTS = 512
CHECKPOINT_BYTES = 40 << 20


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
        self.url = url
        self._changes_seen = 0
        self._files: OpenFiles | None = None
        self._bulk_sql = cache(self._compile_bulk)

    def describe(self) -> str:
        return "memory://" if self.in_memory else str(self.url.database)

    def writing_engine(self) -> Engine:
        options = _DRIVER_OPTIONS | {"cached_statements": _COMPILED_STATEMENTS}
        engine = create_engine(self.url.set(drivername="sqlite"), connect_args=options, poolclass=QueuePool)
        if not self.in_memory:
            event.listen(engine, "connect", self._use_wal)
        on_connect(
            engine,
            "PRAGMA synchronous=FULL",
            "PRAGMA fullfsync=ON",  # on macOS, fsync alone stops at the drive's cache
            "PRAGMA temp_store=MEMORY",  # a statement for many rows keeps a journal of its own
            "PRAGMA cache_size=-8000",  # in KiB
            "PRAGMA wal_autocheckpoint=0",  # see `_checkpoint`
            f"PRAGMA journal_size_limit={CHECKPOINT_BYTES}",  # so the file is larger only while the log is
        )
        self._engine = engine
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
        self._log_path = f"{connection.exec_driver_sql('PRAGMA database_list').all()[0].file}-wal"

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[bool]:
        if self.in_memory:
            yield True
            return
        with self._folder() as folder:
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                yield False
            else:
                yield True

    def note_opened(self) -> None:
        self._files = None if self.in_memory else OpenFiles(self.describe())

    def check_intact(self) -> None:
        if self._files:
            self._files.check()

    def execute(self, driver_connection: Any, commands: list[Command]) -> None:
        for command in commands:
            cursor = driver_connection.execute(command.sql, command.parameters or ())
            command.rows, command.count, command.is_done = cursor.fetchall(), cursor.rowcount, True
            if not (driver_connection.in_transaction or self.in_memory):
                changes, self._changes_seen = self._changes_seen, driver_connection.total_changes
                if changes != self._changes_seen:
                    with suppress(OSError, sqlite3.Error):  # the commit stands, and the next one tries again
                        self._checkpoint(driver_connection)

    def _checkpoint(self, driver_connection: Any) -> None:
        """Copies a long log into the database, while a second connection keeps all writers out.

        Before 3.51.3, a commit that restarts the log just as another connection begins a checkpoint can corrupt the
        file (sqlite.org/wal.html, "The WAL-Reset Bug"). Automatic checkpoints hold no write lock, and the other modes
        go on without it when it is busy. The one at the last close has the file to itself.
        """
        if os.path.getsize(self._log_path) > CHECKPOINT_BYTES or (self._files and self._files.needs_checkpoint()):
            with closing(self._engine.raw_connection()) as guard:  # the pool rolls it back
                guard.cursor().execute(self.begin)
                driver_connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def bulk_commands(self, shape: Shape, columns: list[Sequence[Any]]) -> list[Command]:
        width, count = len(columns), len(columns[0])
        cells: list[Any] = [None] * (width * count)
        for position, (column, values) in enumerate(zip(shape.values + shape.keys, columns, strict=True)):
            # The driver binds numbers and text directly, and looks for an adapter for anything else.
            cells[position::width] = map(int, values) if isinstance(column.type, Boolean) else values
        commands, done = [], 0
        while left := count - done:
            size = _LONG_BATCH if left >= _LONG_BATCH else min(left, _SHORT_BATCH)
            commands.append(Command(self._bulk_sql(shape, size), cells[done * width : (done + size) * width]))
            done += size
        return commands

    def _compile_bulk(self, shape: Shape, count: int) -> str:
        width, table = len(shape.values + shape.keys), shape.table.name
        rows = "VALUES " + ",".join([f"({','.join('?' * width)})"] * count)
        if shape.kind is Insert:
            return f"{self.insert_into(shape)} {rows}"
        if shape.kind is Delete:
            return f"DELETE FROM {table} WHERE ({','.join(map(self.quoted, shape.keys))}) IN (SELECT * FROM ({rows}))"
        changes, matching = self.assignments(shape, [f"given.column{number + 1}" for number in range(width)])
        return f"UPDATE {table} SET {changes} FROM ({rows}) AS given WHERE {matching}"

    def _use_wal(self, connection: Any, _record: Any) -> None:
        """Of two processes that switch a new file at once, SQLite fails one without waiting. So they take turns."""
        if connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
            return
        with self._folder() as folder:
            fcntl.flock(folder, fcntl.LOCK_EX)
            connection.execute("PRAGMA journal_mode=WAL").close()

    def _folder(self) -> AbstractContextManager[int]:
        """For locks of onbeat's own. Closing a descriptor of the file itself would drop SQLite's."""
        return opened_folder(os.path.dirname(os.path.realpath(self.describe())))
