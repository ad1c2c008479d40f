"""The engine's side of one Python worker: its pipes, and the requests that it holds."""

import asyncio
import os
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from time import monotonic
from typing import Generic, Protocol, Self, TypeVar

from onbeat.nodes.output import READ_SIZE, LogDecoder
from onbeat.nodes.protocol import Call
from onbeat.nodes.python.fork_server import ForkServer
from onbeat.nodes.python.worker import wire

_NOT_AN_ANSWER = wire.READY | wire.MORE | wire.ASKS_RUN_DIR | wire.LOADING


class Sendable(Protocol):
    call: Call
    line: bytes
    over: bool

    def run_dir_reply(self) -> bytes: ...


R = TypeVar("R", bound=Sendable)
Report = tuple[R, int, bytes]  # a request, and the flags and payload of its answer


class Channel(Generic[R]):
    def __init__(self, number: int, slot: int, fork_server: ForkServer, on_readable: Callable[[Self], object]) -> None:
        self.number = number
        self.pid = 0  # until the worker is ready
        self.slot = slot  # in the registry
        self.megabytes = 0  # that it has grown by
        self.since = 0.0  # when it last got requests or became idle
        self.answered_at = self.loaded_at = 0.0
        self.is_loading = False
        self.requests: deque[R] = deque()  # unanswered, in the order that they run
        self.ending = False
        self.preface = b""  # to go before its first requests
        self.last_report: Report[R] | None = None  # kept back until the worker's processes are gone
        self._mark = fork_server.mark
        self._lines_sent = 0
        self._unsent = bytearray()
        self._unread = b""
        self._parts: list[bytes] = []
        self._decoder: LogDecoder | None = None
        self._loop = asyncio.get_running_loop()
        with ExitStack() as theirs, ExitStack() as ours:
            their_lines, self._lines = _pipe(theirs, ours)
            self._spare_tokens, self._tokens = _pipe(ours, ours)
            self._output, their_output = _pipe(ours, theirs)
            for descriptor in (self._lines, self._spare_tokens, self._output):
                os.set_blocking(descriptor, False)
            fork_server.fork(number, [their_lines, self._spare_tokens, their_output])
            self._descriptors = ours.pop_all()
        self._loop.add_reader(self._output, on_readable, self)

    def give(self, requests: list[R]) -> None:
        self.requests.extend(requests)
        first = self._lines_sent + 1
        self._lines_sent += len(requests)
        lines = self.preface + b"\n".join([request.line for request in requests]) + b"\n"
        tokens = b"".join(map(wire.TOKEN.pack, range(first, self._lines_sent + 1)))
        # What the worker is waiting for goes last, so that it wakes once.
        if self.preface:
            self.preface = b""
            os.write(self._tokens, tokens)
            self._send(lines)
        else:
            self._send(lines)
            os.write(self._tokens, tokens)

    def take_back(self) -> list[R]:
        """The requests that the worker has not begun, and now never will."""
        try:
            count = len(os.read(self._spare_tokens, READ_SIZE)) // wire.TOKEN.size
        except BlockingIOError:
            return []
        return [self.requests.pop() for _ in range(count)][::-1]

    def read(self) -> list[Report[R]]:
        """Pass output to the requests' logs, and return the answers that came with it."""
        try:
            data = os.read(self._output, READ_SIZE)
        except BlockingIOError:
            return []
        if not data:
            self._loop.remove_reader(self._output)
            return []
        data = self._unread + data
        reports: list[Report[R]] = []
        done = 0
        while (at := data.find(self._mark, done)) >= 0:
            if at > done:
                self._log(data[done:at])
                done = at
            start = at + wire.HEADER.size
            if start > len(data):
                break
            _, flags, self.megabytes, length = wire.HEADER.unpack_from(data, at)
            if start + length > len(data):
                break
            done = start + length
            self._on_frame(flags, data[start:done], reports)
        else:
            at = data.rfind(self._mark[:1], done)
            end = at if at >= 0 and self._mark.startswith(data[at:]) else len(data)
            if end > done:
                self._log(data[done:end])
                done = end
        self._unread = data[done:]
        return reports

    def close(self) -> None:
        """An idle worker exits when it sees this."""
        self._loop.remove_reader(self._output)
        self._loop.remove_writer(self._lines)
        self._descriptors.close()

    def _on_frame(self, flags: int, payload: bytes, reports: list[Report[R]]) -> None:
        if flags & _NOT_AN_ANSWER:
            if flags & wire.READY:
                self.pid = int(payload)
            elif flags & wire.LOADING:
                self.is_loading = bool(payload)
                self.loaded_at = monotonic()
            elif flags & wire.MORE:
                self._parts.append(payload)
            else:
                self._send(wire.RUN_DIR_REPLY + self.requests[0].run_dir_reply() + b"\n")
            return
        if self._parts:
            payload = b"".join([*self._parts, payload])
            self._parts.clear()
        if self._decoder:
            self._log(b"", final=True)
            self._decoder = None
        if flags & wire.LAST or (self.ending and len(self.requests) == 1):
            self.last_report = self.requests[0], flags, payload
        else:
            request = self.requests.popleft()
            request.over = True
            reports.append((request, flags, payload))

    def _log(self, data: bytes, *, final: bool = False) -> None:
        if self.requests:
            self._decoder = self._decoder or LogDecoder()
            if text := self._decoder.decode(data, final=final):
                self.requests[0].call.log(text)

    def _send(self, lines: bytes) -> None:
        was_waiting = bool(self._unsent)
        self._unsent += lines
        if not was_waiting and not self._flush():
            self._loop.add_writer(self._lines, self._on_writable)

    def _flush(self) -> bool:
        try:
            del self._unsent[: os.write(self._lines, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:  # the fork server is about to report the worker's death
            self._unsent.clear()
        return not self._unsent

    def _on_writable(self) -> None:
        if self._flush():
            self._loop.remove_writer(self._lines)


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """A pipe whose ends are closed with the given stacks."""
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends
