"""Schedules in the same database, and the same transactions, as everything else."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, false, func, select

from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter, StaleSchedule
from onbeat.storage.sql import among, earliest
from onbeat.storage.statements import Delete, Insert, Prepared, Update, columns_of
from onbeat.storage.tables import schedules as table
from onbeat.storage.transaction import Tx

_INSERT = Insert(table, settings="settings_json")
_AS_READ = ["id", "revision"]
_UPDATE = Update(table, keys=_AS_READ, settings="settings_json", revision="next_revision")
_ADVANCE = Update(
    table, ["deadline", "due_at", "decided_through", "planned_at", "revision"], _AS_READ, revision="next_revision"
)
_DELETE = Delete(table)
_SCHEDULES = select(*columns_of(Schedule, table, settings="settings_json"))
_BY_ID = Prepared(_SCHEDULES.where(among(table.c.id, "ids")), Schedule)
_BY_NAME = Prepared(select(table.c.name, table.c.id).where(among(table.c.name, "names")))
_DUE = Prepared(
    _SCHEDULES.where(table.c.due_at <= bindparam("now")).order_by(table.c.due_at, table.c.id).limit(bindparam("most")),
    Schedule,
)
_NEXT_DUE = Prepared(earliest(table.c.due_at))
_LAST_CHARACTER = "\U0010ffff"


class SqlScheduleStore:
    def add(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        tx.save(_INSERT, schedules)

    def get(self, tx: Tx, ids: Collection[str]) -> list[Schedule]:
        return list(tx.rows(_BY_ID, ids=list(ids))) if ids else []

    def ids_by_name(self, tx: Tx, names: Collection[str]) -> dict[str, str]:
        return dict(tx.rows(_BY_NAME, names=list(names)))

    def ids_by_prefix(self, tx: Tx, prefix: str, limit: int) -> list[str]:
        return list(tx.scalars(select(table.c.id).where(_starts_with(table.c.id, prefix)).limit(limit)))

    def select(self, tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Schedule]:
        c = table.c
        # Few schedules are due, so those are found by their own index and sorted, and not met along the serial's.
        order = c.serial + 0 if wanted.due else c.serial
        query = select(c.id).order_by(order.desc()).limit(limit)
        for column in (c.kind, c.enabled, c.target, c.narrow_key):
            if (value := getattr(wanted, column.name)) is not None:
                query = query.where(column == value)
        if wanted.kinds is not None:
            query = query.where(c.kind.in_(wanted.kinds))
        if wanted.due is not None:
            query = query.where(c.due_at <= tx.now if wanted.due else ~func.coalesce(c.due_at <= tx.now, false()))
        if wanted.tag is not None:
            # Unlike LIKE, REPLACE minds letter case on every database.
            without = func.replace(c.tags, f"\n{wanted.tag}\n", "")
            query = query.where(func.length(without) < func.length(c.tags))
        if wanted.text is not None:
            has_id = _starts_with(c.id, wanted.id_prefix) if wanted.id_prefix else false()
            query = query.where(c.search.contains(wanted.text.casefold(), autoescape=True) | has_id)
        if wanted.source is not None:
            query = query.where(_starts_with(c.source, wanted.source))
        if wanted.planned_after is not None:
            query = query.where(c.planned_at > wanted.planned_after)
        if wanted.named is not None:
            query = query.where(c.name.is_not(None) if wanted.named else c.name.is_(None))
        if before is not None:
            query = query.where(c.serial < before)
        # Ids first: asked for whole rows, SQLite would fetch each one before it looks at the filter.
        return sorted(self.get(tx, tx.scalars(query)), key=lambda schedule: -schedule.serial)

    def update(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        _swap(tx, _UPDATE, schedules)

    def delete(self, tx: Tx, ids: Collection[str]) -> None:
        tx.write_many(_DELETE, [(schedule_id,) for schedule_id in ids])

    def due(self, tx: Tx, limit: int) -> list[Schedule]:
        return list(tx.rows(_DUE, now=tx.now, most=limit))

    def claim_due(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        _swap(tx, _ADVANCE, schedules)

    def next_due_at(self, tx: Tx) -> int | None:
        at: int | None = tx.scalar(_NEXT_DUE)
        return at

    def ping(self, tx: Tx) -> None:
        self.next_due_at(tx)

    def close(self) -> None:
        """The database is closed by its owner."""


def _starts_with(column: Any, prefix: str) -> Any:
    return column.between(prefix, prefix + _LAST_CHARACTER)


def _swap(tx: Tx, statement: Update, schedules: Sequence[Schedule]) -> None:
    if tx.save(statement, schedules).count != len(schedules):
        raise StaleSchedule
