"""The engine's parts. Runs are submitted and changed through `Runs.of(tx)`."""

import asyncio
from functools import partial
from pathlib import Path

from onbeat.audit.recording import record
from onbeat.engine.events.run_events import raise_handler_failures, raise_run_events, raise_waiting_events
from onbeat.engine.execution.leases import dead_neighbours, has_dead_neighbours, retire
from onbeat.engine.execution.waking import Waker
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.peers import Peers
from onbeat.engine.runs.reuse import reused_runs
from onbeat.engine.runs.slow_work import SlowWork
from onbeat.engine.runs.state import Run
from onbeat.secrets.vault import Secrets
from onbeat.storage.database import Database
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows


class Engine:
    def __init__(self, database: Database, work_folder: Path, secrets: Secrets, lease_ms: int) -> None:
        self.lease_ms = lease_ms
        self.database = database
        self.work_folder = work_folder
        self.hooks = Hooks()
        self.workflows = Workflows()
        self.secrets = secrets
        secrets.on_change.append(lambda tx, name, action: record(tx, "secret", name, action))
        self.waker = Waker(database.watcher)
        self.slow_work = database.services[SlowWork] = SlowWork(database)
        self.hooks.on_ended += (raise_run_events, raise_handler_failures, self._forget_slow_work)
        self.hooks.on_asked.append(raise_waiting_events)
        self.hooks.runs_to_keep.append(reused_runs)
        self.hooks.on_work.append(self.waker.on_work)
        database.services.update({Waker: self.waker, Peers: Peers(database.clock, lease_ms)})
        database.services.update({Engine: self, Hooks: self.hooks, Workflows: self.workflows, Secrets: secrets})

    async def recover(self) -> None:
        """Deal with what dead processes of this home left behind."""

        def retire_dead() -> None:
            with dead_neighbours(self.work_folder) as dead:
                for instance_id in dead:
                    self.database.transact(partial(self._retire, instance_id))

        if has_dead_neighbours(self.work_folder):
            await asyncio.to_thread(retire_dead)

    def _forget_slow_work(self, tx: Tx, ended: list[Run]) -> None:
        tx.after_commit.append(partial(self.slow_work.forget, (run.id for run in ended)))

    def _retire(self, instance_id: str, tx: Tx) -> None:
        retire(tx, instance_id, "onbeat crashed or was killed")
