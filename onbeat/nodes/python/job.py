"""A job, which is all that one Python process may serve, and its requests that wait for a worker."""

from collections import deque
from collections.abc import Callable

import msgspec

from onbeat.nodes.protocol import Call, failure
from onbeat.nodes.python.channel import Channel

_MOST_HABITS = 1024


class JobKey(msgspec.Struct, frozen=True, gc=False):
    """With the interpreter, whose pool it is in."""

    name: str  # the call's `job`, or the application's file
    file: str | None
    folder: str | None
    env: tuple[tuple[str, str], ...]
    sent: str | None = None  # the folder of the files that `file` was applied with


class Habits:
    """How a function behaved last time. None until it has run."""

    slow: bool | None = None
    uses_run_dir: bool | None = None


class Request:
    """One call, on its way to a worker and back."""

    __slots__ = ("call", "channel", "habits", "is_stopping", "job", "line", "on_stop", "over", "setbacks")

    def __init__(
        self, job: "Job", call: Call, habits: Habits, line: bytes, on_stop: Callable[["Request", bool], None]
    ) -> None:
        self.job = job
        self.call = call
        self.habits = habits
        self.line = line
        self.on_stop = on_stop
        self.channel: JobChannel | None = None
        self.setbacks = 0  # how often it was taken back from behind a slow function
        self.is_stopping = False
        self.over = False

    def is_quick(self) -> bool:
        """A function whose pace varies could hold up one batch after another, so trust in it runs out."""
        return self.habits.slow is False and self.setbacks < 2

    def stop(self, kill: bool) -> None:
        if not self.over:
            self.is_stopping = True
            self.on_stop(self, kill)

    def run_dir_reply(self) -> bytes:
        try:
            return msgspec.json.encode((run_dir_of(self.call), None))
        except Exception as error:
            return msgspec.json.encode((None, failure(error).error))


def run_dir_of(call: Call) -> str | dict[str, str]:
    """A run's only call needs just the files, for a folder that its worker keeps."""
    return call.run_files() if call.is_alone else call.run_dir()


class JobChannel(Channel[Request]):
    job: "Job | None" = None  # the only one that its worker will ever serve

    def dedicate(self, job: "Job") -> None:
        self.job = job
        job.workers += 1
        self.preface = job.description + b"\n"

    def give(self, requests: list[Request]) -> None:
        for request in requests:
            request.channel, request.call.session = self, self.pid
        super().give(requests)

    def take_back(self) -> list[Request]:
        requests = super().take_back()
        for request in requests:
            request.channel = request.call.session = None
        return requests


class Job:
    def __init__(self, key: JobKey) -> None:
        self.key = key
        self.description = msgspec.json.encode((key.file, key.folder, dict(key.env), key.sent))
        self.quick: deque[Request] = deque()
        self.solo: deque[Request] = deque()
        self.workers = 0
        self.idle: list[JobChannel] = []  # the latest used is last
        self.batching: set[JobChannel] = set()  # busy with a batch that has not stalled
        self._habits: dict[str, Habits] = {}

    def habits_of(self, source_or_name: str) -> Habits:
        habits = self._habits.get(source_or_name)
        if habits is None:
            if len(self._habits) >= _MOST_HABITS:
                self._habits.clear()
            habits = self._habits[source_or_name] = Habits()
        return habits

    def workers_wanted(self) -> int:
        return len(self.solo) + bool(self.quick and not self.batching)

    def may_stall(self) -> bool:
        for channel in self.batching:  # noqa: SIM110 - it runs for every request
            if self.quick or len(channel.requests) > 1:
                return True
        return False

    def next_batch(self, most_requests: int, most_bytes: int) -> list[Request]:
        requests: list[Request] = []
        while self.quick and len(requests) < most_requests and most_bytes > 0:
            request = self.quick.popleft()
            if request.habits.slow:
                self.solo.append(request)
            elif not request.over:
                requests.append(request)
                most_bytes -= len(request.line)
        return requests

    def set_back(self, requests: list[Request]) -> None:
        """They were taken back from behind a slow function."""
        for request in reversed(requests):
            request.setbacks += 1
            if request.is_quick():
                self.quick.appendleft(request)
            elif request.habits.slow:
                self.solo.append(request)
            else:
                self.solo.appendleft(request)
