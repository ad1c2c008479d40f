"""From a request to a schedule's settings, and back."""

from typing import Any

from onbeat.api.requests import CadenceFields, ScheduleRequest
from onbeat.core.clock import DAY, MINUTE, to_iso
from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid
from onbeat.core.names import check_label
from onbeat.engine.runs.body import Body
from onbeat.schedules.cadence import Cadence, parse_cadence
from onbeat.schedules.model import Settings

_LONGEST_GRACE_MS = 366 * DAY


def read_cadence(fields: CadenceFields, now: int, previous: Cadence | None = None) -> Cadence:
    return parse_cadence(
        interval=fields.get("interval"),
        cron=fields.get("cron"),
        timezone=fields.get("timezone"),
        jitter=fields.get("jitter"),
        start=fields.get("from"),
        until=fields.get("until"),
        now=now,
        keep_offset=previous,
    )


def cadence_fields(cadence: Cadence) -> dict[str, Any]:
    return {
        "interval": format_duration(cadence.interval_ms) if cadence.interval_ms else None,
        "cron": cadence.cron,
        "timezone": cadence.timezone,
        "jitter": format_duration(cadence.jitter_ms) if cadence.jitter_ms else None,
        "from": to_iso(cadence.start),
        "until": to_iso(cadence.until),
    }


def edited_cadence(cadence: Cadence, patch: ScheduleRequest, now: int) -> Cadence:
    before = cadence_fields(cadence)
    fields: Any = dict(before)
    if patch.get("interval"):
        fields |= {"cron": None, "timezone": None}
    if patch.get("cron"):
        fields["interval"] = None
    fields |= {key: value for key, value in patch.items() if key in before}
    # Unchanged, it is not checked again: it may well have run out by now.
    return cadence if fields == before else read_cadence(fields, now, cadence)


def policy_fields(settings: Settings) -> dict[str, Any]:
    return {
        "overlapPolicy": settings.overlap,
        "overlapScope": settings.scope,
        "misfirePolicy": settings.misfire,
        "misfireGraceMs": settings.grace_ms,
        "pauseAfterFailures": settings.pause_after_failures,
    }


def read_settings(request: ScheduleRequest, body: Body, cadence: Cadence) -> Settings:
    grace, failures = request.get("misfireGraceMs"), request.get("pauseAfterFailures")
    if grace is not None and not 0 < grace <= _LONGEST_GRACE_MS:
        raise Invalid("the misfire grace must be more than zero, and at most a year")
    if failures is not None and not 0 < failures <= 1_000_000:
        raise Invalid("the number of failures to pause after must be from 1 to 1,000,000")
    return Settings(
        body,
        cadence,
        misfire=request.get("misfirePolicy") or "fire-once",
        overlap=request.get("overlapPolicy") or "skip",
        scope=request.get("overlapScope"),
        grace_ms=grace or MINUTE,
        pause_after_failures=failures,
    )


def read_name(name: str | None) -> str | None:
    if name is None:
        return None
    if name.strip().startswith("sch-"):
        raise Invalid(f"{name[:60]!r} looks like a schedule id; choose a name that does not start with sch-")
    return check_label(name.strip(), "schedule name")
