"""Chooses where schedules are kept."""

from onbeat.core.errors import Invalid
from onbeat.schedules.sql_store import SqlScheduleStore
from onbeat.schedules.store import ScheduleStore
from onbeat.storage.address import Address, require_extra

ENTRY_POINT = "onbeat.schedule_stores"


def open_store(text: str | None) -> ScheduleStore:
    if text is None:
        return SqlScheduleStore()
    address = Address("ONBEAT_SCHEDULE_STORE", text)
    if address.scheme in ("redis", "rediss"):
        require_extra("redis", "redis")
        from onbeat.schedules.redis_store import RedisScheduleStore

        return RedisScheduleStore(address)
    from importlib.metadata import entry_points

    for plugin in entry_points(group=ENTRY_POINT, name=address.scheme):
        store: ScheduleStore = plugin.load()(address.for_driver())
        return store
    raise Invalid(f"ONBEAT_SCHEDULE_STORE must start with redis:// or rediss://; no plugin keeps {address.scheme}://")
