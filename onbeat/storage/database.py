"""Connections and transactions.

Writers take turns, in this process and across processes: each holds one lock from its first statement to its
commit. So every decision is made on settled state, on any database, and speed comes from large batches.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar

from sqlalchemy import Connection, bindparam, select
from sqlalchemy.exc import DBAPIError, InterfaceError, InternalError, OperationalError, SQLAlchemyError
from sqlalchemy.exc import TimeoutError as PoolTimeout

from onbeat.core.clock import Clock
from onbeat.storage.backends import backend_for
from onbeat.storage.backends.base import Server
from onbeat.storage.migrate import migrate
from onbeat.storage.tables import writer
from onbeat.storage.transaction import Tx

T = TypeVar("T")

_LOCK = select(writer.c.revision).with_for_update()
_COUNT_COMMIT = writer.update().values(revision=bindparam("next"))


class Database:
    def __init__(self, address: str, clock: Clock) -> None:
        self.backend = backend_for(address)
        self.clock = clock
        self.revision = -1  # of the last write that this process made or read through
        self._thread = ThreadPoolExecutor(1, "onbeat-writer")
        self._turn = threading.Lock()
        self._memory: dict[Any, Any] = {}
        self._closed = threading.Event()
        self._changed = asyncio.Event()
        with ExitStack() as undo:
            try:
                self._engine = self.backend.writing_engine()
                self._readers = self.backend.reading_engine()
                undo.callback(self._engine.dispose)
                self._connection = undo.enter_context(self._engine.connect())
                self.backend.check_server(self._connection)
                self._connection.rollback()
                migrate(self.backend, self._connection)
            # Drivers answer a bad option in the URL with any of these.
            except (SQLAlchemyError, TypeError, ValueError, OSError) as error:
                raise self.backend.unavailable(getattr(error, "orig", error)) from None
            undo.pop_all()

    def transact(self, work: Callable[[Tx], T]) -> T:
        """Run `work` as the one writer, on the calling thread, and commit."""
        with self._turn, self._outages():
            try:
                tx, result = self._commit(work)
            except BaseException as error:
                self._memory = {}
                if _is_outage(error) and isinstance(self.backend, Server):
                    self._connection.invalidate()  # after a failover, the name may lead to another server
                with suppress(DBAPIError):
                    self._connection.rollback()
                raise
            for callback in tx.after_commit:
                callback()
            return result

    def _commit(self, work: Callable[[Tx], T]) -> tuple[Tx, T]:
        revision = self._lock()
        if revision != self.revision:
            self._memory = {}
        tx = Tx(self._connection, self.backend, self.clock.now(), revision, self._memory)
        result = work(tx)
        if tx.dry_run:
            self._memory, tx.after_commit = {}, []
            self._connection.rollback()
            return tx, result
        while tx.before_commit:
            tx.before_commit.pop(0)()
        if tx.wrote:
            revision += 1
            tx.write(_COUNT_COMMIT, next=revision)
            self.backend.announce(self._connection)
        self._connection.commit()
        self.revision = revision
        return tx, result

    def _lock(self) -> int:
        try:
            return int(self._connection.execute(_LOCK).scalar_one())
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
        # The server closed the connection while it was idle; nothing was in doubt.
        self._connection.rollback()
        return int(self._connection.execute(_LOCK).scalar_one())

    async def write(self, work: Callable[[Tx], T]) -> T:
        """`transact` in one hop to the writer's thread."""
        before = self.revision
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, self.transact, work)
        finally:
            if self.revision != before:
                self._signal_change()

    async def read(self, work: Callable[[Tx], T]) -> T:
        """Run `work` on a snapshot. Readers never wait for the writer."""

        def on_snapshot(connection: Connection) -> T:
            return work(Tx(connection, self.backend, self.clock.now(), None, {}))

        with self._outages():
            async with self._readers.connect() as connection:
                return await connection.run_sync(on_snapshot)

    def next_change(self) -> asyncio.Event:
        """An event that is set after the next commit, by any process once `watch` has been called."""
        return self._changed

    def _signal_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def watch(self, on_foreign_write: Callable[[], None]) -> None:
        loop = asyncio.get_running_loop()

        def tell() -> None:
            self._signal_change()
            on_foreign_write()

        def watch() -> None:
            while not self._closed.is_set():
                try:
                    for _ in self._foreign_writes():
                        loop.call_soon_threadsafe(tell)
                except Exception:  # a hint only: the loop reports outages, and polls without it
                    self._closed.wait(1)

        threading.Thread(target=watch, name="onbeat-watcher", daemon=True).start()

    def _foreign_writes(self) -> Iterator[None]:
        connection = self._engine.raw_connection()
        try:
            cursor = connection.cursor()
            told = self.revision
            while not self._closed.is_set():
                cursor.execute(f"SELECT revision FROM {writer.name}")
                ((revision,),) = cursor.fetchall()
                connection.rollback()
                if revision > max(told, self.revision):
                    told = revision
                    yield
                self.backend.wait_for_news(connection.driver_connection)
        finally:
            connection.invalidate()

    @contextmanager
    def _outages(self) -> Iterator[None]:
        try:
            yield
        except SQLAlchemyError as error:
            if not _is_outage(error):
                raise
            raise self.backend.unavailable(getattr(error, "orig", error)) from error

    async def close(self) -> None:
        self._closed.set()
        await self._readers.dispose()
        self._thread.shutdown()
        self._connection.close()
        self._engine.dispose()


def _is_outage(error: BaseException) -> bool:
    """As against a fault in a statement, which would fail again."""
    if isinstance(error, OperationalError | InterfaceError | InternalError | PoolTimeout):
        return True
    return isinstance(error, DBAPIError) and (
        error.connection_invalidated or type(error.orig).__name__ == "DatabaseError"
    )
