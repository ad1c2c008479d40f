"""What the API answers. Times are ISO 8601 in UTC; durations are text such as `1h30m`."""

from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

from onbeat.api.setting_types import CadenceRecord, EventRecord, PolicyRecord

T = TypeVar("T")

Kind = Literal["script", "pipeline", "graph", "node", "signal", "broadcast-static", "broadcast-dynamic"]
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
Priority = Literal["high", "normal", "low"]
RunStatus = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
StepStatus = Literal["pending", "queued", "running", "succeeded", "failed", "cancelled", "skipped"]
AuditSubject = Literal[
    "schedule", "workflow", "signal", "handler", "calendar", "var", "secret", "key", "maintenance", "run"
]
AuditAction = Literal["create", "update", "delete", "run", "skip", "backfill", "cancel", "retry", "approve", "reject"]
Scope = Literal["read", "run", "admin"]
EventType = Literal[
    "schedule.tick",
    "run.succeeded",
    "run.failed",
    "run.cancelled",
    "run.waiting",
    "schedule.skipped",
    "schedule.missed",
    "schedule.late",
    "schedule.paused",
    "schedule.failing",
    "schedule.recovered",
    "handler.failed",
]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


class Error(TypedDict):
    error: str
    message: str
    field: NotRequired[str]  # the part of the request at fault, such as `cron` or `input.days`
    runs: NotRequired[list[str]]  # the first of the runs that stand in its way
    causes: NotRequired[dict[str, str]]  # for each faulty field of an input, or each user that would break; 100 at most


class Body(TypedDict):
    kind: Kind
    target: str | None
    version: int | None
    body: str | None
    folder: str | None
    config: dict[str, Any] | None
    input: dict[str, Any]
    tags: list[str]
    requires: str
    priority: Priority | None  # None leaves it to the file
    env: dict[str, str] | None
    cwd: str | None
    python: str | None
    timeout: str | None
    retries: int | None
    fileChanged: bool  # the file on disk differs from the stored one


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


class Approval(TypedDict):
    message: str
    approvers: list[str]  # names of keys; without any, whoever has the scope `run`
    inputSchema: dict[str, Any] | None
    timeoutAt: str | None


class Stopping(TypedDict):
    status: Literal["cancelled", "failed"]  # what it will end as
    reason: str
    sparesCleanup: bool  # until it is cancelled again


class Step(TypedDict):
    id: str
    name: str | None
    kind: str
    needs: list[str]
    forEach: bool
    itemCounts: dict[StepStatus, int] | None  # of a for_each
    status: StepStatus
    attempts: int
    output: Any
    error: str | None
    waitingFor: str | None
    approval: Approval | None  # while it waits for one
    reused: bool  # an earlier run executed it
    childRunId: str | None
    startedAt: str | None
    finishedAt: str | None


class Run(TypedDict):
    id: str
    status: RunStatus
    workflow: str | None
    version: int | None
    title: str  # the workflow, file or node kind
    tags: list[str]
    input: dict[str, Any]
    output: Any
    error: str | None
    scheduleId: str | None
    scheduleName: str | None  # it stays when the schedule is deleted
    scheduledAt: str | None
    parentId: str | None
    createdAt: str
    startedAt: str | None
    finishedAt: str | None


class RunDetail(Run):
    priority: Priority
    waitingFor: str | None  # a group, a throttle, a capability or an approval
    stopping: Stopping | None  # from a cancel or a timeout until it has ended
    failedStep: str | None  # the one that failed the run
    startedBy: str | None  # if a request started or retried it
    retryOf: str | None
    retriedBy: str | None  # the latest retry
    steps: list[Step]


class Cancelled(TypedDict):
    ids: list[str]  # of the chosen runs that had not ended, newest first
    dryRun: bool


class LogChunk(TypedDict):
    """A piece of one attempt's log. It need not end at a line break."""

    cursor: str
    step: str
    item: int | None  # the position under for_each
    attempt: int
    at: str
    text: str


class LogLine(TypedDict):
    """One that a search found."""

    runId: str
    cursor: str  # of the chunk in which the line ends
    step: str
    item: int | None
    attempt: int
    at: str
    text: str


class Artifact(TypedDict):
    name: str
    step: str
    item: int | None
    size: int  # in bytes
    sha256: str


class Item(TypedDict):
    """Of a for_each."""

    item: int  # its position
    value: Any
    status: StepStatus
    attempts: int
    output: Any
    error: str | None
    waitingFor: str | None
    reused: bool
    childRunId: str | None
    startedAt: str | None
    finishedAt: str | None


class StepChange(TypedDict):
    id: str
    status: StepStatus
    attempts: int
    error: str | None
    startedAt: str | None
    finishedAt: str | None


class GraphStep(TypedDict):
    id: str
    name: str | None
    kind: str
    needs: list[str]
    forEach: bool
    polls: bool
    savesArtifacts: bool


class Workflow(TypedDict):
    name: str
    description: str | None
    published: int | None
    latest: int
    source: str | None  # the file that `apply` took it from
    updatedAt: str


class Version(TypedDict):
    name: str
    version: int
    published: bool
    description: str | None
    folder: str | None
    createdAt: str
    createdBy: str


class VersionDetail(Version):
    body: str
    inputSchema: dict[str, Any] | None
    steps: list[GraphStep]
    hasFiles: bool  # sent by `apply --with-files`
    notes: list[str]


class StoredVersion(VersionDetail):
    created: bool  # false if the newest version already had this content


class Diff(TypedDict):
    old: int
    new: int
    diff: str


class Fault(TypedDict):
    line: int | None
    message: str


class Validation(TypedDict):
    valid: bool
    kind: str | None
    message: str | None
    line: int | None
    steps: list[GraphStep]
    errors: list[Fault]  # `message` and `line` are those of the first


class Handler(Body):
    name: str
    on: EventType | list[EventType]  # a list if there are several, as is `scheduleId`
    condition: str | None
    scheduleId: str | list[str] | None
    scheduleTag: str | None
    allSchedules: bool
    updatedAt: str


class Var(TypedDict):
    name: str
    value: str
    updatedAt: str


class Imported(TypedDict):
    workflows: int
    schedules: int
    handlers: int
    calendars: int
    vars: int
    missingSecrets: list[str]  # those that the exported installation had


class Secret(TypedDict):
    name: str
    updatedAt: str


class AuditEntry(TypedDict):
    id: str
    at: str
    by: str
    action: AuditAction
    subject: AuditSubject
    name: str  # a run's id
    scheduleId: str | None
    workflow: str | None
    before: dict[str, Any] | None  # of an update, only what changed
    after: dict[str, Any] | None


class Key(TypedDict):
    name: str
    scope: Scope
    only: list[str] | None
    createdAt: str


class NewKey(Key):
    key: str


class Definition(TypedDict):
    subject: Literal["workflow", "signal", "schedule", "var", "calendar", "handler"]
    name: str
    source: str


class Change(Definition):
    action: Literal["added", "updated", "removed", "unchanged"]


class Missing(TypedDict):
    subject: Literal["secret", "var", "workflow"]
    name: str
    source: str  # the file that names it


class Applied(TypedDict):
    changes: list[Change]
    missing: list[Missing]
    leftOver: list[Definition]  # still in force, though its file under the given paths is gone
    files: list[str]  # those of the request's `folders`


class Instance(TypedDict):
    id: str
    host: str
    pid: int
    ticking: bool
    slots: int
    busy: int
    provides: list[str]
    startedAt: str
    seenAt: str


class FailingSchedule(TypedDict):
    id: str
    name: str | None
    reason: str


class Reloaded(TypedDict):
    pid: int  # of the new server


class Status(TypedDict):
    version: str
    database: str
    maintenance: bool
    ticking: bool  # some live instance runs the ticker
    instances: list[Instance]
    queued: int
    running: int
    backlog: dict[str, int]  # steps ready to start, by the capability they need
    failing: list[FailingSchedule]
    failedHandlers: list[Run]
