"""What the API answers. Times are ISO 8601 in UTC; durations are text such as `1h30m`."""

# ruff: noqa: F403
from onbeat.api.records.common import *
from onbeat.api.records.definitions import *
from onbeat.api.records.operations import *
from onbeat.api.records.runs import *
from onbeat.api.records.schedules import *
