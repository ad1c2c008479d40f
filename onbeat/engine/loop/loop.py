"""The one loop. Each pass is one hop to the writer's thread, and one commit.

A server's pass is a turn: after the requests that are waiting, it applies reports, decides what is due and claims
steps. A worker's pass only reports and claims, without the writer's lock, unless no server is alive to take turns.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Protocol

from onbeat.core.clock import SECOND
from onbeat.core.errors import Unavailable
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.engine import Engine
from onbeat.engine.events.handlers import retry_waiting_events
from onbeat.engine.execution.leases import LEASE_MS, Instance, retire, take_expired_leases
from onbeat.engine.execution.reports import Report, apply_all_of, apply_report, apply_waiting, waiting_reports
from onbeat.engine.execution.waking import CHANGED
from onbeat.engine.execution.worker import Orders, Worker
from onbeat.engine.loop.clock_watch import HELD_UP_BY_FAULT, ClockWatch
from onbeat.engine.loop.gathering import gather
from onbeat.engine.loop.suspects import Suspects, fail_those_at_fault, suspect_runs
from onbeat.engine.loop.timers import RunTimeouts, fire_timers
from onbeat.engine.runs.peers import Peers
from onbeat.engine.runs.state import Run
from onbeat.engine.runs.wakeups import NEVER, Wakeups
from onbeat.storage.transaction import Tx
from onbeat.storage.turns import Request

log = logging.getLogger("onbeat")

_LONGEST_SLEEP_MS = 900  # so that a suspend or a clock jump is noticed within a second
_RETRY_SECONDS = 0.5
_FAULTS_BEFORE_SEARCH = 3
_LOOK_FOR_DEADLINES_SECONDS = 0.25
_RENEWALS_PER_LEASE = 5
_RENEWAL_YIELDS_MS = 200  # a worker starts the steps that it has been told of first
_STAND_IN_GRACE_MS = 2 * SECOND  # the servers that a worker stands in for may be only just back from an outage


class Stage(Protocol):
    """A plugin's part in every turn."""

    def advance(self, tx: Tx, clock_watch: ClockWatch) -> None: ...

    def next_due(self, tx: Tx) -> int:
        """When it next has work. Asked when all else in the transaction has been written."""


class Loop:
    def __init__(self, engine: Engine, instance: Instance, stages: Sequence[Stage], *, always_decides: bool) -> None:
        self.instance = instance
        self.stages = list(stages)
        self.followers: list[Callable[[Tx], None]] = []  # they only read, and are called in every pass
        self.suspects: list[Callable[[Tx], Suspects]] = [self._suspect_runs]
        self.on_due: Callable[[int], None] = lambda _: None  # told `due_at` before each sleep
        self.worker: Worker | None = None
        self.clock_watch = ClockWatch(engine.database.clock)
        self.failure: str | None = None  # why passes are failing
        self.due_at = 0
        self.between_passes = asyncio.Lock()
        self._engine = engine
        self._database = engine.database
        self._clock = engine.database.clock
        self._provides: Collection[str] = ()
        self._announcements = 0
        self._always_decides = self._decides = always_decides
        self._deciding_since = self._clock.monotonic() - _STAND_IN_GRACE_MS
        self._woken = asyncio.Event()
        self._woken_by: str | None = None
        self._renew_at = self._passed_at = self._clock.monotonic()
        self._stopping = False
        self._own_report: Report | None = None
        self._was_away = False
        self._faults = 0  # turns in a row that failed though the database answered
        self._timeouts = RunTimeouts(self._clock)
        engine.hooks.on_timeout_begun.append(self._timeouts.note)
        engine.hooks.on_ended += (self._note_ended, self._timeouts.forget_ended)
        if always_decides:  # no message tells of an earlier deadline
            engine.database.watcher.seconds_beside_messages = _LOOK_FOR_DEADLINES_SECONDS
        engine.slow_work.on_resumed = self.wake
        engine.waker.own_id = instance.id

    def wake(self) -> None:
        self._woken.set()

    def on_commit(self) -> None:
        self._database.note_foreign_change()
        self._look_for_work()

    def on_reports(self) -> None:
        if self._decides:
            self.wake()

    def on_message(self, message: str) -> None:
        if message == CHANGED:
            self._database.note_foreign_change()
        else:
            self._woken_by = message
            self._look_for_work()

    def announce(self, provides: Collection[str]) -> None:
        """Tell operators what this process provides, from the next pass on."""
        self._provides = provides
        self.renew_soon()

    def renew_soon(self) -> None:
        """Something that the lease tells others has changed."""
        self._announcements += 1
        self._renew_at = self._clock.monotonic()
        self.wake()

    def stop_taking_work(self) -> None:
        """From the next pass on it only sees its own steps through, and takes turns only if no server does."""
        self.instance.ticking = False
        self.followers, self.on_due = [], lambda _: None
        if self.worker:
            self.worker.accepting = self._always_decides = False
        self.announce([])

    def is_healthy(self) -> bool:
        return self.failure is None and self._clock.monotonic() - self._passed_at < LEASE_MS

    async def run(self) -> None:
        try:
            while not self._stopping:
                await self.try_step()
                self._take_requests(self._decides and self.failure is None)
                self.on_due(self.due_at)
                if self.worker and self.due_at <= self._clock.now():
                    await self.worker.let_quick_steps_end()
                await self._sleep()
                if self._clock.now() < self.due_at:
                    await self._gather()
        finally:
            self._take_requests(False)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    async def step(self, *, is_by_hand: bool = True) -> None:
        """One pass. One that is made by hand puts nothing off, and relies on no message."""
        async with self.between_passes:
            self._woken.clear()
            worker, is_turn, overdue = self.worker, self._decides, self._clock.monotonic() - self._renew_at
            has_news = not (is_turn or is_by_hand) and worker is not None and worker.has_heard_of_work
            if renews := overdue >= (_RENEWAL_YIELDS_MS if has_news else 0):
                await self._engine.recover()
            if worker:
                worker.collect(is_by_hand=is_by_hand, is_periodic=renews and not is_turn)
            if is_turn:
                await self._database.take_turn(turn := Request(self._turn, ask_first=self._before_lock))
                if await self._found_fault(turn.error):
                    return
                orders = turn.outcome()
            else:
                orders = await self._database.write_unlocked(partial(self._exchange, renews))
            self._passed_at = self._clock.monotonic()
            if worker:
                worker.carry_out(orders, was_turn=is_turn)
            if orders.again or self._database.waiting or self._decides != is_turn:
                self.wake()

    def has_work(self) -> bool:
        return self._is_due() or bool(self.worker and self.worker.unreported)

    async def retire(self) -> None:
        await self._database.write(lambda tx: retire(tx, self.instance.id, "onbeat was shut down"))

    def _look_for_work(self) -> None:
        if self.worker:
            self.worker.has_heard_of_work = True
        self.wake()

    def _take_requests(self, takes: bool) -> None:
        self._database.on_request = self.wake if takes else None
        if self._database.waiting and not takes:
            self._database.serve_waiting()

    async def _found_fault(self, error: Exception | None) -> bool:
        self._faults = 0 if error is None or isinstance(error, Unavailable) else self._faults + 1
        if self._faults < _FAULTS_BEFORE_SEARCH or not await fail_those_at_fault(self._database, self.suspects):
            return False
        self.clock_watch.interrupt(HELD_UP_BY_FAULT)
        self.wake()
        return True

    def _suspect_runs(self, tx: Tx) -> Suspects:
        return suspect_runs([(self.instance.id, self._own_report)] if self._own_report else [], tx)

    def _before_lock(self, tx: Tx) -> None:
        self._own_report = self.worker.report() if self.worker else None
        self._reports = waiting_reports(tx)

    def _turn(self, tx: Tx) -> Orders:
        self.clock_watch.observe()
        tx.now = self.clock_watch.now  # nothing is decided by a time that was not checked for a jump
        runs, wakeups, worker = Runs.of(tx), tx.kept(Wakeups), self.worker
        has_more_reports = apply_waiting(tx, self._reports)
        if self._own_report:
            if has_more_reports:  # some may be its own, from before it stood in
                apply_all_of(tx, self.instance.id)
            apply_report(tx, self.instance.id, self._own_report)
        if self.clock_watch.jump:
            self._timeouts.retime(tx)
        if self._clock.monotonic() >= self._renew_at or not self._is_listed(tx):
            self._renew(tx)
            self._take_expired_leases(tx)
            retry_waiting_events(tx)
        fire_timers(tx)
        runs.settle()
        stages = self.stages  # the event loop may replace the list during this turn
        for stage in stages:
            stage.advance(tx, self.clock_watch)
            runs.settle()
        for follow in self.followers:
            follow(tx)
        orders = worker.take_in_turn(tx) if worker else Orders()
        orders.again |= has_more_reports
        decides = self._always_decides or self._server(tx) is None

        def plan() -> None:
            stage_at = min((stage.next_due(tx) for stage in stages), default=NEVER)
            tx.after_commit.append(partial(passed, stage_at))

        def passed(stage_at: int) -> None:
            self.due_at = tx.now if worker and wakeups.claims_unchecked else min(wakeups.timer_at, stage_at)
            self.clock_watch.jump, self._decides = 0, decides

        tx.before_commit.append(plan)
        return orders

    def _exchange(self, renews: bool, tx: Tx) -> Orders:
        assert self.worker
        self.clock_watch.observe()
        self.clock_watch.jump = 0
        if renews or all(peer.id != self.instance.id for peer in tx.service(Peers).listed(tx)):
            self._renew(tx)
            for follow in self.followers:
                follow(tx)
        server = self._server(tx)
        if server is None:
            self._decides, self._deciding_since = True, self._clock.monotonic()
        orders = self.worker.exchange(tx, server or self.instance.id)
        for follow in self.followers:
            follow(tx)
        if tx.has_notified or orders.tasks:
            self._database.watcher.expect_news()
        # With results waiting for a turn, it looks again whether any server is left to take one.
        self.due_at = tx.now + SECOND if tx.has_notified or self.worker.awaits_turn else NEVER
        return orders

    def _server(self, tx: Tx) -> str | None:
        """Who takes this worker's reports: the server that last woke it, which is the one that knows its runs."""
        servers = [peer.id for peer in tx.service(Peers).alive(tx) if peer.ticking]
        return self._woken_by if self._woken_by in servers else next(iter(servers), None)

    def _note_ended(self, tx: Tx, runs: list[Run]) -> None:
        """Runs also end outside a pass, as when one is cancelled in its sleep."""
        if worker := self.worker:
            tx.after_commit.append(lambda: worker.ended.extend(runs))

    def _is_listed(self, tx: Tx) -> bool:
        """Only another writer can have retired this process."""
        return tx.kept(self.instance.is_listed)

    def _renew(self, tx: Tx) -> None:
        worker, announcements = self.worker, self._announcements
        self.instance.renew(
            tx, worker.slots if worker else 0, self._provides, worker.pacer.short_of if worker else None
        )
        tx.memory.kept[self.instance.is_listed] = True
        self._timeouts.forget_past()
        # These are an idle process's only passes, and its health is judged by them.
        renew_at = self._clock.monotonic() + min(self._engine.lease_ms, LEASE_MS) // _RENEWALS_PER_LEASE
        tx.after_commit.append(partial(self._renewed, announcements, renew_at))

    def _renewed(self, announcements: int, renew_at: int) -> None:
        if announcements == self._announcements:
            self._renew_at = renew_at

    def _take_expired_leases(self, tx: Tx) -> None:
        # After an outage or a suspend, everyone gets a full period to renew.
        is_settled = self._clock.monotonic() - self._deciding_since >= _STAND_IN_GRACE_MS
        if is_settled and self.clock_watch.steady_for() >= self._engine.lease_ms:
            take_expired_leases(tx, self._engine.lease_ms)

    async def try_step(self) -> None:
        try:
            await self.step(is_by_hand=False)
        except Exception as error:
            if self.failure is None:
                trace = None if isinstance(error, Unavailable) else error
                log.error("%s; waiting, and trying again", error, exc_info=trace)
            self.failure = str(error)
            self._take_requests(False)
            self._was_away = isinstance(error, Unavailable)
            self.clock_watch.observe()
            if not 0 < self._faults < _FAULTS_BEFORE_SEARCH:
                await asyncio.sleep(_RETRY_SECONDS)
            self.clock_watch.note_failed_pass(was_away=self._was_away)
            self.wake()
        else:
            if self.failure is not None:
                log.warning("the database is back" if self._was_away else "onbeat is working again")
            self.failure = None

    async def _gather(self) -> None:
        database, worker = self._database, self.worker
        expected = database.just_answered + len(database.waiting) + (len(worker.executing) if worker else 0)
        await gather(lambda: len(database.waiting) + (worker.answered if worker else 0), expected)

    def _is_due(self) -> bool:
        return self._woken.is_set() or self._clock.now() >= self.due_at or self.clock_watch.jump != 0

    async def _sleep(self) -> None:
        while not self._is_due() and self._clock.monotonic() < self._renew_at:
            seconds = min(self.due_at - self._clock.now(), _LONGEST_SLEEP_MS) / SECOND
            if self.worker and self.worker.unreported:
                if (left := self.worker.report_due_at - time.monotonic()) <= 0:
                    return
                seconds = min(seconds, max(left, 0.001))
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._woken.wait()
            self.clock_watch.observe()
