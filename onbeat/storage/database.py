"""The database as the event loop uses it: reads on snapshots, and writes in turns on the writer's thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any, Protocol, TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from onbeat.core.clock import Clock
from onbeat.storage.backends import backend_for
from onbeat.storage.connection import WritingConnection
from onbeat.storage.migrate import migrate, require_current
from onbeat.storage.transaction import ONBEAT, Tx
from onbeat.storage.turns import Request, Turns
from onbeat.storage.watcher import Watcher

T = TypeVar("T")


class Storage(Protocol):
    async def read(self, work: Callable[[Tx], T]) -> T: ...

    async def write(self, work: Callable[[Tx], T], actor: str) -> T: ...


class Database:
    def __init__(self, address: str, clock: Clock, *, may_migrate: bool = True) -> None:
        self.backend = backend_for(address)
        self.clock = clock
        self.services: dict[type, Any] = {}  # for `Tx.service`
        # A loop that takes turns anyway sets this, and then takes the waiting requests along.
        self.on_request: Callable[[], None] | None = None
        self.waiting: dict[Request, asyncio.Future[None]] = {}
        self._thread = ThreadPoolExecutor(1, "onbeat-writer")
        self._in_turn = asyncio.Lock()
        self.just_answered = 0  # requests, by the latest turn
        self._serving: asyncio.Task[None] | None = None
        self.on_foreign_change: list[Callable[[], None]] = []
        self._changed = asyncio.Event()
        with ExitStack() as undo:
            try:
                self._engine = self.backend.writing_engine()
                self._readers = self.backend.reading_engine()
                undo.callback(self._engine.dispose)
                self._connection = WritingConnection(self.backend, self._engine, self.services, clock)
                undo.callback(self._connection.close)
                self.backend.check_server(self._connection.connected())
                if not may_migrate:
                    require_current(self.backend, self._connection.connected())
                migrate(self.backend, self._connection.connected(), clock)
            # Drivers answer a bad option in the URL with any of these.
            except (SQLAlchemyError, TypeError, ValueError, OSError) as error:
                raise self.backend.unavailable(getattr(error, "orig", error)) from None
            undo.pop_all()
        self.backend.note_opened()
        self._turns = Turns(self._connection)
        self.watcher = Watcher(self.backend, self._engine, lambda: self.revision)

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
                self.just_answered = sum(request.is_done for request in waiting)
                if self.revision != before:
                    self._signal_change()

    async def read(self, work: Callable[[Tx], T]) -> T:
        """Run `work` on a snapshot. Readers never wait for the writer."""

        def on_snapshot(connection: Connection) -> T:
            return work(Tx(connection, self.backend, self.services, self.clock.now(), None))

        self.backend.check_intact()
        try:
            async with self._readers.connect() as connection:
                return await connection.run_sync(on_snapshot)
        except SQLAlchemyError as error:
            raise self._connection.explained(error) from None

    async def write_unlocked(self, work: Callable[[Tx], T]) -> T:
        """For workers, which may claim steps and append reports without taking a turn."""
        return await asyncio.get_running_loop().run_in_executor(self._thread, self._turns.bypass, work)

    def next_change(self) -> asyncio.Event:
        """An event that is set after this process's next commit, or when it next hears of another's."""
        return self._changed

    def note_foreign_change(self) -> None:
        self._signal_change()
        for hear in self.on_foreign_change:
            hear()

    def _signal_change(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    async def close(self) -> None:
        self.watcher.close()
        if self._serving:
            await self._serving
        await self._readers.dispose()
        self._thread.shutdown()
        self._connection.close()
        self._engine.dispose()
