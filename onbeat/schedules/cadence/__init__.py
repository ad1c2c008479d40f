"""When a schedule is due: pure functions of its cadence and the time. Other packages import only these names."""

from onbeat.schedules.cadence.cron.dialects import without_random_ranges
from onbeat.schedules.cadence.cron.kind import ever_matches
from onbeat.schedules.cadence.model import KINDS, Cadence, Span
from onbeat.schedules.cadence.parsing import cadence_fields, check_cadence, edited_cadence, read_cadence
from onbeat.schedules.cadence.previews import preview

__all__ = [
    "KINDS",
    "Cadence",
    "Span",
    "cadence_fields",
    "check_cadence",
    "edited_cadence",
    "ever_matches",
    "preview",
    "read_cadence",
    "without_random_ranges",
]
