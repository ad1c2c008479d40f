"""Durable timers: retries, sleeps, throttled runs and timeouts."""

from sqlalchemy import bindparam, select

from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.state import THROTTLED, Stop
from onbeat.engine.runs.step_settings import timed_out
from onbeat.engine.runs.wakeups import next_timer
from onbeat.storage.tables import runs, steps

_PER_PASS = 1_000
_DUE_RUNS = select(runs.c.id).where(runs.c.wake_at <= bindparam("now")).order_by(runs.c.wake_at).limit(_PER_PASS)
_DUE_STEPS = (
    select(steps.c.run_id, steps.c.step, steps.c.item)
    .where(steps.c.wake_at <= bindparam("now"))
    .order_by(steps.c.wake_at)
    .limit(_PER_PASS)
)


def fire_timers(batch: Runs) -> None:
    tx = batch.tx
    if batch.wakeups.timer_at > tx.now:
        return
    run_ids = tx.scalars(_DUE_RUNS, now=tx.now)
    due_steps = tx.rows(_DUE_STEPS, now=tx.now)
    loaded = batch.store.load([*run_ids, *(row.run_id for row in due_steps)])
    for run_id in run_ids:
        run = loaded[run_id]
        if run.wake_at is None or run.wake_at > tx.now:
            continue
        if run.place == THROTTLED:
            batch.end_throttling(run)
        else:
            batch.stop(run, Stop("failed", timed_out(run.graph.timeout_ms)))
    for run_id, step, item in due_steps:
        run = loaded[run_id]
        state = run.state(step, item)
        if state and state.wake_at is not None and state.wake_at <= tx.now:
            batch.guarded(run, batch.progress.wake, run, state)
            batch.wakeups.stops_pending |= state.stopping

    def look_ahead() -> None:
        batch.wakeups.timer_at = next_timer(tx)

    tx.before_commit.append(look_ahead)
