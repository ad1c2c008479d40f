"""When a schedule is due: pure functions of its cadence and the time."""

from onbeat.schedules.cadence.model import Cadence, Span
from onbeat.schedules.cadence.parsing import parse_cadence
from onbeat.schedules.cadence.previews import preview

__all__ = ["Cadence", "Span", "parse_cadence", "preview"]
