"""Schedules, their ticks and coming fires, calendars, backfills and crontabs."""

from typing import Literal, NotRequired

from typing_extensions import TypedDict

from onbeat.api.records.common import Body
from onbeat.api.records.runs import RunStatus
from onbeat.api.setting_types import CadenceRecord, EventRecord, PolicyRecord

Outcome = Literal[
    "triggered",
    "held",
    "errored",
    "skipped:overlap",
    "skipped:misfire",
    "skipped:concurrency",
    "skipped:throttle",
    "skipped:invalid",
    "skipped:dropped",
    "skipped:calendar",
    "skipped:manual",
    "skipped:filter",
    "skipped:unmet",
]


class Pause(TypedDict):
    firstDeadline: str  # the first that it passed over
    resumedAt: str
    reason: str | None


class Schedule(Body, CadenceRecord, EventRecord, PolicyRecord):
    id: str
    name: str | None
    revision: str  # changes with its name or settings
    enabled: bool
    pausedReason: str | None
    pausedUntil: str | None
    skipNext: int  # how many deadlines it will skip by hand
    skipReason: str | None
    lastPause: Pause | None  # once resumed, if the pause passed over a deadline
    nextRunAt: str | None
    lastRunAt: str | None
    lastRunId: str | None
    lastRunStatus: Outcome | None
    lastRunReason: str | None
    failing: str | None  # why, during a streak of failures or skips
    heldEvents: int
    webhookUrl: str | None  # only its path, until a server has said where it listens
    badSignatures: int | None  # of a webhook, since the answering server started
    existingFiles: int | None  # those that matched when it began to watch, and so do not count
    owners: list[str]  # the handlers that run instead of the body
    source: str | None
    createdAt: str
    updatedAt: str
    createdBy: str


class Tick(TypedDict):
    id: str
    scheduledAt: str
    decidedAt: str
    outcome: Outcome
    reason: str | None
    runId: str | None
    count: int
    runStatus: RunStatus | None
    runError: str | None


class ClockChange(TypedDict):
    """`at` is the fire that was moved or repeated, or when the dropped one would have been."""

    at: str
    effect: Literal["moved", "dropped", "repeated"]
    note: str


class SkippedFires(TypedDict):
    at: str  # of the first
    outcome: Outcome
    reason: str
    count: int


class PreviewDay(TypedDict):
    date: str  # in the schedule's zone
    fires: int  # that are yet to come
    first: str | None
    skipped: int  # by hand
    closed: str | None  # why, if its calendar closes the day


class Preview(TypedDict):
    fires: list[str]
    skipped: list[SkippedFires]  # before and between them
    description: str
    timezone: str | None
    notes: list[str]  # where the cadence may not do what its author expects
    clockChanges: list[ClockChange]
    days: NotRequired[list[PreviewDay]]  # of the month that was asked for


class Fire(TypedDict):
    at: str
    scheduleId: str
    name: str | None
    timezone: str | None


class Upcoming(TypedDict):
    fires: list[Fire]
    more: bool  # the limit cut them short


class Calendar(TypedDict):
    name: str
    updatedAt: str | None  # null if it is built in


class ClosedDays(TypedDict):
    first: str  # a date
    last: str
    name: str


class CalendarDays(TypedDict):
    holidays: list[str]  # codes
    weekend: list[str]
    closed: list[ClosedDays]  # in the coming year, besides weekends


class CalendarDetail(Calendar, CalendarDays):
    schedules: list[str]  # the first 100 that use it
    body: str | None


class Backfill(TypedDict):
    id: str | None  # null for a dry run
    scheduleId: str
    deadlines: list[str]  # the first 1,000 that were planned
    total: int
    succeeded: int
    failed: int
    skipped: int
    running: int
    done: bool
    behind: str | None  # an earlier backfill of the schedule, which this one waits for


class ImportedJob(TypedDict):
    line: int
    name: str
    cron: str
    timezone: str
    command: str
    action: Literal["added", "unchanged"]
    id: str | None
    replaces: str | None  # the schedule of this line before its variables or times changed
    staysPaused: bool  # the one that it replaces was paused on purpose


class CrontabImport(TypedDict):
    first: bool  # no schedule is left from an earlier import
    jobs: list[ImportedJob]
    gone: list[str]  # schedules from an earlier import whose lines are no longer there
    notes: list[str]
