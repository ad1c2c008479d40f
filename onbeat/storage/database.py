"""The database as the event loop uses it: reads on snapshots, and writes in turns on the writer's thread."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from onbeat.core.clock import Clock
from onbeat.storage.backends import backend_for
from onbeat.storage.connection import WritingConnection
from onbeat.storage.migrate import migrate
from onbeat.storage.tables import writer
from onbeat.storage.transaction import ONBEAT, Tx
from onbeat.storage.turns import Request, Turns

T = TypeVar("T")


class Database:
    def __init__(self, address: str, clock: Clock) -> None:
        self.backend = backend_for(address)
        self.clock = clock
        self.services: dict[type, Any] = {}  # for `Tx.service`
        # A loop that takes turns anyway sets this, and then takes the waiting requests along.
        self.on_request: Callable[[], None] | None = None
        self.waiting: dict[Request, asyncio.Future[None]] = {}
        self._thread = ThreadPoolExecutor(1, "onbeat-writer")
        self._in_turn = asyncio.Lock()
        self._serving: asyncio.Task[None] | None = None
        self._closed = threading.Event()
        self._changed = asyncio.Event()
        with ExitStack() as undo:
            try:
                self._engine = self.backend.writing_engine()
                self._readers = self.backend.reading_engine()
                undo.callback(self._engine.dispose)
                self._connection = WritingConnection(self.backend, self._engine, self.services, clock)
                undo.callback(self._connection.close)
                self.backend.check_server(self._connection.connected())
                migrate(self.backend, self._connection.connected())
            # Drivers answer a bad option in the URL with any of these.
            except (SQLAlchemyError, TypeError, ValueError, OSError) as error:
                raise self.backend.unavailable(getattr(error, "orig", error)) from None
            undo.pop_all()
        self._turns = Turns(self._connection)

    @property
    def revision(self) -> int:
        return self._turns.revision

    def transact(self, work: Callable[[Tx], T], actor: str = ONBEAT) -> T:
        """Run `work` in a turn of its own, on the calling thread."""
        self._turns.take([request := Request(work, actor)])
        result: T = request.outcome()
        return result

    async def write(self, work: Callable[[Tx], T], actor: str = ONBEAT) -> T:
        """Run `work` in the next turn, beside whatever else is waiting for it."""
        request = Request(work, actor)
        done = self.waiting[request] = asyncio.get_running_loop().create_future()
        (self.on_request or self.serve_waiting)()
        await done
        result: T = request.outcome()
        return result

    def serve_waiting(self) -> None:
        async def serve() -> None:
            while self.waiting and not self.on_request:
                await self.take_turn()

        if self._serving is None or self._serving.done():
            self._serving = asyncio.create_task(serve())

    async def take_turn(self, last: Request | None = None) -> None:
        """One hop to the writer's thread, for the waiting requests and then `last`."""
        async with self._in_turn:
            waiting, before = list(self.waiting), self.revision
            try:
                if requests := [*waiting, last] if last else waiting:
                    await asyncio.get_running_loop().run_in_executor(self._thread, self._turns.take, requests)
            finally:
                for request in waiting:
                    if request.is_done and not (done := self.waiting.pop(request)).cancelled():
                        done.set_result(None)
                if self.revision != before:
                    self._signal_change()

    async def read(self, work: Callable[[Tx], T]) -> T:
        """Run `work` on a snapshot. Readers never wait for the writer."""

        def on_snapshot(connection: Connection) -> T:
            return work(Tx(connection, self.backend, self.services, self.clock.now(), None))

        try:
            async with self._readers.connect() as connection:
                return await connection.run_sync(on_snapshot)
        except SQLAlchemyError as error:
            raise self._connection.explained(error) from None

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

    async def close(self) -> None:
        self._closed.set()
        if self._serving:
            await self._serving
        await self._readers.dispose()
        self._thread.shutdown()
        self._connection.close()
        self._engine.dispose()
