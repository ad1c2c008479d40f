"""Each schedule's latest runs and ticks, which retention keeps however old they are."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from onbeat.engine.history.runs import SCHEDULE_TAG, find_runs
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.sql import among
from onbeat.storage.tables import runs, ticks
from onbeat.storage.transaction import Tx

KEPT = 20
_later = ticks.alias()
_FIRST_KEPT = (
    select(_later.c.scheduled_at)
    .where(_later.c.schedule_id == ticks.c.schedule_id)
    .order_by(_later.c.scheduled_at.desc())
    .offset(KEPT - 1)
    .limit(1)
    .correlate(ticks)
    .scalar_subquery()
)
# A deleted schedule keeps none.
IS_NOT_AMONG_LATEST = among(ticks.c.schedule_id, "deleted") | (ticks.c.scheduled_at < _FIRST_KEPT)


class LatestRuns:
    """For one sweep, on snapshots: a run that is not among them never will be again."""

    def __init__(self) -> None:
        self._first_kept: dict[str, str] = {}

    def __call__(self, tx: Tx, old: Sequence[Any]) -> set[str]:
        first_kept = self._first_kept
        for schedule_id in Schedules.of(tx).get(
            {row.schedule_id for row in old if row.schedule_id} - first_kept.keys()
        ):
            latest = find_runs(tx, [runs.c.id], with_tags=[SCHEDULE_TAG + schedule_id], limit=KEPT)
            first_kept[schedule_id] = latest[-1].id if len(latest) == KEPT else ""
        return {row.id for row in old if row.schedule_id in first_kept and row.id >= first_kept[row.schedule_id]}
