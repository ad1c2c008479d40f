"""The seam between deciding that a step runs and running it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from msgspec import Struct

from onbeat.engine.runs.log_buffer import LogBuffer
from onbeat.engine.runs.logs import Written
from onbeat.engine.runs.results import Result
from onbeat.engine.runs.state import Attempt, Run
from onbeat.nodes.protocol import Answer
from onbeat.secrets.vault import Vault
from onbeat.workflows.graph import Step

_LOG_BYTES_PER_PASS = 128 << 10  # compressed; a turn that stored more would delay ticks
_HELD_UP_SECONDS = 0.01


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
        self.is_behind = False  # some log is longer than a pass takes
        self.is_held_up = False  # and the writer has yet to store what earlier passes took of it
        self._behind_logs: list[tuple[Attempt, Answer | Result]] = []  # answers that wait for the rest of their log

    def answer(self, attempt: Attempt, answer: Answer | Result) -> None:
        self.answers.append((attempt, answer))
        self._wake()

    def logged(self, buffer: LogBuffer) -> None:
        self._buffers[buffer] = None
        self._wake()

    def collect(self) -> tuple[list[Written], list[tuple[Attempt, Answer | Result]]]:
        """What to store next. It is offered again until `stored` says that it was committed."""
        if self.logs:
            # The database is away. Leaving newer text in its buffers bounds memory, and answers
            # wait behind it so that a log is complete when its step ends.
            self._wake()
            return self.logs, []
        if self._buffers:
            self._take_logs()
        return self.logs, self.answers[:]

    def stored(self, answers: int) -> None:
        self.logs = []
        del self.answers[:answers]

    def _take_logs(self) -> None:
        share = _LOG_BYTES_PER_PASS // len(self._buffers) + 1
        self.logs = [buffer.take(share) for buffer in self._buffers if not (self.is_held_up and buffer.is_behind)]
        self._buffers = {buffer: None for buffer in self._buffers if buffer.is_behind}
        self.is_behind = bool(self._buffers)
        if self.is_behind or self._behind_logs:
            behind, answers = {buffer.attempt for buffer in self._buffers}, self._behind_logs + self.answers
            self._behind_logs = [each for each in answers if each[0] in behind]
            self.answers = [each for each in answers if each[0] not in behind]
        if self.is_behind and self.is_held_up:
            asyncio.get_running_loop().call_later(_HELD_UP_SECONDS, self._wake)
        elif self.is_behind:
            self._wake()
        self.is_held_up = False


class Executor(Protocol):
    """Runs tasks, and reports each one's answer to the inbox exactly once."""

    def start(self, tasks: list[Task]) -> None: ...

    def stop(self, attempt: Attempt, reason: str, *, kill: bool = False) -> None:
        """Its answer, when its processes are gone, is a failure with `reason`."""

    def runs_with_files(self) -> set[str]: ...

    def session_of(self, attempt: Attempt) -> int | None:
        """The session that its processes are in, if it has any."""

    def release(self, ended: Sequence[Run]) -> None:
        """What was kept for these runs may go."""
