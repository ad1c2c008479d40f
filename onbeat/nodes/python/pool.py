"""The warm workers of one interpreter, and which job goes to which.

Quick bodies travel in batches to a few workers. When a batch takes too long, the jobs in it that have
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
from onbeat.nodes.python.channel import Channel, Job, Pace, Report
from onbeat.nodes.python.fork_server import Template
from onbeat.nodes.python.worker import wire

IDLE_SECONDS = 10.0

_STALL_SECONDS = 0.01
_BATCH_JOBS = 128  # their tokens fit one atomic write on every system
_BATCH_BYTES = 128 * 1024
_MOST_BATCHES = 2
_MOST_STARTING = 8
_FORK_PAUSE_SECONDS = 0.25


class Pool:
    def __init__(self, python: str, ledger: ProcessRegistry, reaper: Reaper) -> None:
        self._python = python
        self._ledger = ledger
        self._reaper = reaper
        self._loop = asyncio.get_running_loop()
        self._template: Template | None = None
        self._template_works = False
        self._numbers = count(1)
        self._channels: dict[int, Channel] = {}
        self._starting: set[Channel] = set()
        self._idle: list[Channel] = []  # the latest used is last
        self._batching: set[Channel] = set()  # busy with a batch that has not stalled
        self._quick: deque[Job] = deque()
        self._solo: deque[Job] = deque()
        self._stall_timer: asyncio.TimerHandle | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._fork_pause: asyncio.TimerHandle | None = None

    def warm(self) -> None:
        if not self._channels:
            self._fork()

    def add(self, call: Call, pace: Pace, line: bytes) -> None:
        """Queue a job for the next `dispatch`."""
        job = Job(call, pace, line, self._stop)
        call.on_stop = job.stop
        (self._solo if pace.slow else self._quick).append(job)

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
        # The timers run only while a job could be held up, or a worker is spare.
        if self._batching and not self._stall_timer and self._some_job_waits():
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
        if self._template:
            await self._template.close()

    def _some_job_waits(self) -> bool:
        return bool(self._quick) or any(len(channel.jobs) > 1 for channel in self._batching)

    def _give_batch(self) -> None:
        jobs: list[Job] = []
        size = 0
        while self._quick and len(jobs) < _BATCH_JOBS and size < _BATCH_BYTES:
            job = self._quick.popleft()
            if job.pace.slow:
                self._solo.append(job)
            elif not job.over:
                jobs.append(job)
                size += len(job.line)
        if jobs:
            channel = self._idle.pop()
            channel.since = monotonic()
            channel.give(jobs)
            self._batching.add(channel)

    def _give_solo(self, job: Job) -> None:
        if job.is_quick():
            self._quick.append(job)
        elif not job.over:
            self._idle.pop().give([job])

    def _relieve_stalls(self) -> None:
        self._stall_timer = None
        for channel in list(self._batching):
            self._on_readable(channel)  # it may be the event loop that was slow
            if channel in self._batching and monotonic() - channel.since >= _STALL_SECONDS:
                self._relieve(channel)
        self.dispatch()

    def _relieve(self, channel: Channel) -> None:
        self._batching.remove(channel)
        jobs = channel.take_back()
        if not channel.jobs:
            self._quick.extendleft(reversed(jobs))
            self._rest(channel)
            return
        channel.jobs[-1].pace.slow = True
        for job in reversed(jobs):
            job.setbacks += 1
            if job.is_quick():
                self._quick.appendleft(job)
            elif job.pace.slow:
                self._solo.append(job)
            else:
                self._solo.appendleft(job)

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
            slot = self._ledger.reserve()
            if self._template is None:
                self._template = Template(self._python, self._ledger, self._on_exit, self._on_template_lost)
                self._template_works = False
            channel = Channel(next(self._numbers), slot, self._template, self._on_readable)
        except (Invalid, OSError) as error:
            if slot is not None:
                self._ledger.release(slot)
            self._fail_waiting(failure(error))
            return
        self._channels[channel.number] = channel
        self._starting.add(channel)

    def _fail_waiting(self, answer: Failed) -> None:
        """No new worker can be had. Jobs go on waiting only if another may come back for them."""
        if self._channels:
            self._fork_pause = self._fork_pause or self._loop.call_later(_FORK_PAUSE_SECONDS, self._fork_again)
            return
        for queue in (self._quick, self._solo):
            while queue:
                self._withdraw(queue.popleft(), answer)

    def _fork_again(self) -> None:
        self._fork_pause = None
        self.dispatch()

    def _withdraw(self, job: Job, answer: Failed) -> None:
        if not job.over:
            job.over = True
            self._loop.call_soon(_finish, job, answer)

    def _on_readable(self, channel: Channel) -> None:
        if channel.number not in self._channels:
            return
        reports = channel.read()
        for job, flags, _ in reports:
            job.pace.slow = bool(flags & wire.SLOW)
        if channel.ending:
            pass
        elif channel.last_report:
            self._end(channel, "")
        elif channel.pid and channel in self._starting:
            self._template_works = True
            self._starting.remove(channel)
            self._ledger.record(channel.slot, channel.pid)
            self._rest(channel)
            self.dispatch()
        elif reports and not channel.jobs:
            self._rest(channel)
            self.dispatch()
        for report in reports:
            _finish(report[0], _answer(report))

    def _stop(self, job: Job, kill: bool) -> None:
        channel = job.channel
        if channel is not None:
            self._quick.extendleft(reversed(channel.take_back()))
        if job.channel is None:
            self._withdraw(job, Failed(STOPPED))
        elif job is job.channel.jobs[-1]:  # otherwise it has ended, and its answer is on the way
            self._end(job.channel, STOPPED, kill=kill)
        if channel is not None and not channel.jobs and not channel.ending:
            self._rest(channel)
        self._loop.call_soon(self.dispatch)  # after the other stops of this turn

    def _on_exit(self, number: int, code: int) -> None:
        if channel := self._channels.get(number):
            reason = "could not be started" if code == wire.FORK_FAILED else describe_exit(code)
            self._lose(channel, f"the Python process {reason}")
            self.dispatch()

    def _on_template_lost(self, reason: str) -> None:
        self._template = None
        for channel in list(self._channels.values()):
            self._lose(channel, reason)
        if not self._template_works:
            self._fail_waiting(Failed(reason))
        self.dispatch()

    def _lose(self, channel: Channel, reason: str) -> None:
        if channel.jobs:
            self._end(channel, reason)
            return
        self._discard(channel)
        if not channel.pid and self._template:
            self._fail_waiting(Failed(reason))

    def _end(self, channel: Channel, reason: str, *, kill: bool = False) -> None:
        """End a worker. The job that it began last is answered when its processes are gone."""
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
        for job in channel.jobs:
            job.over = True
            report = channel.last_report
            _finish(job, _answer(report) if report and reason != STOPPED else Failed(reason))

    def _discard(self, channel: Channel) -> None:
        del self._channels[channel.number]
        self._starting.discard(channel)
        if channel in self._idle:
            self._idle.remove(channel)
        self._ledger.release(channel.slot)
        channel.close()


def _finish(job: Job, answer: Answer) -> None:
    job.call.on_stop = None
    job.call.finish(answer)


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
