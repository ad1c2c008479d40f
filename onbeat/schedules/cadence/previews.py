"""The coming fires of a cadence, and what clock changes do to them."""

from onbeat.api.records import ClockChange, Preview
from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_PREVIEW
from onbeat.schedules.cadence.model import Cadence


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
        "notes": cadence.kind.notes(),
        "clockChanges": [change for deadline in deadlines if (change := _clock_change(cadence, deadline))],
    }


def _clock_change(cadence: Cadence, deadline: int) -> ClockChange | None:
    shift = cadence.kind.shift(deadline)
    if shift is None or (cadence.until is not None and shift.at > cadence.until):
        return None
    return {"at": to_iso(shift.at + cadence.offset_ms), "effect": shift.effect, "note": shift.note}
