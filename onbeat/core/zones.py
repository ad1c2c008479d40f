"""Time zones. Rules come from the `tzdata` package, never the system, so that every instance agrees."""

import time
from datetime import datetime
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from onbeat.core.errors import Invalid


def load_zone(name: str) -> ZoneInfo:
    """The zone with this IANA name, in any letter case. Its `key` is the canonical spelling."""
    key = _keys().get(name.strip().lower())
    if key is None:
        raise Invalid(f"unknown time zone {name[:60]!r}. {_hint(name[:60])}")
    return _read(key)


def machine_zone() -> str:
    """The IANA name of the zone that this machine's clock shows."""
    from pendulum.tz.local_timezone import get_local_timezone

    try:
        zone = load_zone(get_local_timezone().name or "")
    except (Invalid, ValueError, OSError):
        zone = None
    # A name left over in /etc/timezone need not be the zone in force, so compare them through a year.
    seasons = [int(time.time()) + days * 86_400 for days in (0, 120, 240)]
    if zone is None or any(utc_offset(zone, at) != time.localtime(at).tm_gmtoff for at in seasons):
        raise Invalid("cannot tell this machine's time zone; name it with --tz, such as --tz Europe/Berlin")
    return zone.key


def utc_offset(zone: ZoneInfo, second: int) -> int:
    """Seconds that the zone is ahead of UTC, at a time given in epoch seconds."""
    offset = datetime.fromtimestamp(second, zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


@cache
def _keys() -> dict[str, str]:
    return {key.lower(): key for key in (files("tzdata") / "zones").read_text("ascii").split()}


@cache
def _read(key: str) -> ZoneInfo:
    with (files("tzdata") / "zoneinfo" / key).open("rb") as rules:
        return ZoneInfo.from_file(rules, key=key)


def _hint(name: str) -> str:
    from difflib import get_close_matches

    # Etc/GMT+2 is two hours *behind* UTC: never what someone who typed GMT+2 meant.
    known = {lower: key for lower, key in _keys().items() if "gmt" not in lower}
    known |= {lower.rpartition("/")[2]: key for lower, key in known.items()}
    close = get_close_matches(name.strip().lower().replace(" ", "_"), known, n=3, cutoff=0.7)
    if not close:
        return "Use an IANA name, such as Europe/Berlin or America/New_York."
    return f"Did you mean {' or '.join(dict.fromkeys(known[match] for match in close))}?"
