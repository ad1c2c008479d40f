"""The schedules' part in retention."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from sqlalchemy import bindparam, exists, select

from onbeat.core.ids import run_id_floor
from onbeat.engine.history.retention import BATCH
from onbeat.schedules.expectations import Expectations
from onbeat.schedules.history.latest import IS_NOT_AMONG_LATEST
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.backfill import ended_count
from onbeat.storage.database import Database
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete
from onbeat.storage.tables import backfills, deliveries, expectations, late_successes, runs, schedule_states, ticks
from onbeat.storage.transaction import Tx

_ROWS = 4 * BATCH
_SCHEDULE_IDS = (
    select(schedule_states.c.schedule_id)
    .where(schedule_states.c.schedule_id > bindparam("after"))
    .order_by(schedule_states.c.schedule_id)
    .limit(BATCH)
)
_IS_EXPECTED = exists().where(
    expectations.c.schedule_id == ticks.c.schedule_id,
    expectations.c.kind == "by",
    expectations.c.since == ticks.c.scheduled_at,
)
_MAY_BE_REPEATED = exists().where(
    deliveries.c.tick_at == ticks.c.scheduled_at, deliveries.c.schedule_id == ticks.c.schedule_id
)
_IS_DECIDED_LONG_AGO = (ticks.c.decided_at < bindparam("cutoff")) & (ticks.c.outcome != "held")
_OLD = {
    Delete(table): select(*table.primary_key)
    .where(among(table.c.schedule_id, "ids"), table.c.scheduled_at < bindparam("cutoff"), *conditions)
    .where(~exists().where(runs.c.id == table.c.run_id))
    .limit(_ROWS)
    for table, conditions in (
        (ticks, (_IS_DECIDED_LONG_AGO, IS_NOT_AMONG_LATEST, ~_MAY_BE_REPEATED, ~_IS_EXPECTED)),
        (late_successes, ()),
    )
}


def runs_to_keep(tx: Tx, old: Sequence[Any]) -> set[str]:
    """Each schedule's latest success, and the runs of ticks that are yet to be judged late or not."""
    ids = {row.schedule_id for row in old if row.schedule_id}
    existing, found = Schedules.of(tx).get(ids), ScheduleStates.of(tx).load(ids)
    kept = {run_id for schedule_id in existing if (run_id := found[schedule_id].success_run_id)}
    if expecting := [schedule.id for schedule in existing.values() if schedule.settings.expect_by]:
        first = {key: run_id_floor(at) for key, at in Expectations.of(tx).oldest_ticks(expecting).items()}
        kept.update(row.id for row in old if row.schedule_id in first and row.id >= first[row.schedule_id])
    return kept


async def prune_ticks(database: Database, cutoff: int) -> None:
    def prune(after: str, tx: Tx) -> str | None:
        ids = list(tx.scalars(_SCHEDULE_IDS, after=after))
        deleted = list(set(ids) - Schedules.of(tx).get(ids).keys())
        is_done = True
        for statement, query in _OLD.items():
            rows = [tuple(row) for row in tx.rows(query, ids=ids, cutoff=cutoff, deleted=deleted)]
            tx.write_many(statement, rows)
            found = ScheduleStates.of(tx).load({row[0] for row in rows})
            for schedule_id, deadline, *_ in rows:
                found[schedule_id].pruned_through = max(deadline, found[schedule_id].pruned_through or 0)
            is_done = is_done and len(rows) < _ROWS
        if not is_done:
            return after
        if deleted:
            ScheduleStates.of(tx).delete_unused(deleted)
        return ids[-1] if len(ids) == BATCH else None

    position: str | None = ""
    while position is not None:
        position = await database.write(partial(prune, position))
    finished = ended_count(backfills.c) >= backfills.c.total
    await database.write(lambda tx: tx.write(backfills.delete().where(backfills.c.created_at < cutoff, finished)))


async def graphs_in_use(database: Database) -> set[str | None]:
    found: set[str | None] = set()
    before = None
    while page := await database.read(lambda tx: Schedules.of(tx).page(Filter(), before, _ROWS)):  # noqa: B023
        found.update(schedule.settings.body.graph_id for schedule in page)
        before = page[-1].serial
    return found
