"""The Retry-After header of HTTP."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_LONGEST_SECONDS = 24 * 60 * 60  # a server's slip must not hold a run for years


def seconds_to_wait(header: str | None) -> float | None:
    """The header holds seconds or a date. None if it is absent or holds neither."""
    if header is None:
        return None
    try:
        if header.strip().replace(".", "", 1).isdigit():
            seconds = float(header)
        else:
            moment = parsedate_to_datetime(header)
            seconds = (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    except (ValueError, OverflowError):
        return None
    return min(max(seconds, 0), _LONGEST_SECONDS)
