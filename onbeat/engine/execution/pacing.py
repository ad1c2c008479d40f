"""Watches the steps that a worker has started, for the `Budget` of its next pass.

A step counts as busy until it has been measured, and steps are measured often only while others are held back.
"""

import asyncio
import math
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from time import monotonic, thread_time

from msgspec import Struct

from onbeat.core.values import to_json
from onbeat.engine.execution.budget import LARGEST_GUESS, Budget, Load, unknown_size
from onbeat.engine.execution.executor import Executor, Task
from onbeat.engine.execution.slots import Waiting
from onbeat.engine.runs.peers import Resource
from onbeat.engine.runs.queues import job_of, starts_process
from onbeat.engine.runs.state import Attempt
from onbeat.nodes.resources import Spare, Usage, measure_sessions, measure_spare
from onbeat.workflows.graph import Graph, Step

_QUICK_SECONDS = 0.25  # a step that ends within this is light, and an allowance fades at this pace
_MOST_EARNED = 8  # of allowance, by one step
_TOGETHER_SECONDS = 2.5
_BYTES_PER_SECOND = 2 << 30  # about as fast as a process can take memory
_SPARE_FRESH_SECONDS = 0.1
_USAGE_FRESH_SECONDS = 1.0
_FIRST_LOOK_SECONDS = 0.005
_LONGEST_LOOK_SECONDS = 0.25
_LATELY_SECONDS = 0.05
_REST_FACTOR = 4  # it rests so many times as long as measuring took
_TELL_AFTER_SECONDS = 0.25
_SETTLED_SECONDS = 5.0
_SIZED_BY = 8  # of a job's latest steps
_CROWD = 4  # so many steps at once are measured now and then in any case, to learn what they grow to
_CROWD_LOOK_SECONDS, _CROWD_REST_FACTOR = 1.0, 100
_REMEMBERED = 4_096  # jobs, and light steps of each


class _Job:
    """What its steps have shown so far."""

    def __init__(self) -> None:
        self.light: set[int] = set()  # the actions that last ended quickly, or slept
        self.size: int | None = None
        self.ended_at = -math.inf  # when a step last ended quickly
        self.peaks: dict[int, deque[int]] = {}  # by action, the most memory that its last few steps were seen to take
        self._allowance = self._earned_at = self._together_until = 0.0
        self._together = 0

    def grows_to(self, key: int) -> int:
        return max(self.peaks.get(key, [0]))

    def allowance(self, now: float) -> float:
        return max(self._faded(now), self._together if now < self._together_until else 0)

    def earn(self, steps: float, now: float) -> None:
        self._allowance, self._earned_at = self._faded(now) + steps, now

    def note_together(self, count: int, now: float) -> None:
        """So many began at once and ended quickly, so the next tick's need not start a few at a time again."""
        if count >= self._together or now >= self._together_until:
            self._together, self._together_until = count, now + _TOGETHER_SECONDS

    def forfeit(self) -> None:
        self._allowance = self._together = 0

    def _faded(self, now: float) -> float:
        return self._allowance * math.exp((self._earned_at - now) / _QUICK_SECONDS)


class _Action(Struct, eq=False):
    """A step of a graph, as it was started in one pass: for one run or item, or for many."""

    job_name: str
    job: _Job
    key: int
    fans_out_to: list[int]
    started_at: float


class _Measured(Struct):
    is_busy: bool
    memory: int
    peak: int
    has_slept: bool
    has_settled: bool  # its size says what others like it will take


class Pacer:
    """`budget` is called on the writer's thread, during a pass. All else happens on the event loop."""

    def __init__(self, executor: Executor, on_room: Callable[[], None], on_shortage: Callable[[], None]) -> None:
        self.short_of: Resource | None = None  # once steps have been held back for more than a moment
        self._executor = executor
        self._on_room = on_room
        self._on_shortage = on_shortage
        self._jobs: dict[str, _Job] = {}
        self._executing: dict[Attempt, _Action] = {}
        self._measured: dict[Attempt, _Measured] = {}
        self._measured_at = self._spare_at = -math.inf
        self._spare = Spare(1, 0, 0, 0)
        self._budget: Budget | None = None
        self._held_back: dict[str, Resource] = {}  # by queue
        self._watcher: asyncio.Task[None] | None = None
        self._crowd_watcher: asyncio.Task[None] | None = None

    def budget(self, waiting: Sequence[Waiting]) -> Budget | None:
        """None if there is nothing to decide."""
        paced = [each for each in waiting if starts_process(each.queue)]
        if not paced or (not self._executing and len(paced) == 1 and paced[0].length == 1):
            return None
        if monotonic() - self._spare_at > _SPARE_FRESH_SECONDS:
            self._spare, self._spare_at = _spare_now(self._spare), monotonic()
        self._budget = self._budget_for(each.queue for each in paced)
        return self._budget

    def note_ended(self, attempts: Iterable[Attempt]) -> None:
        now, ended = monotonic(), Counter[_Action]()
        for attempt in attempts:
            if action := self._executing.pop(attempt, None):
                ended[action] += 1
                if self._measured and (found := self._measured.get(attempt)):
                    action.job.peaks.setdefault(action.key, deque(maxlen=_SIZED_BY)).append(found.peak)
        for action, count in ended.items():
            job, seconds = action.job, max(now - action.started_at, 0.001)
            if seconds < _QUICK_SECONDS:
                job.light.add(action.key)
                job.ended_at = now
                job.note_together(count, now)
                job.earn(count * min(max(1, _QUICK_SECONDS / seconds / 2), _MOST_EARNED), now)
                job.size = min(job.size or LARGEST_GUESS, int(seconds * _BYTES_PER_SECOND))
            if not job.light.issuperset(action.fans_out_to):
                job.forfeit()

    def note_pass(self, tasks: Sequence[Task], queues: Mapping[Attempt, str]) -> None:
        """It has committed, having claimed steps of these queues."""
        now, actions = monotonic(), dict[tuple[str, int], _Action | None]()
        for task in tasks:
            if (same := (queues[task.attempt], id(task.step))) not in actions:
                actions[same] = self._action(same[0], task.run.graph, task.step, now)
            if action := actions[same]:
                self._executing[task.attempt] = action
        limited, self._budget = self._budget.limited if self._budget else {}, None
        # A queue's length may be unknown, but one that gave less than it was allowed to is empty.
        taken = Counter(queues.values()) if limited else Counter()
        self._held_back = {queue: why for queue, (granted, why) in limited.items() if taken[queue] >= granted}
        if self._held_back and not self._watcher:
            self._watcher = asyncio.create_task(self._watch())
        if len(self._executing) >= _CROWD and not self._crowd_watcher:
            self._crowd_watcher = asyncio.create_task(self._watch_crowd())

    def close(self) -> None:
        for watcher in filter(None, (self._watcher, self._crowd_watcher)):
            watcher.cancel()

    def _action(self, queue: str, graph: Graph, step: Step, now: float) -> _Action | None:
        if not starts_process(queue):
            return None
        if (job := self._jobs.get(name := job_of(queue))) is None or len(job.light) + len(job.peaks) > _REMEMBERED:
            if len(self._jobs) > _REMEMBERED:
                self._jobs = {action.job_name: action.job for action in self._executing.values()}
            job = self._jobs[name] = _Job()
        # What one action has earned says nothing about another.
        if (key := _key(step)) not in job.light:
            job.forfeit()
            job.size = job.size and max(job.size, unknown_size(self._spare))
        following = graph.dependents[step.id]
        many = [_key(each) for each in following if len(following) > 1 or each.for_each is not None]
        return _Action(name, job, key, many, now)

    def _budget_for(self, queues: Iterable[str]) -> Budget:
        now, loads, unknown = monotonic(), defaultdict[str, Load](Load), unknown_size(self._spare)
        measured = self._measured if now - self._measured_at < _USAGE_FRESH_SECONDS else {}
        for attempt, action in self._executing.items():
            load, size, found = loads[action.job_name], action.job.size or unknown, measured.get(attempt)
            load.executing += 1
            if found is None or found.is_busy:
                load.busy += 1
                load.unmeasured += found is None
                load.promised += max(0, size - found.memory) if found else size
            else:
                load.promised += max(0, action.job.grows_to(action.key) - found.peak)
        for name in map(job_of, queues):
            if job := self._jobs.get(name):
                loads[name].allowance, loads[name].size = int(job.allowance(now)), job.size
        return Budget(self._spare, loads)

    async def _watch(self) -> None:
        since, rest = monotonic(), _FIRST_LOOK_SECONDS
        try:
            await asyncio.sleep(rest)
            while self._held_back:
                took = await self._measure()
                budget = self._budget_for(self._held_back)
                if any(budget.grant(queue, 1) for queue in self._held_back):
                    rest = _FIRST_LOOK_SECONDS
                    self._on_room()
                else:
                    rest = min(rest * 1.5, _LONGEST_LOOK_SECONDS)
                if self._held_back and monotonic() - since > _TELL_AFTER_SECONDS:
                    since = monotonic()
                    self._tell(next(iter(self._held_back.values())))
                await asyncio.sleep(max(rest, took * _REST_FACTOR))
        finally:
            self._watcher = None
        self._tell(None)

    async def _watch_crowd(self) -> None:
        try:
            await asyncio.sleep(_CROWD_LOOK_SECONDS)
            while len(self._executing) >= _CROWD:
                took = 0 if self._watcher else await self._measure()
                await asyncio.sleep(max(_CROWD_LOOK_SECONDS, took * _CROWD_REST_FACTOR))
        finally:
            self._crowd_watcher = None

    def _tell(self, short_of: Resource | None) -> None:
        if short_of != self.short_of:
            self.short_of = short_of
            self._on_shortage()

    async def _measure(self) -> float:
        """Returns the seconds of CPU that it took."""
        # Where steps are ending quickly, those that have just begun will make room sooner than measuring would.
        lately = monotonic() - _LATELY_SECONDS
        sessions = {
            attempt: self._executor.session_of(attempt)
            for attempt, action in self._executing.items()
            if min(action.started_at, action.job.ended_at) < lately
        }
        # A step that has no process yet, or waits behind another in a Python worker, has shown nothing.
        sharing = Counter(sessions.values())
        own = {attempt: session for attempt, session in sessions.items() if session and sharing[session] == 1}
        usages, spare, took = await asyncio.to_thread(_measure, set(own.values()), self._spare)
        now, measured = monotonic(), {}
        latest = defaultdict[_Job, list[tuple[_Action, _Measured]]](list)
        for attempt, session in own.items():
            if action := self._executing.get(attempt):
                measured[attempt] = found = self._learn(action, usages[session], self._measured.get(attempt), now)
                latest[action.job].append((action, found))
        for job, steps in latest.items():
            size = max(max(found.peak, job.grows_to(action.key)) for action, found in steps[-_SIZED_BY:])
            has_settled = any(found.has_settled for _, found in steps[-_SIZED_BY:])
            job.size = size if has_settled else max(size, job.size or unknown_size(spare))
        self._measured, self._measured_at, self._spare, self._spare_at = measured, now, spare, now
        return took

    def _learn(self, action: _Action, usage: Usage, before: _Measured | None, now: float) -> _Measured:
        job, had_slept = action.job, before is not None and before.has_slept
        if not (usage.is_busy or had_slept):
            job.light.add(action.key)
            job.earn(1, now)
        elif not had_slept and now - action.started_at > _QUICK_SECONDS:
            job.light.discard(action.key)
            job.forfeit()
        peak = max(usage.memory, before.peak if before else 0)
        has_slept = had_slept or not usage.is_busy
        has_settled = has_slept or now - action.started_at > _SETTLED_SECONDS
        return _Measured(usage.is_busy, usage.memory, peak, has_slept, has_settled)


def _key(step: Step) -> int:
    """Equal for steps that do the same."""
    return hash((step.kind, to_json(step.config)))


def _spare_now(last: Spare) -> Spare:
    try:
        return measure_spare()
    except OSError:  # measuring takes a descriptor too
        return last._replace(descriptors=0)


def _measure(sessions: set[int], last: Spare) -> tuple[dict[int, Usage], Spare, float]:
    """The spare memory is read last, so that it is no older than what the steps are seen to have taken."""
    began = thread_time()
    try:
        usages = measure_sessions(sessions)
    except OSError:
        usages = dict.fromkeys(sessions, Usage(True, 0))
    return usages, _spare_now(last), thread_time() - began
