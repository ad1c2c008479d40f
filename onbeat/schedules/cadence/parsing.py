"""From the settings that people type to a cadence, and back."""

import secrets
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from onbeat.api.settings import CADENCE, EVENT_SOURCES, ON_CLOSED, TIMINGS, ZONE
from onbeat.core.clock import DAY, to_iso
from onbeat.core.digests import digest
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import Invalid, about
from onbeat.core.times import parse_time
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.calendars.calendar import Definition, StoredCalendars, find_calendar
from onbeat.schedules.cadence.model import KINDS, Cadence
from onbeat.schedules.cadence.wording import describe_time, joined

_LONGEST_JITTER = DAY
_UNSET = dict.fromkeys(setting.field for setting in CADENCE)


def read_cadence(
    fields: Mapping[str, Any],
    now: int,
    previous: Cadence | None = None,
    calendars: StoredCalendars = dict,
    seed: str | None = None,
) -> Cadence:
    """A cadence that fires after `now`. From `previous` it keeps the offset, if their jitter is equal.

    A new offset follows from `seed`, so that a preview can show the one that is then stored.
    """
    cadence = _read(fields, now, previous, calendars, seed)
    kind = cadence.kind
    is_kept = previous is not None and previous.kind.spelled() == kind.spelled()
    if not is_kept and (ambiguity := kind.ambiguity()):
        raise Invalid(ambiguity, field=kind.field)
    return cadence


def check_cadence(fields: Mapping[str, Any]) -> None:
    """Refuses what is wrong whatever the time and whatever is stored, as a file must stay valid."""
    _read(fields, 0, None, lambda: {fields["calendar"].strip(): Definition().pack()}, None)


def _read(
    fields: Mapping[str, Any], now: int, previous: Cadence | None, calendars: StoredCalendars, seed: str | None
) -> Cadence:
    fields = _translated(fields)
    chosen = [kind for kind in KINDS if fields.get(kind.field) is not None]
    if not chosen and any(fields.get(source.field) for source in EVENT_SOURCES):
        return _read_no_cadence(fields)
    if len(chosen) != 1:
        raise Invalid("give exactly one of " + joined([f"{each.flag} {each.example!r}" for each in TIMINGS]))
    kind, zone, calendar = chosen[0], fields.get("timezone"), fields.get("calendar")
    with about("timezone"):
        if calendar is not None or not kind.is_elapsed_time:
            zone = load_zone(ZONE.read(zone)).key
        elif zone is not None and _has_use_for_zone(fields):
            zone = load_zone(zone).key
        elif zone is not None:
            raise Invalid("an interval is elapsed time and has no time zone; drop --tz, or use --cron or --calendar")
    start = _read_time(fields, "from", zone)
    with about(kind.field):
        stored = kind.read(fields[kind.field], start, zone or "UTC")
    on_closed = ON_CLOSED.read(fields.get("onClosed"))
    if calendar is None and on_closed != ON_CLOSED.default:
        raise Invalid("--on-closed needs a --calendar to say which days are closed", field="onClosed")
    jitter_ms, offset_ms = _read_jitter(fields.get("jitter"), previous, seed)
    cadence = Cadence(
        **{kind.stored_as: stored},
        timezone=zone,
        jitter_ms=jitter_ms,
        offset_ms=offset_ms,
        start=start,
        until=_read_time(fields, "until", zone),
        calendar=None if calendar is None else find_calendar(calendar, calendars),
        on_closed=on_closed,
    ).begun(now)
    if cadence.open_only().first(now) is None:
        raise _never_fires(cadence, now)
    return cadence


def _has_use_for_zone(fields: Mapping[str, Any]) -> bool:
    """Of an interval: its calendar has days, and its due times may be times of day."""
    return any(fields.get(field) is not None for field in ("calendar", "expectBy", "giveUp"))


def _read_no_cadence(fields: Mapping[str, Any]) -> Cadence:
    for setting in CADENCE:
        if setting is not ZONE and fields.get(setting.field) is not None:
            raise Invalid(f"{setting.flag} applies to deadlines, and needs a cadence; drop it", field=setting.field)
    with about("timezone"):
        return Cadence(timezone=None if fields.get("timezone") is None else load_zone(fields["timezone"]).key)


def cadence_fields(cadence: Cadence) -> dict[str, Any]:
    return {
        **_UNSET,
        cadence.kind.field: cadence.kind.spelled(),
        "timezone": cadence.timezone,
        "jitter": format_duration(cadence.jitter_ms) if cadence.jitter_ms else None,
        "from": to_iso(cadence.start),
        "until": to_iso(cadence.until),
        "calendar": cadence.calendar and cadence.calendar.name,
        "onClosed": cadence.calendar and cadence.on_closed,
    }


def edited_cadence(
    cadence: Cadence, patch: Mapping[str, Any], now: int, calendars: StoredCalendars = dict, seed: str | None = None
) -> Cadence:
    """A setting that only qualifies another goes when that one does."""
    before, patch = cadence_fields(cadence), _translated(patch)
    fields, kind = dict(before), type(cadence.kind)
    for each in KINDS:
        if patch.get(each.field):
            fields, kind = fields | dict.fromkeys(timing.field for timing in TIMINGS), each
    if patch.get("calendar", before["calendar"]) is None:
        fields["onClosed"] = None
    if kind.is_elapsed_time and not _has_use_for_zone({**before, **patch}):
        fields["timezone"] = None
    fields |= {key: value for key, value in patch.items() if key in before}
    # Unchanged, it is not checked again: it may well have run out by now.
    return cadence if fields == before else read_cadence({**patch, **fields}, now, cadence, calendars, seed)


def _translated(fields: Mapping[str, Any]) -> Mapping[str, Any]:
    for kind in KINDS:
        if (typed := fields.get(kind.field)) is not None:
            with about(kind.field):
                meant = kind.translate(typed)
            for field, value in meant.items():
                if field != kind.field and (given := fields.get(field)) and given.lower() != value.lower():
                    raise Invalid(f"{typed!r:.82} sets the {field} too; give only one", field=field)
            fields = {**fields, **meant}
    return fields


def _read_time(fields: Mapping[str, Any], field: str, zone: str | None) -> int | None:
    if (typed := fields.get(field)) is None:
        return None
    with about(field):
        return parse_time(typed, zone, is_end=field == "until")


def _read_jitter(typed: str | None, previous: Cadence | None, seed: str | None) -> tuple[int | None, int]:
    """The range, and the offset in it."""
    if typed is None:
        return None, 0
    with about("jitter"):
        if (jitter_ms := parse_duration(typed)) > _LONGEST_JITTER:
            raise Invalid("the jitter is too long; --jitter can be at most 24h")
    if previous is not None and previous.jitter_ms == jitter_ms:
        return jitter_ms, previous.offset_ms
    return jitter_ms, int(digest(seed, size=8), 16) % jitter_ms if seed else secrets.randbelow(jitter_ms)


def _never_fires(cadence: Cadence, now: int) -> Invalid:
    kind, start, until = cadence.kind, cadence.start, cadence.until
    without_calendar = replace(cadence, calendar=None, on_closed="skip", moves=None)
    if without_calendar.plain().first(now) is None:
        cause = f"the {kind.field} {kind.spelled()!r:.82} has no future match; check its day, month and year"
        return Invalid(cause, field=kind.field)
    if cadence.calendar and without_calendar.first(now) is not None:
        cause = f"the schedule would never fire: all its deadlines are on days closed in {cadence.calendar.name}"
        return Invalid(cause, field="calendar")
    if until is None:
        cause = "the schedule would never fire: it has no deadline after --from; choose an earlier time"
        return Invalid(cause, field="from")
    if until <= now:
        cause = "is in the past"
    elif start is not None and until < start:
        cause = "is before --from"
    else:
        cause = "comes before the first deadline"
    shown = describe_time(until, cadence.timezone)
    return Invalid(f"the schedule would never fire: --until {shown} {cause}; choose a later time", field="until")
