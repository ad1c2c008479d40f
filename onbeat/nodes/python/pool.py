"""The warm workers of one interpreter, and which request goes to which.

Quick bodies travel in batches to a few workers. When a batch takes too long, the requests in it that have
not begun are taken back. Those, and bodies that were slow last time, get a worker each.
"""

import asyncio
from collections import deque
from functools import partial
from itertools import count
from time import monotonic

import msgspec

from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_NESTING
from onbeat.core.values import checked_json, from_json
from onbeat.nodes.output import STOPPED, brief, failure
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import Reaper, describe_exit
from onbeat.nodes.protocol import Answer, Call, Failed, Succeeded
from onbeat.nodes.python.channel import Channel, Pace, Report, Request
from onbeat.nodes.python.fork_server import ForkServer
from onbeat.nodes.python.worker import wire

IDLE_SECONDS = 10.0

_STALL_SECONDS = 0.01
_BATCH_REQUESTS = 128  # their tokens fit one atomic write on every system
_BATCH_BYTES = 128 * 1024
_MOST_BATCHES = 2
_MOST_STARTING = 8
_FORK_PAUSE_SECONDS = 0.25


class Pool:
    def __init__(self, python: str, registry: ProcessRegistry, reaper: Reaper) -> None:
        self._python = python
        self._registry = registry
        self._reaper = reaper
        self._loop = asyncio.get_running_loop()
        self._fork_server: ForkServer | None = None
        self._fork_server_works = False
        self._numbers = count(1)
        self._channels: dict[int, Channel] = {}
        self._starting: set[Channel] = set()
        self._idle: list[Channel] = []  # the latest used is last
        self._batching: set[Channel] = set()  # busy with a batch that has not stalled
        self._quick: deque[Request] = deque()
        self._solo: deque[Request] = deque()
        self._stall_timer: asyncio.TimerHandle | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._fork_pause: asyncio.TimerHandle | None = None

    def warm(self) -> None:
        if not self._channels:
            self._fork()

    def add(self, call: Call, pace: Pace, line: bytes) -> None:
        """Queue a request for the next `dispatch`."""
        request = Request(call, pace, line, self._stop)
        call.on_stop = request.stop
        (self._solo if pace.slow else self._quick).append(request)

    def dispatch(self) -> None:
        while self._idle:
            if self._quick and len(self._batching) < _MOST_BATCHES:
                self._give_batch()
            elif self._solo:
                self._give_solo(self._solo.popleft())
            else:
                break
        wanted = len(self._solo) + bool(self._quick and not self._batching)
        for _ in range(min(wanted, _MOST_STARTING) - len(self._starting)):
            if not self._fork_pause:
                self._fork()
        # The timers run only while a request could be held up, or a worker is spare.
        if self._batching and not self._stall_timer and self._some_request_waits():
            due = min(channel.since for channel in self._batching) + _STALL_SECONDS
            self._stall_timer = self._loop.call_later(max(due - monotonic(), 0.001), self._relieve_stalls)
        if len(self._idle) > 1 and not self._idle_timer:
            self._idle_timer = self._loop.call_later(IDLE_SECONDS, self._retire_idle)

    async def close(self) -> None:
        for timer in (self._stall_timer, self._idle_timer, self._fork_pause):
            if timer:
                timer.cancel()
        for channel in list(self._channels.values()):
            self._discard(channel)
        self._quick.clear()
        self._solo.clear()
        if self._fork_server:
            await self._fork_server.close()

    def _some_request_waits(self) -> bool:
        return bool(self._quick) or any(len(channel.requests) > 1 for channel in self._batching)

    def _give_batch(self) -> None:
        requests: list[Request] = []
        size = 0
        while self._quick and len(requests) < _BATCH_REQUESTS and size < _BATCH_BYTES:
            request = self._quick.popleft()
            if request.pace.slow:
                self._solo.append(request)
            elif not request.over:
                requests.append(request)
                size += len(request.line)
        if requests:
            channel = self._idle.pop()
            channel.since = monotonic()
            channel.give(requests)
            self._batching.add(channel)

    def _give_solo(self, request: Request) -> None:
        if request.is_quick():
            self._quick.append(request)
        elif not request.over:
            self._idle.pop().give([request])

    def _relieve_stalls(self) -> None:
        self._stall_timer = None
        for channel in list(self._batching):
            self._on_readable(channel)  # it may be the event loop that was slow
            if channel in self._batching and monotonic() - channel.since >= _STALL_SECONDS:
                self._relieve(channel)
        self.dispatch()

    def _relieve(self, channel: Channel) -> None:
        self._batching.remove(channel)
        requests = channel.take_back()
        if not channel.requests:
            self._quick.extendleft(reversed(requests))
            self._rest(channel)
            return
        channel.requests[-1].pace.slow = True
        for request in reversed(requests):
            request.setbacks += 1
            if request.is_quick():
                self._quick.appendleft(request)
            elif request.pace.slow:
                self._solo.append(request)
            else:
                self._solo.appendleft(request)

    def _rest(self, channel: Channel) -> None:
        self._batching.discard(channel)
        channel.since = monotonic()
        self._idle.append(channel)

    def _retire_idle(self) -> None:
        self._idle_timer = None
        for channel in self._idle[:-1]:
            if monotonic() - channel.since >= IDLE_SECONDS / 2:
                self._discard(channel)
        self.dispatch()

    def _fork(self) -> None:
        slot = None
        try:
            slot = self._registry.reserve()
            if self._fork_server is None:
                self._fork_server = ForkServer(self._python, self._registry, self._on_exit, self._on_fork_server_lost)
                self._fork_server_works = False
            channel = Channel(next(self._numbers), slot, self._fork_server, self._on_readable)
        except (Invalid, OSError) as error:
            if slot is not None:
                self._registry.release(slot)
            self._fail_waiting(failure(error))
            return
        self._channels[channel.number] = channel
        self._starting.add(channel)

    def _fail_waiting(self, answer: Failed) -> None:
        """No new worker can be had. Requests go on waiting only if another may come back for them."""
        if self._channels:
            self._fork_pause = self._fork_pause or self._loop.call_later(_FORK_PAUSE_SECONDS, self._fork_again)
            return
        for queue in (self._quick, self._solo):
            while queue:
                self._withdraw(queue.popleft(), answer)

    def _fork_again(self) -> None:
        self._fork_pause = None
        self.dispatch()

    def _withdraw(self, request: Request, answer: Failed) -> None:
        if not request.over:
            request.over = True
            self._loop.call_soon(_finish, request, answer)

    def _on_readable(self, channel: Channel) -> None:
        if channel.number not in self._channels:
            return
        reports = channel.read()
        for request, flags, _ in reports:
            request.pace.slow = bool(flags & wire.SLOW)
        if channel.ending:
            pass
        elif channel.last_report:
            self._end(channel, "")
        elif channel.pid and channel in self._starting:
            self._fork_server_works = True
            self._starting.remove(channel)
            self._registry.record(channel.slot, channel.pid)
            self._rest(channel)
            self.dispatch()
        elif reports and not channel.requests:
            self._rest(channel)
            self.dispatch()
        for report in reports:
            _finish(report[0], _answer(report))

    def _stop(self, request: Request, kill: bool) -> None:
        channel = request.channel
        if channel is not None:
            self._quick.extendleft(reversed(channel.take_back()))
        if request.channel is None:
            self._withdraw(request, Failed(STOPPED))
        elif request is request.channel.requests[-1]:  # otherwise it has ended, and its answer is on the way
            self._end(request.channel, STOPPED, kill=kill)
        if channel is not None and not channel.requests and not channel.ending:
            self._rest(channel)
        self._loop.call_soon(self.dispatch)  # after the other stops of this turn

    def _on_exit(self, number: int, code: int) -> None:
        if channel := self._channels.get(number):
            reason = "could not be started" if code == wire.FORK_FAILED else describe_exit(code)
            self._lose(channel, f"the Python process {reason}")
            self.dispatch()

    def _on_fork_server_lost(self, reason: str) -> None:
        self._fork_server = None
        for channel in list(self._channels.values()):
            self._lose(channel, reason)
        if not self._fork_server_works:
            self._fail_waiting(Failed(reason))
        self.dispatch()

    def _lose(self, channel: Channel, reason: str) -> None:
        if channel.requests:
            self._end(channel, reason)
            return
        self._discard(channel)
        if not channel.pid and self._fork_server:
            self._fail_waiting(Failed(reason))

    def _end(self, channel: Channel, reason: str, *, kill: bool = False) -> None:
        """End a worker. The request that it began last is answered when its processes are gone."""
        self._quick.extendleft(reversed(channel.take_back()))
        self._batching.discard(channel)
        if kill or not channel.ending:
            self._reaper.end(channel.pid, partial(self._on_gone, channel, reason), kill=kill)
        channel.ending = True
        self._loop.call_soon(self.dispatch)

    def _on_gone(self, channel: Channel, reason: str) -> None:
        if channel.number not in self._channels:
            return
        self._on_readable(channel)
        self._discard(channel)
        for request in channel.requests:
            request.over = True
            report = channel.last_report
            _finish(request, _answer(report) if report and reason != STOPPED else Failed(reason))

    def _discard(self, channel: Channel) -> None:
        del self._channels[channel.number]
        self._starting.discard(channel)
        if channel in self._idle:
            self._idle.remove(channel)
        self._registry.release(channel.slot)
        channel.close()


def _finish(request: Request, answer: Answer) -> None:
    request.call.on_stop = None
    request.call.finish(answer)


def _answer(report: Report) -> Answer:
    _, flags, payload = report
    if flags & wire.ERROR:
        return Failed(brief(payload.decode()))
    try:
        value = from_json(payload)
        if payload.count(b"[") + payload.count(b"{") > MAX_NESTING:
            checked_json(value, "the returned value")
    except Invalid as error:
        return Failed(error.message)
    except (msgspec.DecodeError, RecursionError) as error:
        return Failed(f"the returned value is past a limit: {error}")
    return Succeeded(value)
