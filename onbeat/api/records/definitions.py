"""Workflows, handlers and vars, and what validating, applying or importing them gives."""

from typing import Any, Literal

from typing_extensions import TypedDict

from onbeat.api.records.common import Body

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
