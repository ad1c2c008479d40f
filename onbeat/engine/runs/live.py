"""Finds queued and running runs by their labels."""

from collections import defaultdict
from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import select

from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx


class LiveRun(Struct, frozen=True, gc=False):
    id: str
    origin: str
    status: str
    scheduled_at: int | None
    label: str = ""


_BY_LABEL = {
    label: Prepared(
        select(*(runs.c[label if field == "label" else field] for field in LiveRun.__struct_fields__)).where(
            runs.c.finished_at.is_(None), runs.c[label].is_not(None), among(runs.c[label], "values")
        ),
        LiveRun,
    )
    for label in ("schedule_id", "target")
}


def live_runs(tx: Tx, label: str, values: Collection[str]) -> defaultdict[str, list[LiveRun]]:
    """The live runs for each of `values` of `label`, which is `schedule_id` or `target`."""
    found: defaultdict[str, list[LiveRun]] = defaultdict(list)
    for run in tx.rows(_BY_LABEL[label], values=list(values)) if values else ():
        found[run.label].append(run)
    return found
