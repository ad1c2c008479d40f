"""Wires the parts of one onbeat process together, and starts and stops them."""

import asyncio
import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import TypeVar

from onbeat.audit.reading import prune_audit
from onbeat.core.clock import HOUR, MINUTE, SECOND, Clock, SystemClock
from onbeat.core.errors import DataLost, Invalid, Unavailable
from onbeat.core.temporary import TemporaryFolder
from onbeat.engine.engine import Engine
from onbeat.engine.events.handlers import graphs_of_handlers
from onbeat.engine.execution.leases import Instance
from onbeat.engine.history.log_search import SearchProcesses
from onbeat.engine.history.retention import Retention
from onbeat.engine.loop.loop import Loop, Stage
from onbeat.engine.runs.artifact_store import ArtifactStore
from onbeat.schedules.calendar_commands import Replanner
from onbeat.schedules.events.file_watcher import FileWatcher
from onbeat.schedules.events.webhooks import Webhooks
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
from onbeat.server.status import Leaving
from onbeat.server.worker_setup import WorkerSetup
from onbeat.storage.database import Database
from onbeat.storage.transaction import ONBEAT, Tx

T = TypeVar("T")
log = logging.getLogger("onbeat")

_LAST_WRITE_SECONDS = 15


class System:
    def __init__(self, config: Config, clock: Clock | None = None) -> None:
        config.prepare_home()
        config.prepare_database()
        self._temporary_folder = TemporaryFolder(config.work_folder / "tmp")
        self.config = config
        self.clock = clock or SystemClock()
        self.store = open_store(config.schedule_store)
        self.database = Database(config.database_address, self.clock, may_migrate=config.may_migrate)
        secrets = Secrets(config.home, config.secret_key)
        self.engine = Engine(self.database, config.work_folder, secrets, config.lease_ms)
        self.engine.workflows.on_delete.append(forget_workflow)
        self.retention = Retention(self.database, config.retention_ms)
        self.retention.graph_users.append(partial(graphs_of_handlers, self.database))
        self.artifacts = ArtifactStore(self.database, config.home, config.artifacts)
        self._searches = SearchProcesses()
        self.database.services.update({ArtifactStore: self.artifacts, SearchProcesses: self._searches})
        self.retention.sweeps += (self.artifacts.prune, partial(prune_audit, self.database, config.retention_ms))
        join_engine(self.engine, self.store, self.retention)
        self.tick_observers: TickObservers = self.database.services[TickObservers]
        self.webhooks = Webhooks(self, self.database)
        self.file_watcher = FileWatcher(self, self.clock)
        self.recent_keys = RecentKeys()
        self.ended_runs = EndedRuns(self.engine)
        self.loop: Loop | None = None
        self.worker_setup: WorkerSetup | None = None
        self.closing = asyncio.Event()
        self.hurry = asyncio.Event()  # set it to end a shutdown's grace period
        self.reload: Callable[[], Awaitable[int]] | None = None  # for a process that can be replaced
        self.database.services[Leaving] = self._leaving = Leaving()
        self._has_lost_data = False
        self._upkeep: asyncio.Task[None] | None = None
        self._retiring: asyncio.Task[None] | None = None
        self._running: asyncio.Task[None] | None = None
        self._chores: list[asyncio.Task[None]] = []

    async def read(self, work: Callable[[Tx], T]) -> T:
        if self._has_lost_data:
            await self.check_stores()
        return await self.database.read(work)

    async def write(self, work: Callable[[Tx], T], actor: str = ONBEAT) -> T:
        if self._has_lost_data:
            await self.check_stores()
        was_in_pass = self.database.on_request is not None
        result = await self.engine.slow_work.write(work, actor)
        if self.loop and not was_in_pass:
            self.loop.wake()
        return result

    async def check_stores(self) -> None:
        """Once this has found data lost, requests are refused until it finds it back."""
        try:
            await self.database.read(self.store.ping)
        except DataLost as error:
            if not self._has_lost_data:
                log.error("%s", error.message)
            self._has_lost_data = True
            raise
        self._has_lost_data = False

    def keep_folders(self) -> None:
        """Make again whatever has been deleted."""
        with suppress(OSError, Invalid):  # whatever needs them will say so
            if not self.config.work_folder.exists():
                self.config.prepare_home()
            self._temporary_folder.keep()
            if self.loop and self.worker_setup:
                self.loop.instance.keep_folder()
                self.worker_setup.keep_folders()

    def is_healthy(self) -> bool:
        """A server that has been replaced answers for its replacement, on the connections that it still has."""
        is_replaced = bool(self._leaving.instance_id)
        return not self.closing.is_set() and (is_replaced or bool(self.loop and self.loop.is_healthy()))

    async def open(self, signal_files: Mapping[str, str] | None = None) -> None:
        """Get ready to run. `signal_files` says where this machine has each signal that it was given."""
        config = self.config
        self.engine.slow_work.open()
        await self.database.read(self._check_at_start)
        await upgrade_schedules(self.database)
        await self.engine.recover()
        if config.ticking or config.work != "none":
            instance = Instance(config.work_folder, self.clock.now(), ticking=config.ticking)
            stages: list[Stage] = [Replanner(), Ticker()] if config.ticking else []
            self.loop = Loop(self.engine, instance, stages, always_decides=config.ticking or config.work == "own")
            if config.ticking:
                self.loop.suspects += (suspect_schedules, suspect_backfills)
                self.loop.followers.append(self.file_watcher.follow)
            if config.schedule_store:
                self.loop.stages.append(StoreWatch(self.store, self.clock))
            self.loop.followers.append(lambda _tx: self._temporary_folder.keep())  # before any step starts
            self.worker_setup = WorkerSetup(config, self.engine, self.loop, signal_files or {})

    def start(self) -> None:
        """Without this, nothing happens unless `loop.step` is called."""
        call = asyncio.get_running_loop().call_soon_threadsafe
        self.database.watcher.start(
            self.loop.instance.id if self.loop else None, self.loop or _Bystander(self.database), call
        )
        if self.loop:
            self._running = asyncio.create_task(self.loop.run())
            self._upkeep = asyncio.create_task(_every(SECOND, self._keep_up, "looking for damage", SECOND))
        if self.config.ticking:
            self._chores.append(
                asyncio.create_task(_every(SECOND, self.file_watcher.keep_looking, "looking for files"))
            )
            period = max(SECOND, min(HOUR, self.config.retention_ms // 4))
            self._chores.append(
                asyncio.create_task(_every(period, self.retention.prune, "pruning history", 2 * MINUTE))
            )
        if self.worker_setup and self.config.work == "any":
            self.worker_setup.warm()
            self._chores.append(
                asyncio.create_task(_every(10 * MINUTE, self.worker_setup.tidy, "removing scratch folders"))
            )

    def stop_taking_work(self) -> None:
        for chore in self._chores:
            chore.cancel()
        self.file_watcher.stop()
        if self.loop:
            self._leaving.instance_id = self.loop.instance.id
            self.loop.stages = [stage for stage in self.loop.stages if isinstance(stage, StoreWatch)]
            self.loop.stop_taking_work()

    async def finish_steps(self) -> None:
        """After `stop_taking_work`: however long they take. Then its lease ends, though it still answers requests."""
        if loop := self.loop:
            await _between_passes(loop)
            if loop.worker and loop.worker.executing:
                log.info("the old process %d is finishing %d steps", os.getpid(), len(loop.worker.executing))
            while loop.worker and loop.worker.executing:
                await asyncio.sleep(0.1)
        await asyncio.shield(self._retired())

    async def drain(self) -> None:
        """Take no new work, and give running steps the grace period."""
        self.closing.set()
        self.stop_taking_work()
        loop, worker = self.loop, self.loop and self.loop.worker
        if loop:
            loop.stages = []
        if loop and worker:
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
        await self._retired()
        self.engine.slow_work.close()
        self.artifacts.close()
        self._searches.close()
        self.store.close()
        await self.database.close()

    def _retired(self) -> asyncio.Task[None]:
        self._retiring = self._retiring or asyncio.create_task(self._retire())
        return self._retiring

    async def _retire(self) -> None:
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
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

    async def _keep_up(self) -> None:
        self.keep_folders()
        if self.config.schedule_store:  # the database's own file is looked at in every transaction
            await self.check_stores()

    def _check_at_start(self, tx: Tx) -> None:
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
