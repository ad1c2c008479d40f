"""Durable timers: retries, sleeps, delayed and throttled runs and timeouts."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import bindparam, select

from onbeat.core.clock import Clock
from onbeat.engine.admission import approvals
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.state import DELAYED, THROTTLED, Run, StepState, Stop
from onbeat.engine.runs.step_settings import timed_out
from onbeat.engine.runs.wakeups import NEXT_TIMERS, Wakeups, first_timer
from onbeat.storage import tables
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps
from onbeat.storage.transaction import Tx

_PER_PASS = 1_000


def _due(timer: Any, *key: Any) -> Prepared:
    return Prepared(select(*key).where(timer <= bindparam("now")).order_by(timer).limit(_PER_PASS))


_DUE_RUNS = _due(tables.runs.c.wake_at, tables.runs.c.id)
_DUE_STEPS = [_due(timer, *live_steps.primary_key) for timer in (live_steps.c.wake_at, live_steps.c.timeout_at)]


def due_timers(tx: Tx) -> tuple[Sequence[Any], Sequence[Any]]:
    """The keys of runs, and of steps."""
    due_runs, *replies = [tx.later(query, now=tx.now) for query in (_DUE_RUNS, *_DUE_STEPS)]
    return due_runs.rows, [row for reply in replies for row in reply.rows]


def fire_timers(tx: Tx, only: Collection[str] | None = None) -> None:
    wakeups = tx.kept(Wakeups)
    if wakeups.timer_at > tx.now:
        return
    runs = Runs.of(tx)
    due_runs, due_steps = ([row for row in rows if only is None or row[0] in only] for rows in due_timers(tx))
    loaded = runs.store.load(row[0] for row in (*due_runs, *due_steps))
    for (run_id,) in due_runs:
        run = loaded[run_id]
        if run.wake_at is None or run.wake_at > tx.now:
            continue
        if run.place == THROTTLED:
            runs.end_throttling(run)
        elif run.place == DELAYED:
            runs.guarded(run, runs.end_delay, run)
        elif run.all_steps_ended and run.graph.steps:
            runs.guarded(run, runs.progress.conclude, run)
        else:
            runs.guarded(run, _time_out, runs, run)
    for run_id, step, item in due_steps:
        run = loaded[run_id]
        state = run.state(step, item)
        if state and any(at is not None and at <= tx.now for at in (state.wake_at, state.timeout_at)):
            runs.guarded(run, _wake, runs, run, state)

    def look_ahead() -> None:
        timers = tx.later(NEXT_TIMERS)
        tx.after_commit.insert(0, lambda: setattr(wakeups, "timer_at", first_timer(timers)))

    tx.before_commit.append(look_ahead)


def _time_out(runs: Runs, run: Run) -> None:
    error = timed_out(run.graph.timeout_ms)
    if not approvals.time_out_below(runs, run, error):
        runs.stop(run, Stop("failed", error))


def _wake(runs: Runs, run: Run, state: StepState) -> None:
    if state.waiting_for == "approval":
        approvals.time_out(runs, run, state)
        return
    if state.waiting_for == "child" and state.child_id and (child := runs.store.get(state.child_id)):
        error = f"step {state.step} {runs.progress.timeout_error(run, state)}"
        if approvals.time_out_below(runs, child, error):
            return
    runs.progress.wake(run, state)


class RunTimeouts:
    """The timeouts that this process has started, by the monotonic clock."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._ends: dict[str, int] = {}

    def note(self, tx: Tx, timed: list[Run]) -> None:
        ahead = self._clock.monotonic() - tx.now
        self._ends |= {run.id: run.wake_at + ahead for run in timed if run.wake_at is not None}

    def forget_ended(self, _tx: Tx, ended: list[Run]) -> None:
        for run in ended if self._ends else ():
            self._ends.pop(run.id, None)

    def forget_past(self) -> None:
        elapsed = self._clock.monotonic()
        self._ends = {run_id: at for run_id, at in self._ends.items() if at > elapsed}

    def retime(self, tx: Tx) -> None:
        """The wall clock has jumped, but the time that runs have left has not changed."""
        elapsed, known = self._clock.monotonic(), RunRepository.of(tx).load(self._ends)
        for run_id, at in self._ends.items():
            if run_id in known and known[run_id].wake_at is not None:
                known[run_id].wake_at = tx.now + at - elapsed
        tx.flush([tables.runs])
