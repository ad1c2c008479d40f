"""Times in descriptions of cadences."""

from datetime import datetime

from onbeat.core.clock import to_datetime
from onbeat.core.zones import load_zone


def describe_wall(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S" if moment.second else "%Y-%m-%d %H:%M")


def describe_time(at: int, zone: str | None) -> str:
    local = to_datetime(at).astimezone(load_zone(zone or "UTC"))
    return f"{describe_wall(local)} {local.tzname()}"
