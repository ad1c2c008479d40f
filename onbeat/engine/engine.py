"""The engine's parts. Runs are submitted and changed through a transaction's `batch`."""

import asyncio
from functools import partial
from pathlib import Path

from onbeat.engine.admission.lifecycle import Batch
from onbeat.engine.events.handlers import Event, handlers_on, raise_event
from onbeat.engine.events.payloads import make_event
from onbeat.engine.execution.leases import dead_neighbours, has_dead_neighbours, retire
from onbeat.engine.runs.body import Bodies
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.state import Run
from onbeat.secrets.vault import Secrets
from onbeat.storage.database import Database
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows

_ENDINGS = {"succeeded": "succeeded", "failed": "failed", "cancelled": "was cancelled"}


class Engine:
    def __init__(self, database: Database, work_folder: Path, secrets: Secrets, lease_ms: int) -> None:
        self.lease_ms = lease_ms
        self.database = database
        self.work_folder = work_folder
        self.hooks = Hooks()
        self.workflows = Workflows()
        self.bodies = Bodies(self.workflows)
        self.secrets = secrets
        self.hooks.on_ended.append(self._raise_run_events)

    def batch(self, tx: Tx) -> Batch:
        return tx.local(self._new_batch)

    def _new_batch(self, tx: Tx) -> Batch:
        return Batch(tx, self.hooks, self.workflows, self.secrets.vault(tx))

    def raise_event(self, tx: Tx, event: Event) -> None:
        raise_event(self.batch(tx), self.bodies, event)

    def _raise_run_events(self, tx: Tx, ended: list[Run]) -> None:
        observed = {status for status in _ENDINGS if handlers_on(tx, f"run.{status}")}
        runs = [run for run in ended if run.status in observed and not run.context.quiet] if observed else []
        schedules = self.hooks.describe_schedules(tx, {run.schedule_id for run in runs if run.schedule_id})
        for run in runs:
            schedule = schedules.get(run.schedule_id) if run.schedule_id else None
            event = make_event(
                tx, f"run.{run.status}", _ENDINGS[run.status], schedule=schedule, run=run, reason=run.error
            )
            self.raise_event(tx, event)

    async def recover(self) -> None:
        """Deal with what dead processes of this home left behind."""

        def retire_dead() -> None:
            with dead_neighbours(self.work_folder) as dead:
                for instance_id in dead:
                    self.database.transact(partial(self._retire, instance_id))

        if has_dead_neighbours(self.work_folder):
            await asyncio.to_thread(retire_dead)

    def _retire(self, instance_id: str, tx: Tx) -> None:
        retire(self.batch(tx), instance_id, "onbeat crashed or was killed")
