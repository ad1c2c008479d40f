"""Words and times in descriptions of cadences."""

from datetime import datetime

from onbeat.core.clock import to_datetime
from onbeat.core.zones import load_zone

# The standard library's follow the locale.
WEEKDAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


def joined(words: list[str]) -> str:
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else words[0]


def describe_wall(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%d %H:%M:%S" if moment.second else "%Y-%m-%d %H:%M")


def describe_time(at: int, zone: str | None) -> str:
    local = to_datetime(at).astimezone(load_zone(zone or "UTC"))
    return f"{describe_wall(local)} {local.tzname()}"
