"""What the API takes. An unknown field is refused, and null means the default."""

from typing import Any, Literal, NotRequired, Required

from typing_extensions import TypedDict

from onbeat.api.records import EventType, Kind, Priority, RunStatus, Scope
from onbeat.api.setting_types import CadenceFields, EventFields, PolicyFields


class Strict(TypedDict):
    pass


# What pydantic's `with_config` sets; the client does not import pydantic.
Strict.__pydantic_config__ = {"extra": "forbid", "strict": True}  # type: ignore[attr-defined]


class RunRequest(Strict, total=False):
    kind: Kind
    target: str | None  # a workflow (`NAME[@V]`), a node kind, or the name of the file in `body`
    version: int | None
    body: str | None
    folder: str | None  # where steps run, on the workers' machine
    config: dict[str, Any] | None
    input: dict[str, Any] | None
    tags: list[str] | None
    requires: str | None
    priority: Priority | None  # instead of the file's
    env: dict[str, str] | None
    cwd: str | None
    python: str | None
    timeout: str | None
    retries: int | None


class StartRequest(RunRequest, total=False):
    at: str | None  # when it starts: a time, or the next such time of day
    timezone: str | None  # of `at`; by default UTC
    delay: str | None  # instead of `at`


class ScheduleRequest(RunRequest, CadenceFields, EventFields, PolicyFields, total=False):
    name: str | None
    enabled: bool | None


class ScheduleEdit(ScheduleRequest, total=False):
    revision: str | None  # the one that was read; the edit is refused if the schedule has another


class CancelRequest(Strict, total=False):
    """Either `ids` (or unique prefixes), or filters as for listing runs."""

    ids: list[str] | None
    tags: list[str] | None
    status: RunStatus | None
    workflow: str | None
    dryRun: bool


class RejectRequest(Strict, total=False):
    step: str | None  # needed if several wait
    comment: str | None


class AnswerRequest(RejectRequest, total=False):
    input: dict[str, Any] | None  # for the step's `input_schema`


_From = TypedDict("_From", {"from": str | list[str] | None}, total=False)


class RetryRequest(_From, Strict, total=False):
    """`from` names steps to run again, with all that follows them."""

    latest: bool  # on the published version


class CadencePreviewRequest(Strict, CadenceFields, total=False):
    n: int | None
    after: str | None
    month: str | None  # such as 2030-03, or `next` for that of the next fire
    expectBy: str | None  # with either of these, an interval may have a zone
    giveUp: str | None


class _ChosenSchedules(Strict, total=False):
    """Either one `schedule` (an id, a name or a prefix) or a `tag`."""

    schedule: str | None
    tag: str | None
    reason: str | None


class PauseRequest(_ChosenSchedules, total=False):
    until: str | None


class SkipRequest(Strict, total=False):
    n: int | None
    reason: str | None


class CalendarRequest(Strict, total=False):
    body: Required[str]  # iCalendar or YAML
    file: str | None  # for messages


class ResumeRequest(_ChosenSchedules, total=False):
    dropHeld: bool


class RunNowRequest(Strict, total=False):
    alongside: bool
    event: dict[str, Any] | None


_Range = TypedDict("_Range", {"from": str, "to": str})


class BackfillRequest(_Range, Strict, total=False):
    maxParallel: int
    rerun: bool
    dryRun: bool
    force: bool


CronDialect = Literal["cronie", "debian"]


class ImportRequest(Strict, total=False):
    text: Required[str]
    file: str  # tells one crontab from another when importing again
    system: bool
    timezone: Required[str]
    user: Required[str]
    home: Required[str]
    dialect: CronDialect  # the cron that ran it; by default cronie
    env: dict[str, str]  # what that cron loads for every job from outside the crontab
    dryRun: bool


class WorkflowRequest(Strict, total=False):
    body: Required[str]
    file: str | None
    folder: str | None
    publish: bool
    force: bool
    ifLatest: int | None  # refuse unless this is still the latest version; with 0, unless there is none
    basedOn: int | None  # the version whose file name, and whose folder or applied files, the new one keeps


class NamedWorkflowRequest(WorkflowRequest):
    name: str


class PublishRequest(Strict):
    version: int
    force: NotRequired[bool]


class ValidateRequest(Strict, total=False):
    body: Required[str]
    file: str | None
    included: dict[str, str]  # as for an applied file
    signals: list[str]  # these two name what other files define, and is not applied yet
    calendars: list[str]


class HandlerRequest(RunRequest, total=False):
    on: Required[EventType | list[EventType]]
    condition: str | None
    schedule: str | list[str] | None
    scheduleTag: str | None
    allSchedules: bool


class NamedHandlerRequest(HandlerRequest):
    name: str


class VarRequest(Strict):
    value: str


class InstallationRequest(Strict):
    export: dict[str, Any]  # as `GET /export` gave it


class SecretRequest(Strict):
    value: str


class NamedSecretRequest(SecretRequest):
    name: str


class KeyRequest(Strict):
    name: str
    scope: Scope
    only: NotRequired[list[str] | None]  # the workflows and signals that it may start and schedule


class MaintenanceRequest(Strict):
    enabled: bool


class SignalDeclaration(Strict):
    name: str
    description: str | None
    parameters: list[str]
    inputSchema: dict[str, Any]
    retries: int | dict[str, Any] | None
    timeout: str | None
    env: NotRequired[dict[str, Any]]  # these four are as in a workflow file
    concurrency: NotRequired[dict[str, Any]]
    throttle: NotRequired[dict[str, Any]]
    priority: NotRequired[str]
    schedules: list[dict[str, Any]]  # entries as under a file's `schedules:`
    python: NotRequired[str]  # its default interpreter; if left out, the remembered one stays


class BroadcastDeclaration(Strict):
    name: str
    needs: dict[str, list[str]]  # each signal, and the signals it follows
    schedules: list[dict[str, Any]]


class AppliedFile(Strict, total=False):
    """A workflow file has `body`; a Python file has what its apps declare."""

    path: Required[str]
    body: str
    signals: list[SignalDeclaration]
    broadcasts: list[BroadcastDeclaration]
    included: dict[str, str]  # the text of each `file:` that its calendars and handlers name
    localPath: str  # where it lies, if `path` is in one of the request's `folders`


class SentFile(Strict):
    path: str  # inside its folder
    executable: bool
    base64: str


class SentFolder(Strict):
    path: str
    files: list[SentFile]


class ApplyRequest(Strict, total=False):
    roots: Required[list[str]]  # the absolute paths given, which bound `prune`
    files: Required[list[AppliedFile]]
    folders: list[SentFolder]  # each run gets a copy of the one that holds its file
    remote: bool  # the paths are another machine's, so steps get no folder
    dryRun: bool
    prune: bool
    force: bool


class BackupRequest(Strict):
    path: str  # on the server's machine
