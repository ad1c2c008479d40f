"""Schedules in Redis: one hash of records, and sorted sets to find them by."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import func, select

from onbeat.core.batches import batches
from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.redis_link import Change, Link
from onbeat.storage.address import Address
from onbeat.storage.sql import among
from onbeat.storage.tables import schedule_states, ticks
from onbeat.storage.transaction import Tx

_decode = msgspec.json.Decoder(Schedule).decode
_encode = msgspec.json.encode
_SERIAL_DIGITS = 16  # the sorted sets hold handles: a serial of this width, then the id
_ABOVE_ALL = b"\xff"
_SMALLEST_PAGE = 200
_LAST_TICKS = select(
    schedule_states.c.schedule_id,
    select(func.max(ticks.c.scheduled_at))
    .where(ticks.c.schedule_id == schedule_states.c.schedule_id)
    .scalar_subquery(),
).where(among(schedule_states.c.schedule_id, "ids"))


class RedisScheduleStore:
    def __init__(self, address: Address) -> None:
        self._link = Link(address)
        self._keys = self._link.keys

    def add(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        self._link.write(tx, (Change(schedule.id, "", _encode(schedule)) for schedule in schedules))

    def get(self, tx: Tx, ids: Collection[str]) -> list[Schedule]:
        if not (wanted := list(ids)):
            return []
        if tx.writable:
            found = _decode_all(self._link.ask(tx, lambda redis: redis.hmget(self._keys.records, wanted)))
            _mind_recorded_ticks(tx, found)
            return found
        keys = self._keys
        records, noted, pending = self._link.ask(
            tx,
            lambda redis: (
                redis.pipeline().hmget(keys.records, wanted).hmget(keys.note, wanted).hget(keys.state, "pending")
            ).execute(),
        )
        if any(old is not None for old in noted) and not self._link.is_committed(tx, pending):
            records = [record if old is None else old for record, old in zip(records, noted, strict=True)]
        return _decode_all(records)

    def ids_by_name(self, tx: Tx, names: Collection[str]) -> dict[str, str]:
        wanted = list(names)
        found = self._link.ask(tx, lambda redis: redis.hmget(self._keys.names, wanted)) if wanted else []
        return {name: owner.decode() for name, owner in zip(wanted, found, strict=True) if owner}

    def ids_by_prefix(self, tx: Tx, prefix: str, limit: int) -> list[str]:
        return [found.decode() for found in self._starting_with(tx, self._keys.ids, prefix, limit)]

    def select(self, tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Schedule]:
        below = _ABOVE_ALL if before is None else b"%0*d" % (_SERIAL_DIGITS, before)
        pages = self._candidates(tx, wanted, below, max(limit, _SMALLEST_PAGE))
        found = (schedule for page in pages for schedule in self._by_handle(tx, page))
        return list(islice((schedule for schedule in found if wanted.matches(schedule, tx.now)), limit))

    def update(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        self._link.write(tx, map(_revised, schedules))

    def delete(self, tx: Tx, ids: Collection[str]) -> None:
        self._link.write(tx, (Change(schedule_id, "", b"") for schedule_id in ids))

    def due(self, tx: Tx, limit: int) -> list[Schedule]:
        handles = self._link.ask(tx, lambda redis: redis.zrangebyscore(self._keys.due, "-inf", tx.now, 0, limit))
        return self._by_handle(tx, handles)

    def claim_due(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        self._link.write(tx, map(_revised, schedules), is_edit=False)

    def next_due_at(self, tx: Tx) -> int | None:
        keys = self._keys
        first, noted = self._link.ask(
            tx, lambda redis: redis.pipeline().zrange(keys.due, 0, 0, withscores=True).hkeys(keys.note).execute()
        )
        times = [int(at) for _, at in first]
        if not tx.writable:  # a writer has settled any note but its own
            times += (s.due_at for s in self.get(tx, [key.decode() for key in noted]) if s.due_at is not None)
        return min(times, default=None)

    def ping(self, tx: Tx) -> None:
        self._link.ping(tx)

    def close(self) -> None:
        self._link.close()

    def _candidates(self, tx: Tx, wanted: Filter, below: bytes, size: int) -> Iterator[list[bytes]]:
        """Pages of handles, newest first, from the narrowest index that `wanted` can use."""
        keys, ask = self._keys, self._link.ask
        if wanted.target is not None:
            return self._walk(tx, keys.targets, wanted.target.encode() + b"\0", below, size)
        if wanted.source is not None:
            handles = [entry.rpartition(b"\0")[2] for entry in self._starting_with(tx, keys.sources, wanted.source, -1)]
        elif wanted.planned_after is not None:
            handles = ask(tx, lambda redis: redis.zrangebyscore(keys.planned, f"({wanted.planned_after}", "+inf"))
        elif wanted.due:
            handles = ask(tx, lambda redis: redis.zrangebyscore(keys.due, "-inf", tx.now))
        else:
            return self._walk(tx, keys.order, b"", below, size)
        handles = sorted((handle for handle in handles if handle < below), reverse=True)
        return batches(handles, size)

    def _walk(self, tx: Tx, index: str, group: bytes, below: bytes, size: int) -> Iterator[list[bytes]]:
        def next_page(redis: Any) -> Any:
            return redis.zrevrangebylex(index, b"(" + group + below, b"[" + group, 0, size)

        while page := [entry.removeprefix(group) for entry in self._link.ask(tx, next_page)]:
            yield page
            below = page[-1]

    def _starting_with(self, tx: Tx, index: str, prefix: str, limit: int) -> list[bytes]:
        start = b"[" + prefix.encode()
        return list(self._link.ask(tx, lambda redis: redis.zrangebylex(index, start, start + _ABOVE_ALL, 0, limit)))

    def _by_handle(self, tx: Tx, handles: list[bytes]) -> list[Schedule]:
        return self.get(tx, [handle[_SERIAL_DIGITS:].decode() for handle in handles])


def _revised(schedule: Schedule) -> Change:
    return Change(schedule.id, schedule.revision, _encode(replace(schedule, revision=schedule.next_revision)))


def _decode_all(records: Iterable[bytes | None]) -> list[Schedule]:
    return [_decode(record) for record in records if record]


def _mind_recorded_ticks(tx: Tx, schedules: list[Schedule]) -> None:
    """A Redis that restarts may forget its last writes. SQL still knows which deadlines were decided."""
    if due := {s.id: s for s in schedules if s.due_at is not None and s.due_at <= tx.now}:
        for schedule_id, last in tx.rows(_LAST_TICKS, ids=list(due)):
            due[schedule_id].decided_through = max(due[schedule_id].decided_through, last or 0)
