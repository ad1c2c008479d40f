"""Finds queued and running runs by their labels, including what this transaction has not yet written."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import select

from onbeat.engine.admission.lifecycle import Runs
from onbeat.storage.sql import among
from onbeat.storage.tables import runs


class LiveRun(Struct, frozen=True, gc=False):
    id: str
    origin: str
    status: str
    scheduled_at: int | None


_BY_LABEL = {
    label: select(runs.c[label], runs.c.id, runs.c.origin, runs.c.status, runs.c.scheduled_at).where(
        runs.c.finished_at.is_(None), runs.c[label].is_not(None), among(runs.c[label], "values")
    )
    for label in ("schedule_id", "target")
}


def live_runs(batch: Runs, label: str, values: Collection[str]) -> defaultdict[str, list[LiveRun]]:
    """The live runs for each of `values` of `label`, which is `schedule_id` or `target`."""
    found: defaultdict[str, list[LiveRun]] = defaultdict(list)
    if not values:
        return found
    unwritten = {run.id: run for run in batch.store.changed_runs}
    for value, *row in batch.tx.rows(_BY_LABEL[label], values=list(values)):
        if row[0] not in unwritten:
            found[value].append(LiveRun(*row))
    for run in unwritten.values():
        if run.finished_at is None and (value := getattr(run, label)) in values:
            found[value].append(LiveRun(run.id, run.origin, run.status, run.scheduled_at))
    return found
