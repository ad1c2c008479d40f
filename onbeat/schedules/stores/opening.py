"""Chooses where schedules are kept."""

from onbeat.core.clock import Clock
from onbeat.core.errors import Invalid
from onbeat.core.extras import require_extra
from onbeat.engine.loop.clock_watch import ClockWatch
from onbeat.engine.runs.wakeups import NEVER
from onbeat.schedules.store import ScheduleStore
from onbeat.schedules.stores.sql import SqlScheduleStore
from onbeat.storage.address import Address
from onbeat.storage.transaction import Tx

ENTRY_POINT = "onbeat.schedule_stores"
_PING_EVERY_MS = 500


def open_store(text: str | None) -> ScheduleStore:
    if text is None:
        return SqlScheduleStore()
    address = Address("ONBEAT_SCHEDULE_STORE", text)
    if address.scheme in ("redis", "rediss"):
        require_extra("redis", "redis")
        from onbeat.schedules.stores.redis import RedisScheduleStore

        return RedisScheduleStore(address)
    from importlib.metadata import entry_points

    for plugin in entry_points(group=ENTRY_POINT, name=address.scheme):
        store: ScheduleStore = plugin.load()(address.for_driver())
        return store
    raise Invalid(f"ONBEAT_SCHEDULE_STORE must start with redis:// or rediss://; no plugin keeps {address.scheme}://")


class StoreWatch:
    """A stage of the loop that makes the outage of a separate store an outage for every process.

    Those that need the store cannot renew their leases without it, and one that did not notice would take them.
    """

    def __init__(self, store: ScheduleStore, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._ping_at = 0

    def advance(self, tx: Tx, clock_watch: ClockWatch) -> None:
        if self._clock.monotonic() >= self._ping_at:
            self._store.ping(tx)
            self._ping_at = self._clock.monotonic() + _PING_EVERY_MS

    def next_due(self, tx: Tx) -> int:
        return NEVER
