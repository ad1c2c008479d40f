"""Chooses where schedules are kept."""

from onbeat.core.errors import Invalid
from onbeat.schedules.sql_store import SqlScheduleStore
from onbeat.schedules.store import ScheduleStore


def open_store(address: str | None) -> ScheduleStore:
    if address is None:
        return SqlScheduleStore()
    raise Invalid("ONBEAT_SCHEDULE_STORE must be a URL that starts with redis:// or rediss://")
