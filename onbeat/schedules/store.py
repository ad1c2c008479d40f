"""The public protocol for keeping schedules. Ticks and runs always stay in SQL."""

from collections.abc import Collection, Sequence
from typing import Protocol

from msgspec import Struct

from onbeat.schedules.model import Schedule
from onbeat.storage.transaction import Tx


class Filter(Struct, frozen=True):
    """A field that is None lets every schedule through."""

    kind: str | None = None
    enabled: bool | None = None
    due: bool | None = None  # at the transaction's `now`
    tag: str | None = None
    target: str | None = None
    text: str | None = None  # a part of `search` or the start of the id, in any letter case
    source: str | None = None  # a prefix
    planned_after: int | None = None
    named: bool | None = None
    narrow_key: str | None = None
    kinds: tuple[str, ...] | None = None  # any of these

    def matches(self, schedule: Schedule, now: int) -> bool:
        return (
            self.kind in (None, schedule.kind)
            and self.enabled in (None, schedule.enabled)
            and self.due in (None, schedule.due_at is not None and schedule.due_at <= now)
            and self.target in (None, schedule.target)
            and (self.tag is None or f"\n{self.tag}\n" in schedule.tags)
            and (self.text is None or self.text.casefold() in schedule.search or self._begins(schedule.id))
            and (self.source is None or (schedule.source is not None and schedule.source.startswith(self.source)))
            and (self.planned_after is None or schedule.planned_at > self.planned_after)
            and self.named in (None, schedule.name is not None)
            and self.narrow_key in (None, schedule.narrow_key)
            and (self.kinds is None or schedule.kind in self.kinds)
        )

    @property
    def id_prefix(self) -> str | None:
        return text if (text := (self.text or "").casefold()).startswith("sch-") else None

    def _begins(self, schedule_id: str) -> bool:
        return self.id_prefix is not None and schedule_id.startswith(self.id_prefix)


class StaleSchedule(Exception):
    """A compare-and-swap found another revision than the one that was read."""


class ScheduleStore(Protocol):
    """Every call is made inside the SQL transaction `tx`, and writes come just before its commit.

    Writers hold the database's lock, so they never run beside one another. Names are unique: the caller
    checks that first, with `ids_by_name`.
    """

    def add(self, tx: Tx, schedules: Sequence[Schedule]) -> None: ...

    def get(self, tx: Tx, ids: Collection[str]) -> list[Schedule]:
        """Those that exist, in any order."""

    def ids_by_name(self, tx: Tx, names: Collection[str]) -> dict[str, str]: ...

    def ids_by_prefix(self, tx: Tx, prefix: str, limit: int) -> list[str]: ...

    def select(self, tx: Tx, wanted: Filter, before: int | None, limit: int) -> list[Schedule]:
        """Newest first, from below the serial `before`."""

    def update(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        """Replace each with its next revision, or raise `StaleSchedule`."""

    def delete(self, tx: Tx, ids: Collection[str]) -> None: ...

    def due(self, tx: Tx, limit: int) -> list[Schedule]:
        """Those with `due_at` at or before `tx.now`, earliest first."""

    def claim_due(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        """Like `update`, for schedules that differ only from `deadline` on, because `tx` decided their ticks.

        If `tx` does not commit, the deadlines must become due again.
        """

    def next_due_at(self, tx: Tx) -> int | None: ...

    def ping(self, tx: Tx) -> None:
        """Raise `Unavailable` if the store does not answer."""

    def close(self) -> None: ...
