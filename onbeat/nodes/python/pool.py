"""The workers of one interpreter, and which request goes to which.

A worker serves one job for its whole life. It begins as a spare, forked before anybody needs it.

A job's quick requests travel in batches. When a batch takes too long, the requests in it that have not begun are
taken back. Those, and functions that were slow last time, get a worker each.
"""

import asyncio
from collections import OrderedDict
from functools import partial
from itertools import count, islice
from time import monotonic

import msgspec

from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_NESTING
from onbeat.core.values import checked_json, from_json
from onbeat.nodes.output import brief
from onbeat.nodes.process_registry import ProcessRegistry
from onbeat.nodes.processes import FIRST_LOOK_SECONDS, Reaper, describe_exit, prefer_for_oom_kill
from onbeat.nodes.protocol import STOPPED, Answer, Call, Failed, Succeeded, failure
from onbeat.nodes.python.channel import Report
from onbeat.nodes.python.fork_server import ForkServer, Interpreter
from onbeat.nodes.python.idle_workers import IdleWorkers
from onbeat.nodes.python.job import Habits, Job, JobChannel, JobKey, Request
from onbeat.nodes.python.worker import wire

IDLE_SECONDS = 10.0

_STALL_SECONDS = 0.01
_MOST_STALL_FACTOR = 10
_LOADING_SECONDS = 1.0
_BATCH_REQUESTS = 128  # their tokens fit one atomic write on every system
_BATCH_BYTES = 128 * 1024
_MOST_BATCHES = 2  # of one job
_MOST_STARTING = 8
_SPARES = 2
_FORK_PAUSE_SECONDS = 0.25
_SECONDS_TO_CLOSE = 2


class Pool:
    def __init__(self, interpreter: Interpreter, registry: ProcessRegistry, reaper: Reaper) -> None:
        self._interpreter = interpreter
        self._registry = registry
        self._reaper = reaper
        self._loop = asyncio.get_running_loop()
        self._fork_server: ForkServer | None = None
        self._fork_server_works = False
        self._numbers = count(1)
        self._channels: dict[int, JobChannel] = {}
        self._starting: set[JobChannel] = set()
        self._spares: list[JobChannel] = []
        self._spares_wanted = 0
        self._expected_at = 0.0
        self._idle = IdleWorkers()
        self._jobs: dict[JobKey, Job] = {}
        self._changed: dict[Job, None] = {}  # since the last dispatch
        self._short_of_workers: OrderedDict[Job, None] = OrderedDict()  # they take turns
        self._may_stall: set[Job] = set()  # a request of theirs waits behind another
        self._stall_timer: asyncio.TimerHandle | None = None
        self._idle_timer: asyncio.TimerHandle | None = None
        self._fork_pause: asyncio.TimerHandle | None = None
        self._is_closed = False

    def warm(self) -> None:
        self._spares_wanted = max(self._spares_wanted, _SPARES)
        self.dispatch()

    def expect(self, names: set[str]) -> None:
        """Have a worker ready for each of these jobs."""
        self._expected_at = monotonic()
        missing = len(names - self._idle.hold(names))
        self._spares_wanted = _SPARES + min(missing, self._idle.room())
        self.dispatch()

    def is_in_use(self) -> bool:
        busy = (channel.requests or channel.ending for channel in self._channels.values())
        return bool(self._changed or self._short_of_workers or any(busy))

    def job(self, key: JobKey) -> Job:
        job = self._jobs.get(key)
        if job is None:
            job = self._jobs[key] = Job(key)
        self._changed[job] = None
        return job

    def add(self, job: Job, call: Call, habits: Habits, line: bytes) -> None:
        """Queue a request for the next `dispatch`."""
        request = Request(job, call, habits, line, self._stop)
        call.on_stop = request.stop
        (job.solo if habits.slow else job.quick).append(request)

    def dispatch(self) -> None:
        if self._is_closed:
            return
        changed, self._changed = self._changed, {}
        for job in changed:
            self._serve(job)
        while self._spares and self._short_of_workers:
            job, _ = self._short_of_workers.popitem(last=False)
            channel = self._spares.pop()
            channel.dedicate(job)
            self._idle.add(channel)
            self._spares_wanted = max(self._spares_wanted - 1, _SPARES)
            self._serve(job)
        if self._short_of_workers or len(self._spares) < self._spares_wanted:
            wanted = sum(job.workers_wanted() for job in islice(self._short_of_workers, _MOST_STARTING))
            for _ in range(
                min(wanted or self._spares_wanted - len(self._spares), _MOST_STARTING) - len(self._starting)
            ):
                if not self._fork_pause:
                    self._fork()
        while channel_over := self._idle.one_too_many():
            self._retire(channel_over)
        # The timers run only while a request could be held up, or a worker could be let go.
        if self._may_stall and not self._stall_timer:
            patience = self._patience()
            due = min((_stalls_at(each, patience) for job in self._may_stall for each in job.batching), default=0)
            delay = min(max(due - monotonic(), 0.001), _STALL_SECONDS)
            self._stall_timer = self._loop.call_later(delay, self._relieve_stalls)
        if not self._idle_timer and (self._idle or len(self._spares) > _SPARES):
            self._idle_timer = self._loop.call_later(IDLE_SECONDS, self._retire_idle)

    async def close(self) -> None:
        self._is_closed = True
        for timer in (self._stall_timer, self._idle_timer, self._fork_pause):
            if timer:
                timer.cancel()
        for channel in self._idle.all():
            self._retire(channel)
        for channel in [*self._spares, *self._starting]:
            self._discard(channel)
        give_up_at = monotonic() + _SECONDS_TO_CLOSE
        while any(channel.ending for channel in self._channels.values()) and monotonic() < give_up_at:
            await asyncio.sleep(FIRST_LOOK_SECONDS)
        for channel in list(self._channels.values()):
            self._discard(channel)
        if self._fork_server:
            await self._fork_server.close()

    def _serve(self, job: Job) -> None:
        """Give the job's requests to its idle workers, and note what it still lacks."""
        while job.idle:
            if job.quick and len(job.batching) < _MOST_BATCHES:
                self._give_batch(job)
            elif job.solo:
                self._give_solo(job, job.solo.popleft())
            else:
                break
        if job.workers_wanted():
            self._short_of_workers[job] = None
        else:
            self._short_of_workers.pop(job, None)
            if not job.workers and self._jobs.get(job.key) is job:
                del self._jobs[job.key]
        if job.may_stall():
            self._may_stall.add(job)
        else:
            self._may_stall.discard(job)

    def _give_batch(self, job: Job) -> None:
        if requests := job.next_batch(_BATCH_REQUESTS, _BATCH_BYTES):
            channel = self._idle.take(job)
            channel.since = monotonic()
            channel.give(requests)
            job.batching.add(channel)

    def _give_solo(self, job: Job, request: Request) -> None:
        if request.is_quick():
            job.quick.append(request)
        elif not request.over:
            self._idle.take(job).give([request])

    def _patience(self) -> float:
        """Batches that run together slow each other down, which more workers would only make worse."""
        return _STALL_SECONDS * min(1 + (len(self._may_stall) - 1) / 4, _MOST_STALL_FACTOR)

    def _relieve_stalls(self) -> None:
        patience = self._patience()
        for job in list(self._may_stall):
            for channel in list(job.batching):
                if _stalls_at(channel, patience) <= monotonic():
                    self._on_readable(channel)  # it may be the event loop that was slow
                if channel in job.batching and _stalls_at(channel, patience) <= monotonic():
                    self._relieve(job, channel)
        self._stall_timer = None
        self.dispatch()

    def _relieve(self, job: Job, channel: JobChannel) -> None:
        job.batching.remove(channel)
        self._changed[job] = None
        requests = channel.take_back()
        if channel.requests:
            channel.requests[-1].habits.slow = True
            job.set_back(requests)
        else:
            job.quick.extendleft(reversed(requests))
            self._rest(job, channel)

    def _take_back(self, channel: JobChannel) -> None:
        if job := channel.job:
            job.quick.extendleft(reversed(channel.take_back()))
            self._changed[job] = None

    def _rest(self, job: Job, channel: JobChannel) -> None:
        job.batching.discard(channel)
        self._idle.add(channel)
        self._changed[job] = None

    def _retire_idle(self) -> None:
        self._idle_timer = None
        for channel in self._idle.expired(IDLE_SECONDS / 2):
            self._retire(channel)
        if monotonic() - self._expected_at >= IDLE_SECONDS / 2:
            self._spares_wanted = min(self._spares_wanted, _SPARES)
            for channel in self._spares[_SPARES:]:
                self._discard(channel)
        self.dispatch()

    def _retire(self, channel: JobChannel) -> None:
        """Let an idle worker go. Only an application's may have threads and processes, which must be ended too."""
        if channel.job and channel.job.key.file:
            self._end(channel, "")
        else:
            self._discard(channel)

    def _fork(self) -> None:
        slot = None
        try:
            slot = self._registry.reserve()
            if self._fork_server is None:
                self._fork_server = ForkServer(
                    self._interpreter, self._registry, self._on_exit, self._on_fork_server_lost
                )
                self._fork_server_works = False
            channel = JobChannel(next(self._numbers), slot, self._fork_server, self._on_readable)
        except (Invalid, OSError) as error:
            if slot is not None:
                self._registry.release(slot)
            self._cannot_fork(failure(error))
            return
        self._channels[channel.number] = channel
        self._starting.add(channel)

    def _cannot_fork(self, answer: Failed) -> None:
        """Requests go on waiting only if another worker may come back for them, or make room."""
        self._spares_wanted = 0
        if self._channels:
            for channel in self._idle.all()[:_MOST_STARTING] if self._short_of_workers else ():
                self._retire(channel)
            self._fork_pause = self._fork_pause or self._loop.call_later(_FORK_PAUSE_SECONDS, self._fork_again)
            return
        for job in self._jobs.values():
            for request in (*job.quick, *job.solo):
                self._withdraw(request, answer)
        self._jobs.clear()
        self._changed.clear()
        self._short_of_workers.clear()

    def _fork_again(self) -> None:
        self._fork_pause = None
        self.dispatch()

    def _withdraw(self, request: Request, answer: Failed) -> None:
        if not request.over:
            request.over = True
            self._loop.call_soon(_finish, request, answer)

    def _on_readable(self, channel: JobChannel) -> None:
        if channel.number not in self._channels:
            return
        reports = channel.read()
        if reports:
            channel.answered_at = monotonic()
        for request, flags, _ in reports:
            request.habits.slow = bool(flags & wire.SLOW)
            request.habits.uses_run_dir = bool(flags & wire.USED_RUN_DIR)
        if channel.ending:
            pass
        elif channel.last_report:
            self._end(channel, "")
        elif channel.job:
            if reports and not channel.requests:
                self._rest(channel.job, channel)
                self.dispatch()
        elif channel.pid and channel in self._starting:
            self._fork_server_works = True
            self._starting.remove(channel)
            self._registry.record(channel.slot, channel.pid)
            prefer_for_oom_kill(channel.pid)
            self._spares.append(channel)
            self.dispatch()
        for report in reports:
            _finish(report[0], _answer(report))

    def _stop(self, request: Request, kill: bool) -> None:
        channel = request.channel
        if channel is not None:
            self._take_back(channel)
        if request.channel is None:
            self._withdraw(request, Failed(STOPPED))
        elif request is request.channel.requests[-1]:  # otherwise it has ended, and its answer is on the way
            self._end(request.channel, STOPPED, kill=kill)
        if channel is not None and not channel.requests and not channel.ending:
            self._rest(request.job, channel)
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
            self._cannot_fork(Failed(reason))
        self.dispatch()

    def _lose(self, channel: JobChannel, reason: str) -> None:
        if channel.requests:
            self._end(channel, reason)
            return
        self._retire(channel)
        if not channel.pid and self._fork_server:
            self._cannot_fork(Failed(reason))

    def _end(self, channel: JobChannel, reason: str, *, kill: bool = False) -> None:
        """End a worker. The request that it began last is answered when its processes are gone."""
        self._take_back(channel)
        self._set_aside(channel)
        if kill or not channel.ending:
            self._reaper.end(channel.pid, partial(self._on_gone, channel, reason), kill=kill)
        channel.ending = True
        self._loop.call_soon(self.dispatch)

    def _on_gone(self, channel: JobChannel, reason: str) -> None:
        if channel.number not in self._channels:
            return
        self._on_readable(channel)
        self._discard(channel)
        report = channel.last_report
        for request in channel.requests:
            if report and report[1] & wire.DECLINED and not request.is_stopping:
                request.channel = None
                request.job.quick.appendleft(request)
            else:
                request.over = True
                _finish(request, _answer(report) if report and not request.is_stopping else Failed(reason or STOPPED))
        self.dispatch()

    def _set_aside(self, channel: JobChannel) -> None:
        if job := channel.job:
            job.batching.discard(channel)
            self._idle.discard(channel)
            self._changed[job] = None
        elif channel in self._starting:
            self._starting.remove(channel)
        else:
            self._spares.remove(channel)

    def _discard(self, channel: JobChannel) -> None:
        del self._channels[channel.number]
        self._set_aside(channel)
        if channel.job:
            channel.job.workers -= 1
        self._registry.release(channel.slot)
        channel.close()


def _stalls_at(channel: JobChannel, patience: float) -> float:
    """A batch that is importing, or keeps answering, gets longer than one that is stuck on a request."""
    if channel.is_loading:
        return channel.since + _LOADING_SECONDS
    began = min(max(channel.since, channel.loaded_at), channel.since + _LOADING_SECONDS)
    return min(max(began, channel.answered_at) + patience, began + 5 * patience)


def _finish(request: Request, answer: Answer) -> None:
    request.call.on_stop = None
    request.call.finish(answer)


def _answer(report: Report[Request]) -> Answer:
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
