"""Claims steps, hands them to an executor, and records what comes back."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import bindparam, select

from onbeat.core.clock import Clock
from onbeat.core.errors import OnbeatError
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.claims import Source
from onbeat.engine.execution.executor import Executor, Inbox, Task
from onbeat.engine.runs.logs import Attempt, Written, not_yet_stored, store_logs
from onbeat.engine.runs.state import Run, StepState
from onbeat.engine.runs.step_settings import timeout_of
from onbeat.nodes.protocol import Answer, Failed
from onbeat.storage.tables import steps
from onbeat.storage.transaction import Tx

_OWNED = select(steps.c.run_id, steps.c.step, steps.c.item, steps.c.attempts, steps.c.stopping).where(
    steps.c.owner == bindparam("owner")
)


def owned_steps(tx: Tx, owner: str) -> Sequence[Any]:
    return tx.rows(_OWNED, owner=owner)


def give_back(batch: Runs, run: Run, state: StepState) -> None:
    """Undo a claim whose step has had no effect."""
    state.attempts -= 1
    batch.store.touch_step(state)
    if state.stopping:
        batch.answer(run, state, Failed("stopped"))
    else:
        batch.progress.make_ready(run, run.graph.by_id[state.step], state)


class Shift(Struct):
    """One pass of a worker: what it brings to the transaction, and what it takes away."""

    logs: list[Written]
    answers: list[tuple[Attempt, Answer]]
    tasks: list[Task] = []
    stops: list[tuple[Attempt, str, bool]] = []
    again: bool = False  # it left work for the next pass


class Worker:
    """`collect` and `carry_out` run on the event loop; the rest runs in the transaction between them."""

    def __init__(self, owner: str, slots: int, source: Source, executor: Executor, inbox: Inbox, clock: Clock) -> None:
        self.owner = owner
        self.slots = slots
        self.source = source
        self.executor = executor
        self.accepting = True
        self.executing: set[Attempt] = set()  # until the answer is committed
        self.ended: deque[Run] = deque()  # runs that this process has ended, filled from the writer's thread
        self._lost: set[Attempt] = set()  # still executing, but taken over by another process
        self._inbox = inbox
        self._clock = clock
        self._unconfirmed = False
        self._in_doubt = False
        self._run_timeouts: dict[str, int] = {}  # by the monotonic clock

    def collect(self) -> Shift:
        # A commit that seemed to fail may have gone through, claims and all.
        self._in_doubt, self._unconfirmed = self._unconfirmed, True
        return Shift(*self._inbox.collect())

    def record(self, batch: Runs, shift: Shift) -> None:
        if batch.wakeups.stops_pending or self._in_doubt:
            self._compare_with_store(batch, shift)
        logs = [written for written in shift.logs if written.attempt not in self._lost]
        store_logs(batch.tx, not_yet_stored(batch.tx, logs) if self._in_doubt else logs)
        runs = batch.store.load(attempt.run_id for attempt, _ in shift.answers)
        for attempt, answer in shift.answers:
            run = runs.get(attempt.run_id)
            state = run and run.state(attempt.step, attempt.item)
            # The fence: only the holder of this very attempt may report on it.
            if run and state and state.owner == self.owner and state.attempts == attempt.number:
                batch.answer(run, state, answer)

    def claim(self, batch: Runs, shift: Shift) -> None:
        free = self.slots - len(self.executing) + len(shift.answers) if self.accepting else 0
        taken = self.source.take(batch, free) if free > 0 else []
        for run, state in taken:
            batch.guarded(run, self._begin, batch, run, state, shift)
        batch.settle()
        shift.again = len(shift.tasks) < len(taken) or batch.wakeups.stops_pending

    def carry_out(self, shift: Shift) -> None:
        self._unconfirmed = False
        self._inbox.stored(len(shift.answers))
        self.executing.difference_update(attempt for attempt, _ in shift.answers)
        self.executing.update(task.attempt for task in shift.tasks)
        if shift.tasks:
            self.executor.start(shift.tasks)
        for attempt, reason, kill in shift.stops:
            self.executor.stop(attempt, reason, kill=kill)
        ended = [self.ended.popleft() for _ in range(len(self.ended))]
        self.executor.release(ended)
        for run in ended if self._run_timeouts else ():
            self._run_timeouts.pop(run.id, None)

    def interrupt(self, *, kill: bool) -> None:
        for attempt in list(self.executing):
            self.executor.stop(attempt, "interrupted: onbeat was shut down while this step ran", kill=kill)

    def retime(self, batch: Runs) -> None:
        """The wall clock has jumped, but the time that runs have left has not changed."""
        elapsed = self._clock.monotonic()
        runs = batch.store.load(self._run_timeouts)
        for run_id, at in self._run_timeouts.items():
            if run_id in runs and runs[run_id].wake_at is not None:
                runs[run_id].wake_at = batch.tx.now + at - elapsed
                batch.store.touch(runs[run_id])

    def forget_old_timeouts(self) -> None:
        elapsed = self._clock.monotonic()
        self._run_timeouts = {run_id: at for run_id, at in self._run_timeouts.items() if at > elapsed}

    def _begin(self, batch: Runs, run: Run, state: StepState, shift: Shift) -> None:
        now, step = batch.tx.now, run.graph.by_id[state.step]
        batch.store.touch_step(state)
        state.status, state.lane, state.owner = "running", None, self.owner
        state.attempts += 1
        state.started_at = state.started_at or now
        if run.started_at is None:
            batch.store.touch(run)
            run.status, run.started_at = "running", now
            if run.graph.timeout_ms:
                run.wake_at = now + run.graph.timeout_ms
                self._run_timeouts[run.id] = self._clock.monotonic() + run.graph.timeout_ms
        try:
            variables = batch.progress.variables.of_step(run, step, state)
        except OnbeatError as error:
            batch.answer(run, state, Failed(error.message))
            return
        attempt = Attempt(run.id, step.id, state.item, state.attempts)
        shift.tasks.append(Task(attempt, run, step, variables, timeout_of(batch.tx, run, step), batch.vault))

    def _compare_with_store(self, batch: Runs, shift: Shift) -> None:
        """Stop what was cancelled or taken away, and give back claims that never reached the executor."""
        batch.wakeups.stops_pending = False
        owned = {Attempt(*row[:4]): row.stopping for row in owned_steps(batch.tx, self.owner)}
        self._lost = self.executing - owned.keys()
        for attempt in self.executing:
            if attempt in self._lost:
                shift.stops.append((attempt, "interrupted: another process took this step over", True))
            elif owned[attempt]:
                shift.stops.append((attempt, "stopped", False))
        for attempt in owned.keys() - self.executing:
            run = batch.store.get(attempt.run_id)
            if run and (state := run.state(attempt.step, attempt.item)) and state.owner == self.owner:
                batch.guarded(run, give_back, batch, run, state)
