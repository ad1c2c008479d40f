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
