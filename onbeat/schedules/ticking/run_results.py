"""What the end of a run means for schedules: held ticks, the watermark, and streaks of failure."""

from onbeat.core.wording import counted
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import BACKFILL, MANUAL
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.alerts import begin_failing, recover
from onbeat.schedules.ticking.backfill import continue_backfills
from onbeat.schedules.ticking.skips import stop_firing
from onbeat.schedules.ticking.ticker import downtime
from onbeat.schedules.ticking.ticks import close_arrivals
from onbeat.schedules.ticking.watermark import note_success
from onbeat.storage.transaction import Tx


def note_ended_runs(tx: Tx, ended: list[Run]) -> None:
    states = ScheduleStates.of(tx)
    for state in states.waiting_on({run.target for run in ended if run.target}):
        state.wake()
    scheduled = {run: run.schedule_id for run in ended if run.schedule_id}
    by_id = states.load(scheduled.values())
    Schedules.of(tx).get(  # in one query, for `_update_streak`
        schedule_id
        for run, schedule_id in scheduled.items()
        if run.counts_as_failure or by_id[schedule_id].failing_since
    )
    for run, schedule_id in scheduled.items():
        state = by_id[schedule_id]
        state.wake()
        if run.status == "succeeded" and run.origin != BACKFILL:
            state.succeeded_at = tx.now
        if run.status == "succeeded" and run.origin != MANUAL:
            note_success(tx, state, run)
        if run.origin != BACKFILL and (run.counts_as_failure or state.failures or state.failing_since):
            _update_streak(tx, state, run)
    continue_backfills(tx, scheduled)


def _update_streak(tx: Tx, state: ScheduleState, run: Run) -> None:
    if not (run.status == "succeeded" or run.counts_as_failure):
        return
    schedule = Schedules.of(tx).by_id(state.schedule_id)
    if run.status == "succeeded" or schedule is None:
        if schedule:
            recover(tx, schedule, run)
        state.failures, state.skips, state.failing_since, state.failing_reason = 0, 0, None, None
        return
    state.failures += 1
    begin_failing(tx, schedule, f"{run.id} {run.status}: {run.error}", run=run)
    limit = schedule.settings.pause_after_failures
    if limit and state.failures >= limit and schedule.enabled:
        close_arrivals(tx, schedule, downtime(tx), "the schedule was paused")
        reason = f"{counted(state.failures, 'failure')} in a row; the last was {run.id}: {run.error}"
        stop_firing(tx, schedule, "failures", reason)
