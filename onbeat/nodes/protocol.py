"""What a node is given, and what it may answer."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from msgspec import Struct

from onbeat.core.errors import OnbeatError

T = TypeVar("T")
KILL_AFTER_SECONDS = 5.0
STOPPED = "stopped"  # the error of a stopped call, which the engine replaces with the reason


class Succeeded(Struct):
    output: Any = None
    files_at: str | None = None  # set by the executor, if the run has scratch files now


class Failed(Struct):
    error: str
    output: Any = None
    retry_after_ms: int | None = None  # the least wait before another attempt
    files_at: str | None = None


def failure(error: BaseException) -> Failed:
    return Failed(error.message if isinstance(error, OnbeatError) else f"{type(error).__name__}: {error}")


class Wait(Struct):
    """Hold the step, but no slot, for `duration_ms` or until the time `until`."""

    duration_ms: int | None = None
    until: int | None = None


class RunChild(Struct):
    """Hold the step, but no slot, until a run of the workflow `name` (`NAME[@V]`) ends."""

    name: str
    input: dict[str, Any]


class AskApproval(Struct):
    """Hold the step, but no slot, until a person answers."""

    message: str
    timeout: str | None = None  # a due time
    approvers: tuple[str, ...] = ()  # names of keys; without any, whoever may start runs


class SkipRun(Struct):
    reason: str


Answer = Succeeded | Failed | Wait | RunChild | AskApproval | SkipRun


class Call(Protocol):
    """One attempt of one step. Use it on the event loop's thread only."""

    run_id: str
    step_id: str
    attempt: int
    kind: str
    config: dict[str, Any]  # with its expressions rendered
    env: dict[str, str]
    # An absolute path, not checked to exist. None asks for any empty folder that no other run sees.
    cwd: str | None
    cwd_is_temporary: bool  # it was made for this run
    python: str | None
    job: str  # names the workflow's version, or the inline body. Two jobs never share a process.
    is_alone: bool  # its run makes no other call
    timeout_ms: int | None  # the engine enforces it, through `on_stop`
    is_root: bool  # no step comes before it
    # `input`, `steps`, `run`, `schedule`, `event` and `item`, as far as the graph uses them.
    variables: dict[str, Any]
    # Set by the node. Asks it to stop; with True, to kill without the usual grace. May be called again.
    on_stop: Callable[[bool], None] | None
    session: int | None  # set by the node, once the call has a process

    @property
    def has_retries_left(self) -> bool:
        """By the step's own `retries`."""

    def log(self, text: str, stream: int = 0) -> None:
        """Add text to the step's log. The engine caps it, and masks each stream as a whole. Never blocks."""

    def finish(self, answer: Answer) -> None:
        """Answer once, and only when the call's processes are gone, also after `on_stop`."""

    async def work_out(self, function: Callable[..., T], *arguments: Any) -> T:
        """A module's function that changes nothing, before the call's real work. If it proves slow it runs in another
        process, and the timeout begins after it.
        """

    def run_dir(self) -> str:
        """The scratch folder of the run, made on first use, with `input.json` and `event.json`."""

    def run_files(self) -> dict[str, str]:
        """The text of those files by name. A call that is alone may put them in any folder of its own instead."""


class Upcoming(Struct, frozen=True):
    """What is known of a call that is about to be due."""

    job: str
    kind: str
    cwd: str | None = None
    python: str | None = None


class Node(ABC):
    @abstractmethod
    def start(self, calls: list[Call]) -> None:
        """Begin each call without blocking. A fault in one call is that call's `Failed` answer."""

    async def close(self) -> None:  # noqa: B027
        """Release pools and processes. No call is running."""


class AsyncNode(Node):
    """A node written as one coroutine per call, which is cancelled to stop it."""

    @abstractmethod
    async def run(self, call: Call) -> Answer: ...

    def start(self, calls: list[Call]) -> None:
        for call in calls:
            until_stopped(call, self.run(call), call.finish)


def until_stopped(call: Call, work: Coroutine[Any, Any, T], then: Callable[[T | Failed], None]) -> None:
    """Begin `work`, which a stop of the call cancels. `then` gets its result, or why it has none."""

    def cancel(_kill: bool) -> None:
        task.cancel()

    def on_done(_: object) -> None:
        call.on_stop = None
        error = OnbeatError(STOPPED) if task.cancelled() else task.exception()
        then(task.result() if error is None else failure(error))

    task = asyncio.ensure_future(work)
    task.add_done_callback(on_done)
    call.on_stop = cancel
