"""Who is alive, and what becomes of the steps of a process that is not."""

import fcntl
import logging
import os
import shutil
import socket
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import ColumnElement, bindparam, select

from onbeat.core.clock import SECOND
from onbeat.core.ids import random_id
from onbeat.core.values import to_json
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.worker import give_back, owned_steps
from onbeat.nodes.process_registry import kill_survivors
from onbeat.nodes.protocol import Failed
from onbeat.storage.sql import DatabaseNow
from onbeat.storage.tables import instances
from onbeat.storage.transaction import Tx
from onbeat.workflows.kinds.registry import kind_of

log = logging.getLogger("onbeat")

LEASE_MS = 20 * SECOND
_EXPIRED = select(instances.c.id).where(instances.c.seen_at < DatabaseNow() - bindparam("lease_ms"))


class Instance:
    """This process. It holds a lock on a folder in the home, which the system frees when it dies."""

    def __init__(self, work_folder: Path, started_at: int, *, ticking: bool) -> None:
        self.id = random_id("inst")
        self.folder = work_folder / "instances" / self.id
        self._started_at = started_at
        self._ticking = ticking
        unlisted = self.folder.with_name("." + self.id)
        unlisted.mkdir(parents=True)
        self._lock = os.open(unlisted, os.O_RDONLY)
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        unlisted.rename(self.folder)
        (self.folder / "processes").mkdir()

    def renew(self, tx: Tx, slots: int, provides: Collection[str]) -> None:
        tx.put(
            instances,
            id=self.id,
            host=socket.gethostname(),
            pid=os.getpid(),
            ticking=self._ticking,
            slots=slots,
            provides=to_json(sorted(provides)),
            started_at=self._started_at,
            seen_at=DatabaseNow(),
        )

    def is_listed(self, tx: Tx) -> bool:
        return tx.first(instances.select().where(instances.c.id == self.id)) is not None

    def close(self, *, retired: bool) -> None:
        """A folder that is left behind tells the next process to recover this one's steps."""
        if retired:
            shutil.rmtree(self.folder, ignore_errors=True)
        os.close(self._lock)


def has_dead_neighbours(work_folder: Path) -> bool:
    with _unowned_folders(work_folder) as folders:
        return bool(folders)


@contextmanager
def dead_neighbours(work_folder: Path) -> Iterator[list[str]]:
    """The instances in this home that are proven dead, once their surviving processes have been killed."""
    with _unowned_folders(work_folder) as folders:
        for folder in folders:
            kill_survivors(folder / "processes")
        yield [folder.name for folder in folders]
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _unowned_folders(work_folder: Path) -> Iterator[list[Path]]:
    folders, descriptors = [], []
    try:
        for folder in (work_folder / "instances").glob("inst-*"):
            try:
                descriptors.append(os.open(folder, os.O_RDONLY))
                fcntl.flock(descriptors[-1], fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, FileNotFoundError):
                continue
            folders.append(folder)
        yield folders
    finally:
        for descriptor in descriptors:
            os.close(descriptor)


def holds_lease(lease_ms: int) -> ColumnElement[bool]:
    """The condition that a row of `instances` is a live process."""
    return instances.c.seen_at > DatabaseNow() - lease_ms


def take_expired_leases(batch: Runs, lease_ms: int) -> None:
    for instance_id in batch.tx.scalars(_EXPIRED, lease_ms=lease_ms):
        log.warning("instance %s stopped answering; its steps are taken back", instance_id)
        retire(batch, instance_id, "its worker stopped answering")


def retire(batch: Runs, instance_id: str, cause: str) -> None:
    """End an instance's lease. Whatever it reports from now on is rejected."""
    rows = owned_steps(batch.tx, instance_id)
    runs = batch.store.load(row.run_id for row in rows)
    for row in rows:
        run = runs[row.run_id]
        state = run.state(row.step, row.item)
        if state is None or state.owner != instance_id:
            continue
        step = run.graph.by_id.get(row.step)
        if step and kind_of(step.kind).only_asks_engine:
            give_back(batch, run, state)
        else:
            batch.answer(run, state, Failed(f"interrupted: {cause} while this step ran"))
    batch.tx.write(instances.delete().where(instances.c.id == instance_id))
