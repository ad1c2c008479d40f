"""The seam between deciding that a step runs and running it."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol

from msgspec import Struct

from onbeat.engine.runs.logs import LogBuffer, Written
from onbeat.engine.runs.results import Result
from onbeat.engine.runs.state import Attempt, Run
from onbeat.nodes.protocol import Answer
from onbeat.secrets.vault import Vault
from onbeat.workflows.graph import Step


class Task(Struct, eq=False):
    """A claimed attempt. Executors read only the fields of `run` that never change."""

    attempt: Attempt
    run: Run
    step: Step
    variables: dict[str, Any]
    timeout_ms: int | None
    vault: Vault


class Inbox:
    """What an executor has to report, until a transaction has stored it. Used on the event loop only."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._buffers: dict[LogBuffer, None] = {}
        self.answers: list[tuple[Attempt, Answer | Result]] = []
        self.logs: list[Written] = []

    def answer(self, attempt: Attempt, answer: Answer | Result) -> None:
        self.answers.append((attempt, answer))
        self._wake()

    def logged(self, buffer: LogBuffer) -> None:
        self._buffers[buffer] = None
        self._wake()

    def collect(self) -> tuple[list[Written], list[tuple[Attempt, Answer | Result]]]:
        """What to store next. It is offered again until `stored` says that it was committed."""
        if self.logs:
            # The database is away. Leaving newer text in its capped buffers bounds memory, and answers
            # wait behind it so that a log is complete when its step ends.
            self._wake()
            return self.logs, []
        self.logs = [buffer.drain() for buffer in self._buffers]
        self._buffers = {}
        return self.logs, self.answers[:]

    def stored(self, answers: int) -> None:
        self.logs = []
        del self.answers[:answers]


class Executor(Protocol):
    """Runs tasks, and reports each one's answer to the inbox exactly once."""

    def start(self, tasks: list[Task]) -> None: ...

    def stop(self, attempt: Attempt, reason: str, *, kill: bool = False) -> None:
        """Its answer, when its processes are gone, is a failure with `reason`."""

    def runs_with_files(self) -> set[str]: ...

    def session_of(self, attempt: Attempt) -> int | None:
        """The session that its processes are in, if it has any."""

    def release(self, ended: Iterable[Run]) -> None:
        """What was kept for these runs may go."""

    async def close(self) -> None: ...
