"""What records of every subject share."""

from typing import Any, Generic, Literal, NotRequired, TypeVar

from typing_extensions import TypedDict

T = TypeVar("T")

Kind = Literal["script", "pipeline", "graph", "node", "signal", "broadcast-static", "broadcast-dynamic"]
Priority = Literal["high", "normal", "low"]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None


class Error(TypedDict):
    """The codes of a 409:

    - `concurrency`, `throttle`: a limit turned the run away.
    - `runs_in_progress`: the schedule has live runs; send `alongside`.
    - `handled`: a handler owns the schedule, and was started instead.
    - `filtered`: the schedule's condition is false for the event.
    - `changed`, `deleted`, `exists`: it is no longer as the request says that it was.
    - `file_defined`: change it in its file.
    - `needed`, `breaks_schedules`: something needs the workflow as it is; send `force`.
    - `in_use`: schedules use the calendar.
    - `narrow_key`: the schedule belongs to a narrow key.
    - `key_reused`: the idempotency key belongs to another request.
    - `not_empty`: an import found definitions or their history.
    - `out_of_reach`, `damaged`: an artifact is not where this server can read it, or is not what was saved.
    - `key_missing`: the backup was written, but without the key to the secrets.
    - `reload_failed`, `replaced`: the old server goes on, or another reload came first.
    - `conflict`: anything else that the store forbids.
    """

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
