"""Schedules in the same database, and the same transactions, as everything else."""

from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import bindparam, false, func, select

from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter, StaleSchedule
from onbeat.storage.bulk import Delete, Insert, Rows, Update
from onbeat.storage.sql import among, earliest
from onbeat.storage.tables import schedules as table
from onbeat.storage.transaction import Tx

_COLUMNS = table.c.keys()
_REVISION = _COLUMNS.index("revision")
_INSERT = Insert(table)
_UPDATE = Update(table, [name for name in _COLUMNS[1:] if name != "revision"] + ["revision"], ["id", "revision"])
_ADVANCE = Update(table, ["deadline", "due_at", "decided_through", "planned_at", "revision"], ["id", "revision"])
_DELETE = Delete(table)
_BY_ID = table.select().where(among(table.c.id, "ids"))
_BY_NAME = select(table.c.name, table.c.id).where(among(table.c.name, "names"))
_DUE = (
    table.select()
    .where(table.c.due_at <= bindparam("now"))
    .order_by(table.c.due_at, table.c.id)
    .limit(bindparam("most"))
)
_NEXT_DUE = earliest(table.c.due_at)
_LAST_CHARACTER = "\U0010ffff"


class SqlScheduleStore:
    def add(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        tx.write_many(_INSERT, list(map(astuple, schedules)))

    def get(self, tx: Tx, ids: Collection[str]) -> list[Schedule]:
        return [Schedule(*row) for row in tx.rows(_BY_ID, ids=list(ids))]

    def ids_by_name(self, tx: Tx, names: Collection[str]) -> dict[str, str]:
        return dict(tx.rows(_BY_NAME, names=list(names)))

    def ids_by_prefix(self, tx: Tx, prefix: str, limit: int) -> list[str]:
        return list(tx.scalars(select(table.c.id).where(_starts_with(table.c.id, prefix)).limit(limit)))

    def select(self, tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Schedule]:
        c = table.c
        # Few schedules are due, so those are found by their own index and sorted, and not met along the serial's.
        order = c.serial + 0 if wanted.due else c.serial
        query = select(c.id).order_by(order.desc()).limit(limit)
        for column, value in ((c.kind, wanted.kind), (c.enabled, wanted.enabled), (c.target, wanted.target)):
            if value is not None:
                query = query.where(column == value)
        if wanted.due is not None:
            query = query.where(c.due_at <= tx.now if wanted.due else ~func.coalesce(c.due_at <= tx.now, false()))
        if wanted.tag is not None:
            # Unlike LIKE, REPLACE minds letter case on every database.
            without = func.replace(c.tags, f"\n{wanted.tag}\n", "")
            query = query.where(func.length(without) < func.length(c.tags))
        if wanted.text is not None:
            query = query.where(c.search.contains(wanted.text.casefold(), autoescape=True))
        if wanted.source is not None:
            query = query.where(_starts_with(c.source, wanted.source))
        if wanted.planned_after is not None:
            query = query.where(c.planned_at > wanted.planned_after)
        if before is not None:
            query = query.where(c.serial < before)
        # Ids first: asked for whole rows, SQLite would fetch each one before it looks at the filter.
        return sorted(self.get(tx, tx.scalars(query)), key=lambda schedule: -schedule.serial)

    def update(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        rows = [
            (*row[1:_REVISION], *row[_REVISION + 1 :], row[_REVISION] + 1, row[0], row[_REVISION])
            for row in map(astuple, schedules)
        ]
        _swap(tx, _UPDATE, rows)

    def delete(self, tx: Tx, ids: Collection[str]) -> None:
        tx.write_many(_DELETE, [(schedule_id,) for schedule_id in ids])

    def due(self, tx: Tx, limit: int) -> list[Schedule]:
        return [Schedule(*row) for row in tx.rows(_DUE, now=tx.now, most=limit)]

    def claim_due(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        rows = [
            (s.deadline, s.due_at, s.decided_through, s.planned_at, s.revision + 1, s.id, s.revision) for s in schedules
        ]
        _swap(tx, _ADVANCE, rows)

    def next_due_at(self, tx: Tx) -> int | None:
        at: int | None = tx.scalar(_NEXT_DUE)
        return at

    def ping(self, tx: Tx) -> None:
        self.next_due_at(tx)

    def close(self) -> None:
        """The database is closed by its owner."""


def _starts_with(column: Any, prefix: str) -> Any:
    return column.between(prefix, prefix + _LAST_CHARACTER)


def _swap(tx: Tx, statement: Update, rows: Rows) -> None:
    if tx.write_many(statement, rows) != len(rows):
        raise StaleSchedule
