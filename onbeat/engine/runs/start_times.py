"""When a delayed run is to start."""

from onbeat.api.requests import StartRequest
from onbeat.core.due_times import is_time_of_day, parse_due, resolve_due
from onbeat.core.durations import parse_wait
from onbeat.core.errors import Invalid, about
from onbeat.core.times import parse_time
from onbeat.core.zones import load_zone

_LONGEST_TIME_OF_DAY = len("23:59:59")


def start_time(request: StartRequest, now: int) -> int | None:
    """None for a run that is not delayed."""
    at, delay, zone = request.get("at"), request.get("delay"), request.get("timezone")
    if at is not None and delay is not None:
        raise Invalid("give only one of --at and --delay", field="delay")
    if zone is not None:
        with about("timezone"):
            if at is None:
                raise Invalid("--tz is the zone of --at; give both, or neither")
            load_zone(zone)
    if delay is not None:
        with about("delay"):
            return now + parse_wait(delay)
    if at is None:
        return None
    with about("at"):
        if is_time_of_day(at) and len(at.strip()) <= _LONGEST_TIME_OF_DAY:
            return resolve_due(parse_due(at), now, zone)
        return parse_time(at, zone, now=now)
