"""Which ready steps a worker takes next."""

from collections.abc import Callable, Collection
from heapq import nsmallest
from typing import Protocol

from sqlalchemy import bindparam, select

from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.state import Run, StepState, serves
from onbeat.storage.sql import among
from onbeat.storage.tables import steps

_READY = (
    select(steps.c.run_id, steps.c.step, steps.c.item)
    .where(steps.c.lane == bindparam("lane"), steps.c.run_id >= bindparam("floor"))
    .order_by(steps.c.run_id, steps.c.step, steps.c.item)
    .limit(bindparam("most"))
)
_READY_OF_RUNS = _READY.where(among(steps.c.run_id, "run_ids"))


class Source(Protocol):
    def take(self, batch: Runs, most: int) -> list[tuple[Run, StepState]]:
        """Up to `most` steps that are ready."""


class Provided:
    """Every step whose capabilities this worker provides, oldest run first."""

    def __init__(self, capabilities: Collection[str]) -> None:
        self.capabilities = set(capabilities)

    def accepts(self, lane: str) -> bool:
        return serves(self.capabilities, lane)

    def take(self, batch: Runs, most: int) -> list[tuple[Run, StepState]]:
        return oldest_ready(batch, most, self.accepts)


class Family(Provided):
    """Only the runs in `run_ids`, and their children."""

    def __init__(self, capabilities: Collection[str]) -> None:
        super().__init__(capabilities)
        self.run_ids: set[str] = set()

    def take(self, batch: Runs, most: int) -> list[tuple[Run, StepState]]:
        self.run_ids.update(run.id for run in batch.store.changed_runs if run.parent_id in self.run_ids)
        return oldest_ready(batch, most, self.accepts, self.run_ids)


def oldest_ready(
    batch: Runs, most: int, accepts: Callable[[str], bool], only: set[str] | None = None
) -> list[tuple[Run, StepState]]:
    fresh = batch.progress.ready
    accepted = {lane for lane in {state.lane for state in fresh} if lane and accepts(lane)}
    keys = {
        (state.run_id, state.step, state.item)
        for state in fresh
        if state.lane in accepted and (only is None or state.run_id in only)
    }
    for lane in list(filter(accepts, batch.wakeups.lanes)):
        floor = batch.wakeups.floors.get(lane, "")
        if only is not None:
            rows = batch.tx.rows(_READY_OF_RUNS, lane=lane, floor=floor, most=most, run_ids=list(only))
        elif rows := batch.tx.rows(_READY, lane=lane, floor=floor, most=most):
            batch.wakeups.floors[lane] = rows[0].run_id
        else:
            batch.wakeups.lanes.discard(lane)
        keys.update(map(tuple, rows))
    chosen = nsmallest(most, keys)
    runs = batch.store.load(key[0] for key in chosen)
    # A stored step may have been cancelled earlier in this transaction.
    return [
        (runs[run_id], state)
        for run_id, step, item in chosen
        if (state := runs[run_id].state(step, item)) and state.lane
    ]
