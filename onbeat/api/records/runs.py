"""Runs, their steps, and what those leave behind."""

from typing import Any, Literal

from typing_extensions import TypedDict

from onbeat.api.records.common import Priority

RunStatus = Literal["queued", "running", "succeeded", "failed", "cancelled", "skipped"]
StepStatus = Literal["pending", "queued", "running", "succeeded", "failed", "cancelled", "skipped"]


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
    scheduleTimezone: str | None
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
    runName: str  # its schedule's name, or else its title
    cursor: str  # of the chunk in which the line ends
    step: str
    item: int | None
    attempt: int
    at: str
    text: str


class LogGap(TypedDict):
    """A truncated log that a search went through."""

    runId: str
    step: str
    item: int | None
    attempt: int
    dropped: int  # characters


class Artifact(TypedDict):
    name: str
    step: str
    item: int | None
    size: int  # in bytes
    sha256: str
    executable: bool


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
