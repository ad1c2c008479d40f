"""The coming fires of a cadence, and what clock changes do to them."""

from datetime import datetime

from onbeat.api.records import ClockChange, Preview
from onbeat.core.clock import SECOND, to_datetime, to_iso
from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_PREVIEW
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence.model import Cadence
from onbeat.schedules.cadence.pattern import parse_cron
from onbeat.schedules.cadence.stretches import stretch_at
from onbeat.schedules.cadence.wording import describe_wall


def preview(cadence: Cadence, first: int | None, n: int) -> Preview:
    """Up to `n` fires, jitter included, from the nominal deadline `first` on."""
    if not 1 <= n <= MAX_PREVIEW:
        raise Invalid(f"cannot preview {n} fires; ask for 1 to {MAX_PREVIEW:,}")
    deadlines: list[int] = []
    deadline = first
    while deadline is not None and len(deadlines) < n:
        deadlines.append(deadline)
        deadline = cadence.after(deadline)
    return {
        "fires": [to_iso(deadline + cadence.offset_ms) for deadline in deadlines],
        "description": cadence.describe(),
        "timezone": cadence.timezone,
        "clockChanges": [change for deadline in deadlines if (change := _clock_change(cadence, deadline))],
    }


def _clock_change(cadence: Cadence, deadline: int) -> ClockChange | None:
    if cadence.cron is None or cadence.timezone is None:
        return None
    pattern = parse_cron(cadence.cron)
    second = deadline // SECOND
    _, offset, earlier = stretch_at(cadence.timezone, second)
    wall, skipped = second + offset, second + earlier
    shown = describe_wall(to_datetime(wall * SECOND))
    at = to_iso(deadline + cadence.offset_ms)
    if earlier > offset:
        return {
            "at": at,
            "effect": "repeated",
            "note": f"clocks go back: {shown} comes twice and fires twice",
        }
    if earlier < offset and pattern.next(skipped) == skipped:
        gap = format_duration((offset - earlier) * SECOND)
        missing = describe_wall(to_datetime(skipped * SECOND))
        outcome = "merges with the fire" if pattern.next(wall) == wall else "fires"
        note = f"clocks go forward {gap}: {missing} does not exist and {outcome} at {shown}"
        return {"at": at, "effect": "moved", "note": note}
    again = int(datetime.fromtimestamp(second, load_zone(cadence.timezone)).replace(fold=1).timestamp()) * SECOND
    in_window = cadence.until is None or again <= cadence.until
    if again > deadline and in_window and cadence.after(again - 1) != again:
        note = f"clocks go back: {shown} comes twice and fires only the first time"
        return {"at": to_iso(again + cadence.offset_ms), "effect": "dropped", "note": note}
    return None
