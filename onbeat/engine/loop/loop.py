"""The one loop: a pass is a single transaction that records results, decides what is due and claims steps."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Protocol

from onbeat.core.clock import SECOND
from onbeat.core.errors import Unavailable
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.engine import Engine
from onbeat.engine.execution.leases import LEASE_MS, Instance, retire, take_expired_leases
from onbeat.engine.execution.worker import Shift, Worker
from onbeat.engine.loop.clock_watch import ClockWatch
from onbeat.engine.loop.timers import fire_timers
from onbeat.engine.runs.state import Run
from onbeat.engine.runs.wakeups import NEVER
from onbeat.storage.transaction import Tx

log = logging.getLogger("onbeat")

_LONGEST_SLEEP_MS = 900  # so that a suspend or a clock jump is noticed within a second
_RETRY_SECONDS = 0.5
_RENEWALS_PER_LEASE = 5


class Stage(Protocol):
    """A plugin's part in every pass."""

    def advance(self, tx: Tx, clock_watch: ClockWatch) -> None: ...

    def next_due(self, tx: Tx) -> int:
        """When it next has work. Asked when all else in the transaction has been written."""


class Loop:
    def __init__(self, engine: Engine, instance: Instance, stages: Sequence[Stage]) -> None:
        self.instance = instance
        self.stages = list(stages)
        self.worker: Worker | None = None
        self._provides: Collection[str] = ()
        self.clock_watch = ClockWatch(engine.database.clock)
        self.failure: str | None = None  # why passes are failing
        self.due_at = 0
        self._engine = engine
        self._clock = engine.database.clock
        self._woken = asyncio.Event()
        self._renew_at = self._passed_at = self._clock.monotonic()
        self._stopping = False
        engine.hooks.on_ended.append(self._note_ended)

    def wake(self) -> None:
        self._woken.set()

    def announce(self, provides: Collection[str]) -> None:
        """Tell operators what this process provides, from the next pass on."""
        self._provides = provides
        self._renew_at = self._clock.monotonic()
        self.wake()

    def is_healthy(self) -> bool:
        return self.failure is None and self._clock.monotonic() - self._passed_at < LEASE_MS

    async def run(self) -> None:
        while not self._stopping:
            await self._try_step()
            await self._sleep()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    async def step(self) -> None:
        """One pass, with a single hop to the database's thread."""
        self._woken.clear()
        if self._clock.monotonic() >= self._renew_at:
            await self._engine.recover()
        shift = self.worker.collect() if self.worker else None
        await self._engine.database.write(lambda tx: self._pass(tx, shift))
        if self.worker and shift:
            self.worker.carry_out(shift)

    def has_work(self) -> bool:
        return self._woken.is_set() or self._clock.now() >= self.due_at or self.clock_watch.jump != 0

    async def retire(self) -> None:
        cause = "onbeat was shut down"
        await self._engine.database.write(lambda tx: retire(Runs.of(tx), self.instance.id, cause))

    def _pass(self, tx: Tx, shift: Shift | None) -> None:
        if shift:
            shift.tasks, shift.stops = [], []
        self.clock_watch.observe()
        tx.now = self.clock_watch.now  # nothing is decided by a time that was not checked for a jump
        batch, worker = Runs.of(tx), self.worker
        if worker and shift:
            worker.record(batch, shift)
            if self.clock_watch.jump:
                worker.retime(batch)
        self._keep_leases(tx)
        fire_timers(batch)
        batch.settle()
        stages = self.stages
        for stage in stages:
            stage.advance(tx, self.clock_watch)
            batch.settle()
        if worker and shift:
            worker.claim(batch, shift)

        def plan() -> None:
            stage_at = min((stage.next_due(tx) for stage in stages), default=NEVER)
            self.due_at = tx.now if shift and shift.again else min(batch.wakeups.timer_at, stage_at)

        tx.before_commit.append(plan)
        tx.after_commit.append(self._passed)

    def _note_ended(self, tx: Tx, runs: list[Run]) -> None:
        """Runs also end outside a pass, as when one is cancelled in its sleep."""
        if worker := self.worker:
            tx.after_commit.append(lambda: worker.ended.extend(runs))

    def _passed(self) -> None:
        self.clock_watch.jump = 0
        self._passed_at = self._clock.monotonic()

    def _keep_leases(self, tx: Tx) -> None:
        elapsed = self._clock.monotonic()
        if elapsed < self._renew_at and tx.kept(self.instance.is_listed):
            return
        lease_ms = self._engine.lease_ms
        # These are an idle process's only passes, and its health is judged by them.
        self._renew_at = elapsed + min(lease_ms, LEASE_MS) // _RENEWALS_PER_LEASE
        self.instance.renew(tx, self.worker.slots if self.worker else 0, self._provides)
        tx.memory.kept.pop(self.instance.is_listed, None)
        if self.worker:
            self.worker.forget_old_timeouts()
        # After an outage or a suspend, everyone gets a full period to renew.
        if self.clock_watch.steady_for() >= lease_ms:
            take_expired_leases(Runs.of(tx), lease_ms)

    async def _try_step(self) -> None:
        try:
            await self.step()
        except Exception as error:
            if self.failure is None:
                trace = None if isinstance(error, Unavailable) else error
                log.error("%s; waiting, and trying again", error, exc_info=trace)
            self.failure = str(error)
            await asyncio.sleep(_RETRY_SECONDS)
            self.clock_watch.observe()
            self.clock_watch.interrupt("the database was away")
            self.wake()
        else:
            if self.failure is not None:
                log.warning("the database is back")
            self.failure = None

    async def _sleep(self) -> None:
        while not self.has_work() and self._clock.monotonic() < self._renew_at:
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self.due_at - self._clock.now(), _LONGEST_SLEEP_MS) / SECOND):
                    await self._woken.wait()
            self.clock_watch.observe()
