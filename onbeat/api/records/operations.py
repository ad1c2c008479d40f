"""Secrets, keys, the audit log and the status of an installation."""

from typing import Any, Literal

from typing_extensions import TypedDict

from onbeat.api.records.runs import Run

Scope = Literal["read", "run", "admin"]
AuditSubject = Literal[
    "schedule", "workflow", "signal", "handler", "calendar", "var", "secret", "key", "maintenance", "run"
]
AuditAction = Literal["create", "update", "delete", "run", "skip", "backfill", "cancel", "retry", "approve", "reject"]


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
