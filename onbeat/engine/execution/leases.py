"""Who is alive, and what becomes of the steps of a process that is not."""

import fcntl
import logging
import os
import shutil
import socket
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sqlalchemy import ColumnElement, bindparam, exists, select, union

from onbeat.core.clock import SECOND
from onbeat.core.folders import opened_folder
from onbeat.core.home import is_open_as
from onbeat.core.ids import random_id
from onbeat.core.values import to_json
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.claims import OWNED
from onbeat.engine.execution.reports import Report, apply_all_of, apply_report
from onbeat.engine.runs.peers import Peers, Resource
from onbeat.engine.runs.results import Failure
from onbeat.nodes.process_registry import kill_survivors
from onbeat.nodes.protocol import STOPPED
from onbeat.storage.sql import DatabaseNow
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import instances, live_steps
from onbeat.storage.transaction import Tx
from onbeat.workflows.kinds.registry import kind_of

log = logging.getLogger("onbeat")

LEASE_MS = 20 * SECOND
_c = instances.c
_EXPIRED = Prepared(
    union(
        select(_c.id).where(_c.seen_at < DatabaseNow() - bindparam("lease_ms")),
        # A claim may have crossed the end of its worker's lease.
        select(live_steps.c.owner).where(live_steps.c.owner.is_not(None), ~exists().where(_c.id == live_steps.c.owner)),
    )
)
_RENEW = Prepared(
    instances.update()
    .where(_c.id == bindparam("instance"))
    .values(
        ticking=bindparam("ticks"),
        slots=bindparam("all_slots"),
        provides=bindparam("provided"),
        short_of=bindparam("lacking"),
        seen_at=DatabaseNow(),
    )
)
_IS_LISTED = Prepared(select(_c.id).where(_c.id == bindparam("instance")))


class Instance:
    """This process. It holds a lock on a folder in the home, which the system frees when it dies.

    Only it makes that folder, and locks it first. So an unlocked one proves a death, and a missing one proves nothing.
    """

    def __init__(self, work_folder: Path, started_at: int, *, ticking: bool) -> None:
        self.id = random_id("inst")
        self.folder = work_folder / "instances" / self.id
        self.processes_folder = _processes_folder(self.folder)
        self.ticking = ticking
        self._started_at = started_at
        self._lock = self._make_folder()

    def keep_folder(self) -> None:
        if not is_open_as(self.folder, self._lock):
            lost, self._lock = self._lock, self._make_folder()
            os.close(lost)

    def _make_folder(self) -> int:
        unlisted = self.folder.with_name("." + self.id)
        unlisted.mkdir(parents=True, exist_ok=True)
        lock = os.open(unlisted, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            unlisted.rename(self.folder)
        except OSError:
            os.close(lock)
            raise
        return lock

    def renew(self, tx: Tx, slots: int, provides: Collection[str], short_of: Resource | None) -> None:
        provided = to_json(sorted(provides))
        values = {"ticks": self.ticking, "all_slots": slots, "provided": provided, "lacking": short_of}
        if not tx.later(_RENEW, incidental=True, instance=self.id, **values).count:
            tx.write(
                instances.insert().values(seen_at=DatabaseNow()),
                id=self.id,
                host=socket.gethostname(),
                pid=os.getpid(),
                ticking=self.ticking,
                slots=slots,
                provides=provided,
                short_of=short_of,
                started_at=self._started_at,
            )
        tx.service(Peers).look_again()

    def is_listed(self, tx: Tx) -> bool:
        return bool(tx.rows(_IS_LISTED, instance=self.id))

    def close(self, *, retired: bool) -> None:
        """A folder that is left behind tells the next process to recover this one's steps."""
        if retired:
            _remove_folders(self.folder)
        os.close(self._lock)


def _processes_folder(folder: Path) -> Path:
    """Apart from the locked folder, because whatever needs it makes it again."""
    return folder.parent.with_name("processes") / folder.name


def _remove_folders(folder: Path) -> None:
    for each in (_processes_folder(folder), folder):
        shutil.rmtree(each, ignore_errors=True)


def has_dead_neighbours(work_folder: Path) -> bool:
    with _unowned_folders(work_folder) as folders:
        return bool(folders)


@contextmanager
def dead_neighbours(work_folder: Path) -> Iterator[list[str]]:
    """The instances in this home that are proven dead, once their surviving processes have been killed."""
    with _unowned_folders(work_folder) as folders:
        for folder in folders:
            kill_survivors(_processes_folder(folder))
            kill_survivors(folder / "processes")  # where 0.1.0 kept its record
        yield [folder.name for folder in folders]
        for folder in folders:
            _remove_folders(folder)


@contextmanager
def _unowned_folders(work_folder: Path) -> Iterator[list[Path]]:
    with ExitStack() as locks:
        folders = []
        for folder in (work_folder / "instances").glob("inst-*"):
            with suppress(BlockingIOError, FileNotFoundError):
                fcntl.flock(locks.enter_context(opened_folder(folder)), fcntl.LOCK_EX | fcntl.LOCK_NB)
                folders.append(folder)
        yield folders


def holds_lease(lease_ms: int) -> ColumnElement[bool]:
    """The condition that a row of `instances` is a live process."""
    return instances.c.seen_at > DatabaseNow() - lease_ms


def take_expired_leases(tx: Tx, lease_ms: int) -> None:
    for instance_id in tx.scalars(_EXPIRED, lease_ms=lease_ms):
        log.warning("instance %s stopped answering; its steps are taken back", instance_id)
        retire(tx, instance_id, "its worker stopped answering")


def retire(tx: Tx, instance_id: str, cause: str) -> None:
    """End an instance's lease. What it has reported stands, and whatever it reports from now on is rejected."""
    tx.write(instances.delete().where(_c.id == instance_id))
    tx.service(Peers).look_again()
    apply_all_of(tx, instance_id)
    runs = Runs.of(tx)
    owned = [claim.attempt for claim in tx.rows(OWNED, owner=instance_id)]
    apply_report(tx, instance_id, Report(begun=[(attempt, tx.now) for attempt in owned]))
    known = runs.store.load(attempt.run_id for attempt in owned)
    for attempt in owned:
        run = known[attempt.run_id]
        state = run.state(attempt.step, attempt.item)
        if state is None or not state.is_held_for(instance_id, attempt):
            continue
        step = run.graph.by_id.get(attempt.step)
        if not (step and kind_of(step.kind).only_asks_engine):
            runs.answer(run, state, Failure(f"interrupted: {cause} while this step ran"))
            continue
        state.attempts -= 1  # it has had no effect
        if state.stopping:
            runs.answer(run, state, Failure(STOPPED))
        else:
            runs.progress.make_ready(run, step, state)
