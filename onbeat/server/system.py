"""Wires the parts of one onbeat process together, and starts and stops them."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from onbeat.core.clock import HOUR, MINUTE, SECOND, Clock, SystemClock
from onbeat.core.errors import Unavailable
from onbeat.engine.engine import Engine
from onbeat.engine.events.handlers import graphs_of_handlers
from onbeat.engine.execution.leases import Instance
from onbeat.engine.history.retention import Retention
from onbeat.engine.loop.loop import Loop
from onbeat.schedules.plugin import join_engine
from onbeat.schedules.stores.opening import StoreWatch, open_store
from onbeat.schedules.stores.upgrade import upgrade_schedules
from onbeat.schedules.tick_log import TickObservers
from onbeat.schedules.ticking.suspects import suspect_backfills, suspect_schedules
from onbeat.schedules.ticking.ticker import Ticker
from onbeat.secrets.vault import Secrets
from onbeat.server.apply.writing import forget_workflow
from onbeat.server.config import Config
from onbeat.server.ended_runs import EndedRuns
from onbeat.server.keys import RecentKeys
from onbeat.server.worker_setup import WorkerSetup
from onbeat.storage.database import Database
from onbeat.storage.transaction import ONBEAT, Tx

T = TypeVar("T")
log = logging.getLogger("onbeat")

_LAST_WRITE_SECONDS = 15


class System:
    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        config.prepare_home()
        self.config = config
        self.clock = clock or SystemClock()
        self.store = open_store(config.schedule_store)
        self.database = Database(config.database_address, self.clock)
        secrets = Secrets(config.home, config.secret_key)
        self.engine = Engine(self.database, config.work_folder, secrets, config.lease_ms)
        self.engine.workflows.on_delete.append(forget_workflow)
        self.retention = Retention(self.database, config.retention_ms)
        self.retention.graph_users.append(partial(graphs_of_handlers, self.database))
        join_engine(self.engine, self.store, self.retention)
        self.tick_observers: TickObservers = self.database.services[TickObservers]
        self.recent_keys = RecentKeys()
        self.ended_runs = EndedRuns(self.engine)
        self.loop: Loop | None = None
        self.worker_setup: WorkerSetup | None = None
        self.closing = asyncio.Event()
        self.hurry = asyncio.Event()  # set it to end a shutdown's grace period
        self._running: asyncio.Task[None] | None = None
        self._chores: list[asyncio.Task[None]] = []

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await self.database.read(work)

    async def write(self, work: Callable[[Tx], T], actor: str = ONBEAT) -> T:
        was_in_pass = self.database.on_request is not None
        result = await self.engine.slow_work.write(work, actor)
        if self.loop and not was_in_pass:
            self.loop.wake()
        return result

    async def open(self, signal_files: Mapping[str, str] | None = None) -> None:
        """Get ready to run. `signal_files` says where this machine has each signal that it was given."""
        config = self.config
        self.engine.slow_work.open()
        await self.database.read(self._check_stores)
        await self.finish_migration()
        await self.engine.recover()
        if config.ticking or config.work != "none":
            instance = Instance(config.work_folder, self.clock.now(), ticking=config.ticking)
            stages = [Ticker()] if config.ticking else []
            self.loop = Loop(self.engine, instance, stages, always_decides=config.ticking or config.work == "own")
            if config.ticking:
                self.loop.suspects += (suspect_schedules, suspect_backfills)
            if config.schedule_store:
                self.loop.stages.append(StoreWatch(self.store, self.clock))
            self.worker_setup = WorkerSetup(config, self.engine, self.loop, signal_files or {})

    async def finish_migration(self) -> None:
        await upgrade_schedules(self.database)

    def start(self) -> None:
        """Without this, nothing happens unless `loop.step` is called."""
        call = asyncio.get_running_loop().call_soon_threadsafe
        self.database.watcher.start(
            self.loop.instance.id if self.loop else None, self.loop or _Bystander(self.database), call
        )
        if self.loop:
            self._running = asyncio.create_task(self.loop.run())
        if self.config.ticking:
            period = max(SECOND, min(HOUR, self.config.retention_ms // 4))
            self._chores.append(
                asyncio.create_task(_every(period, self.retention.prune, "pruning history", 2 * MINUTE))
            )
        if self.worker_setup and self.config.work == "any":
            self._chores.append(
                asyncio.create_task(_every(10 * MINUTE, self.worker_setup.tidy, "removing scratch folders"))
            )

    async def drain(self) -> None:
        """Take no new work, and give running steps the grace period."""
        self.closing.set()
        for chore in self._chores:
            chore.cancel()
        loop, worker = self.loop, self.loop and self.loop.worker
        if loop:
            loop.stages = []
        if loop and worker:
            worker.accepting = False
            self._running = self._running or asyncio.create_task(loop.run())
            # A pass under way may still claim steps.
            await self._within(_LAST_WRITE_SECONDS, _between_passes(loop))
            if worker.executing and self.config.grace_ms:
                log.info("waiting for %d running steps; signal again to stop them now", len(worker.executing))
            await self._until_idle(self.config.grace_ms / SECOND, self.hurry)
            worker.interrupt(kill=self.hurry.is_set())
            await self._until_idle(_LAST_WRITE_SECONDS, self.hurry)
            worker.interrupt(kill=True)
            await self._until_idle(2)

    async def close(self) -> None:
        if not self.closing.is_set():
            await self.drain()
        if loop := self.loop:
            loop.stop()
            if self._running:
                await self._running
            if self.worker_setup:
                await self.worker_setup.close()
            retired = False
            with suppress(Unavailable):
                await loop.retire()
                retired = True
            loop.instance.close(retired=retired)
        self.engine.slow_work.close()
        self.store.close()
        await self.database.close()

    def _check_stores(self, tx: Tx) -> None:
        self.store.ping(tx)
        if self.config.ticking or self.config.work != "none":
            self.engine.secrets.check_key(tx)

    async def _within(self, seconds: float, work: Awaitable[None]) -> None:
        with suppress(TimeoutError, Unavailable):
            await asyncio.wait_for(work, seconds)

    async def _until_idle(self, seconds: float, unless: asyncio.Event | None = None) -> None:
        async def poll() -> None:
            while self.loop and self.loop.worker and self.loop.worker.executing and not (unless and unless.is_set()):
                await asyncio.sleep(0.02)

        await self._within(seconds, poll())


async def _between_passes(loop: Loop) -> None:
    async with loop.between_passes:
        pass


class _Bystander:
    """A process without a loop hears of changes only for those who follow a run."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def on_commit(self) -> None:
        self._database.note_foreign_change()

    def on_reports(self) -> None:
        pass

    def on_message(self, message: str) -> None:
        pass


async def _every(period_ms: int, chore: Callable[[], Awaitable[None]], what: str, delay_ms: int = 0) -> None:
    await asyncio.sleep(min(period_ms, delay_ms) / SECOND)
    while True:
        try:
            await chore()
        except Unavailable:
            pass  # the loop has said so
        except Exception:
            log.exception("%s failed", what)
        await asyncio.sleep(period_ms / SECOND)
