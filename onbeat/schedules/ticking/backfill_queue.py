"""The deadlines that a backfill has yet to start. Many share a row, so that one short turn stores any backfill."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import select

from onbeat.core.batches import batches
from onbeat.core.values import from_json, to_json
from onbeat.storage.statements import Insert, Rows
from onbeat.storage.tables import backfill_deadlines
from onbeat.storage.transaction import Tx

_PER_ROW = 200
_INSERT = Insert(backfill_deadlines)
_queue = backfill_deadlines.c
_PACKED = select(_queue.scheduled_at, _queue.later).order_by(_queue.scheduled_at)


def pack(deadlines: Sequence[int]) -> Rows:
    parts = batches(deadlines, _PER_ROW)
    return [(first, to_json([each - first for each in later]) if later else None) for first, *later in parts]


def _unpack(packed: Iterable[Any]) -> list[int]:
    return [first + distance for first, later in packed for distance in (0, *from_json(later or "[]"))]


def add(tx: Tx, backfill_id: str, packed: Rows) -> None:
    tx.write_many(_INSERT, [(backfill_id, *row) for row in packed])


def take(tx: Tx, backfill_id: str, most: int) -> list[int]:
    """Some of the oldest, which leave the queue."""
    mine = _queue.backfill_id == backfill_id
    found = _unpack(tx.rows(_PACKED.where(mine).limit(most // _PER_ROW + 1)))
    if found:
        tx.write(backfill_deadlines.delete().where(mine, _queue.scheduled_at <= found[-1]))
        add(tx, backfill_id, pack(found[most:]))
    return found[:most]


def holds_all(tx: Tx, backfill_id: str, deadlines: list[int]) -> bool:
    packed = tx.rows(_PACKED.where(_queue.backfill_id == backfill_id))
    return tx.wait_for(lambda: set(_unpack(packed)).issuperset(deadlines))


def clear(tx: Tx, backfill_id: str) -> None:
    tx.write(backfill_deadlines.delete().where(_queue.backfill_id == backfill_id))
