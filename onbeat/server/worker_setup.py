"""The worker of one process: its executor, and what it provides."""

import asyncio
import os
import shutil
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from onbeat.core.extras import require_extra
from onbeat.engine.engine import Engine
from onbeat.engine.execution.artifact_copies import ArtifactCopies
from onbeat.engine.execution.claims import Family, Source
from onbeat.engine.execution.executor import Inbox
from onbeat.engine.execution.file_calls import FileExecutor
from onbeat.engine.execution.local import LocalExecutor
from onbeat.engine.execution.pacing import Pacer
from onbeat.engine.execution.scratch import Scratch, scratch_root
from onbeat.engine.execution.signal_copies import SignalCopies
from onbeat.engine.execution.worker import Worker
from onbeat.engine.loop.loop import Loop
from onbeat.engine.runs.artifact_store import ArtifactStore
from onbeat.engine.runs.signals import CAPABILITY_PREFIX, Signal, known_signals
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.python.signals import SignalSource
from onbeat.nodes.registry import Nodes
from onbeat.server.config import Config
from onbeat.server.upcoming_jobs import UpcomingJobs
from onbeat.storage.address import Address
from onbeat.storage.transaction import Tx
from onbeat.workflows.kinds.registry import runnable_kinds

if TYPE_CHECKING:  # Celery is an extra, and slow to import
    from onbeat.engine.execution.celery.broker import Broker
    from onbeat.engine.execution.celery.consumer import Consumer
    from onbeat.engine.execution.celery.dispatcher import Dispatcher


class WorkerSetup:
    """It follows the loop's passes, so that signals applied later are picked up."""

    def __init__(self, config: Config, engine: Engine, loop: Loop, signal_files: Mapping[str, str]) -> None:
        self._config = config
        self._engine = engine
        self._loop = loop
        self._event_loop = asyncio.get_running_loop()
        self._signal_files = signal_files
        self._signals: dict[str, Signal] | None = None
        self._scratch = Scratch(scratch_root(config.work_folder))
        self._artifacts: ArtifactStore = engine.database.services[ArtifactStore]
        self._copies = ArtifactCopies(self._artifacts, config.work_folder / "artifacts")
        self._signal_copies = SignalCopies(engine.database, config.work_folder / "signals")
        self._nodes = Nodes(ProcessRegistry(loop.instance.processes_folder), runnable_kinds)
        self._source = (Family if config.work == "own" else Source)(config.provides)
        self._dispatcher = _dispatcher(config, engine) if config.executor == "celery" and config.ticking else None
        self._consumer: Consumer | None = None
        self._upcoming_jobs = UpcomingJobs(engine.database, self._nodes)
        if config.work != "none":
            inbox = Inbox(loop.wake)
            executor = FileExecutor(inbox, self._nodes, self._scratch, engine.slow_work, engine.database, self._copies)
            if config.executor == "celery":
                self._join_fleet(executor, inbox)
            else:
                loop.worker = Worker(
                    loop.instance.id, config.slots, self._source, executor, inbox, self._pacer(executor)
                )
            loop.announce(config.provides)
            loop.followers.append(self._follow_signals)
        if config.work == "any" and config.ticking:
            loop.on_due = self._upcoming_jobs.note_due

    def warm(self) -> None:
        self._nodes.warm()

    def adopt(self, run_id: str) -> None:
        """This process started the run."""
        if isinstance(self._source, Family):
            self._source.run_ids.add(run_id)
            self._loop.wake()

    def keep_folders(self) -> None:
        self._nodes.processes.keep_file()

    async def tidy(self) -> None:
        database = self._engine.database
        await self._scratch.sweep(database)
        await self._copies.sweep(database)
        await asyncio.to_thread(self._signal_copies.sweep, (await database.read(known_signals)).values())
        if not self._config.ticking:  # no server can reach its home
            await self._artifacts.prune(database.clock.now(), only_home=True)

    async def close(self) -> None:
        if self._loop.worker:
            self._loop.worker.pacer.close()
        for part in (self._upcoming_jobs, self._dispatcher, self._consumer, self._nodes):
            if part:
                await part.close()

    def _follow_signals(self, tx: Tx) -> None:
        signals = known_signals(tx)
        if signals is self._signals or signals == self._signals:
            return
        self._signals = signals
        files = dict(self._signal_files)
        # A separate worker loads what it was given or sent. A server also loads what is applied on its machine.
        if self._config.ticking or self._config.work == "own":
            files = {name: signal.source for name, signal in signals.items() if os.path.isfile(signal.source)} | files
        pythons = {name: signal.declaration.get("python") for name, signal in signals.items()}
        sources = {name: SignalSource(path, self._config.python or pythons.get(name)) for name, path in files.items()}
        sources = {name: self._sent_source(signal) for name, signal in signals.items() if signal.sent} | sources
        self._source.capabilities = {*self._config.provides, *(CAPABILITY_PREFIX + name for name in sources)}
        self._event_loop.call_soon_threadsafe(self._load, sources)

    def _sent_source(self, signal: Signal) -> SignalSource:
        """Its interpreter may have been that of the machine which applied it."""
        copy, python = self._signal_copies.of(signal), signal.declaration.get("python")
        return SignalSource(copy.path, self._config.python or (python and shutil.which(python)), copy)

    def _join_fleet(self, executor: LocalExecutor, inbox: Inbox) -> None:
        broker = _broker(self._config)
        from onbeat.engine.execution.celery.consumer import Consumer
        from onbeat.engine.execution.celery.offers import Offers

        config, loop = self._config, self._loop
        self._source = offers = Offers(config.provides, loop.wake)
        loop.worker = Worker(loop.instance.id, config.slots, offers, executor, inbox, self._pacer(executor))
        self._consumer = Consumer(broker, [*config.provides, *self._lanes_of(self._signal_files)], loop.worker, offers)

    def _lanes_of(self, signals: Iterable[str]) -> list[str]:
        return [f"{own} {CAPABILITY_PREFIX}{name}" for name in signals for own in self._config.provides]

    def _pacer(self, executor: LocalExecutor) -> Pacer:
        return Pacer(executor, self._loop.wake, self._loop.renew_soon)

    def _load(self, sources: dict[str, SignalSource]) -> None:
        self._nodes.load_signals(sources)
        if self._consumer:
            self._consumer.add_lanes(self._lanes_of(sources))
        if self._loop.worker and self._loop.worker.accepting:
            self._loop.announce(self._source.capabilities)


def _broker(config: Config) -> "Broker":
    require_extra("celery", "celery", "redis")
    from onbeat.engine.execution.celery.broker import Broker

    return Broker(Address("ONBEAT_BROKER", config.broker or ""))


def _dispatcher(config: Config, engine: Engine) -> "Dispatcher":
    broker = _broker(config)
    from onbeat.engine.execution.celery.dispatcher import Dispatcher

    return Dispatcher(broker, engine.database)
