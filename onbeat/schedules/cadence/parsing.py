"""From the settings that people type to a cadence."""

import secrets

from onbeat.core.clock import DAY
from onbeat.core.durations import parse_duration
from onbeat.core.errors import Invalid
from onbeat.core.times import parse_time
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.model import Cadence
from onbeat.schedules.cadence.wording import describe_time

SHORTEST_INTERVAL = 100
LONGEST_JITTER = DAY


def parse_cadence(
    *,
    interval: str | None = None,
    cron: str | None = None,
    timezone: str | None = None,
    jitter: str | None = None,
    start: str | None = None,
    until: str | None = None,
    now: int,
    keep_offset: Cadence | None = None,
) -> Cadence:
    """A cadence with a deadline after `now`. It has the offset of `keep_offset` if their jitter is equal."""
    if (interval is None) == (cron is None):
        raise Invalid("give exactly one of an interval (--every 5m) and a cron expression (--cron '0 9 * * *')")
    interval_ms = None
    if interval is None:
        timezone = load_zone("UTC" if timezone is None else timezone).key
    elif timezone is not None:
        raise Invalid("an interval is elapsed time and has no time zone; drop --tz, or use --cron")
    elif (interval_ms := parse_duration(interval)) < SHORTEST_INTERVAL:
        raise Invalid(f"an interval of {interval_ms}ms is too short; the shortest is {SHORTEST_INTERVAL}ms")
    jitter_ms = None if jitter is None else parse_duration(jitter)
    cadence = Cadence(
        interval_ms=interval_ms,
        cron=None if cron is None else cron.strip(),
        timezone=timezone,
        jitter_ms=jitter_ms,
        offset_ms=_offset(jitter_ms, keep_offset),
        start=None if start is None else parse_time(start, timezone),
        until=None if until is None else parse_time(until, timezone),
    )
    if cadence.first(now) is None:
        raise Invalid(_why_never(cadence, now))
    return cadence


def _offset(jitter_ms: int | None, previous: Cadence | None) -> int:
    if jitter_ms is None:
        return 0
    if jitter_ms > LONGEST_JITTER:
        raise Invalid("the jitter is too long; --jitter can be at most 24h")
    if previous is not None and previous.jitter_ms == jitter_ms:
        return previous.offset_ms
    return secrets.randbelow(jitter_ms)


def _why_never(cadence: Cadence, now: int) -> str:
    start, until = cadence.start, cadence.until
    if cadence.cron and Cadence(cron=cadence.cron, timezone=cadence.timezone).first(now) is None:
        return f"the cron {cadence.cron[:80]!r} has no future match; check its day, month and year"
    if until is None:
        return "the schedule would never fire: it has no deadline after --from; choose an earlier time"
    if until <= now:
        cause = "is in the past"
    elif start is not None and until < start:
        cause = "is before --from"
    else:
        cause = "comes before the first deadline"
    shown = describe_time(until, cadence.timezone)
    return f"the schedule would never fire: --until {shown} {cause}; choose a later time"
