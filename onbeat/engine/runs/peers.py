"""The processes that hold leases, as a writer knows them: looked up now and then, beside other statements."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from msgspec import Struct
from sqlalchemy import select

from onbeat.core.clock import Clock
from onbeat.core.values import from_json
from onbeat.storage.sql import DatabaseNow
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import instances
from onbeat.storage.transaction import Reply, Tx

_REFRESH_MS, _STALE_MS = 500, 2_000

Resource = Literal["cpu", "memory", "descriptors"]


class Peer(Struct, frozen=True):
    id: str
    ticking: bool
    slots: int
    provides: set[str]
    short_of: Resource | None  # why its worker leaves steps queued
    seen_at: int
    silent_ms: int


_c = instances.c
_ALL = Prepared(
    select(_c.id, _c.ticking, _c.slots, _c.provides, _c.short_of, _c.seen_at, DatabaseNow() - _c.seen_at).order_by(
        _c.started_at
    ),
    Peer,
    {"provides": lambda text: set(from_json(text))},
)


class Peers:
    def __init__(self, clock: Clock, lease_ms: int) -> None:
        self._clock = clock
        self._lease_ms = lease_ms
        self._found: Sequence[Peer] = ()
        self._found_at: int | None = None

    def listed(self, tx: Tx) -> Sequence[Peer]:
        """Oldest first, including those whose lease has run out."""
        if not tx.writable:
            return tx.rows(_ALL)
        age = _STALE_MS if self._found_at is None else self._clock.monotonic() - self._found_at
        if age >= _STALE_MS:
            self._adopt(tx.later(_ALL))
        elif age >= _REFRESH_MS:
            tx.local(self._refresh)
        return self._found

    def alive(self, tx: Tx) -> list[Peer]:
        return [peer for peer in self.listed(tx) if peer.silent_ms < self._lease_ms]

    def _refresh(self, tx: Tx) -> None:
        tx.after_commit.append(partial(self._adopt, tx.later(_ALL)))

    def _adopt(self, reply: Reply) -> None:
        self._found, self._found_at = reply.rows, self._clock.monotonic()

    def look_again(self) -> None:
        self._found_at = None
