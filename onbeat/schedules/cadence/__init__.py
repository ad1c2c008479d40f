"""When a schedule is due: pure functions of its cadence and the time. Other packages import only these names."""

from onbeat.schedules.cadence.calendars.calendar import StoredCalendars, find_calendar
from onbeat.schedules.cadence.calendars.files import CALENDAR_KEYS, read_calendar, read_calendar_map
from onbeat.schedules.cadence.calendars.open_days import ClosedStretch
from onbeat.schedules.cadence.calendars.public_holidays import holiday_code
from onbeat.schedules.cadence.cron.dialects import without_random_ranges
from onbeat.schedules.cadence.cron.kind import ever_matches
from onbeat.schedules.cadence.model import KINDS, Cadence, Span
from onbeat.schedules.cadence.months import month_of_fires
from onbeat.schedules.cadence.parsing import cadence_fields, check_cadence, edited_cadence, read_cadence
from onbeat.schedules.cadence.previews import describe_calendar, preview
from onbeat.schedules.cadence.wording import describe_time

__all__ = [
    "CALENDAR_KEYS",
    "KINDS",
    "Cadence",
    "ClosedStretch",
    "Span",
    "StoredCalendars",
    "cadence_fields",
    "check_cadence",
    "describe_calendar",
    "describe_time",
    "edited_cadence",
    "ever_matches",
    "find_calendar",
    "holiday_code",
    "month_of_fires",
    "preview",
    "read_cadence",
    "read_calendar",
    "read_calendar_map",
    "without_random_ranges",
]
