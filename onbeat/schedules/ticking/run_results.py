"""What the end of a run means for schedules: held ticks, the watermark, and streaks of failure."""

from onbeat.core.wording import counted
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import BACKFILL, MANUAL
from onbeat.schedules.state import Mark
from onbeat.schedules.ticking.backfill import continue_backfills
from onbeat.schedules.ticking.changes import Desk
from onbeat.schedules.ticking.ticker import downtime
from onbeat.schedules.ticking.ticks import close_arrivals
from onbeat.schedules.ticking.watermark import note_success


def note_endings(desk: Desk, ended: list[Run]) -> None:
    journal = desk.journal
    for mark in journal.waiting_on({run.target for run in ended if run.target}):
        journal.wake(mark)
    scheduled = {run: run.schedule_id for run in ended if run.schedule_id}
    marks = journal.marks(scheduled.values())
    desk.roster.get(  # in one query, for `_update_streak`
        schedule_id
        for run, schedule_id in scheduled.items()
        if run.status == "failed" or marks[schedule_id].failing_since
    )
    for run, schedule_id in scheduled.items():
        mark = marks[schedule_id]
        journal.wake(mark)
        if run.status == "succeeded" and run.origin != MANUAL:
            note_success(desk, mark, run)
        if run.origin != BACKFILL and (run.status == "failed" or mark.failures or mark.failing_since):
            _update_streak(desk, mark, run)
    continue_backfills(desk, scheduled)


def _update_streak(desk: Desk, mark: Mark, run: Run) -> None:
    if run.status == "cancelled":
        return
    desk.journal.touch(mark)
    schedule = desk.roster.by_id(mark.schedule_id)
    if run.status == "succeeded" or schedule is None:
        if schedule and mark.failing_since is not None:
            desk.tell(schedule, "schedule.recovered", "has recovered", None, run=run)
        mark.failures, mark.skips, mark.failing_since, mark.failing_reason = 0, 0, None, None
        return
    mark.failures += 1
    desk.begin_failing(schedule, mark, f"{run.id} failed: {run.error}", run=run)
    limit = schedule.settings.pause_after_failures
    if limit and mark.failures >= limit and schedule.enabled:
        close_arrivals(desk, schedule, downtime(desk.tx), "the schedule was paused")
        desk.pause(schedule, f"{counted(mark.failures, 'failure')} in a row; the last was {run.id}: {run.error}")
