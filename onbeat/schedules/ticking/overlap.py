"""Which live runs stand in a tick's way."""

from collections.abc import Sequence

from sqlalchemy import select, true

from onbeat.api.settings import OverlapScope
from onbeat.engine.runs.body import launch_of
from onbeat.engine.runs.live import LiveRun, live_runs
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import BACKFILL, MANUAL, TICK, Schedule, Settings
from onbeat.storage.memory import cached
from onbeat.storage.tables import applied
from onbeat.storage.transaction import Tx, is_database_error


@cached
def _workflows_with_file_schedules(tx: Tx) -> set[str]:
    return set(tx.scalars(select(applied.c.name).where(applied.c.subject == "workflow", applied.c.scheduled == true())))


def scope_of(tx: Tx, settings: Settings) -> OverlapScope:
    body = settings.body
    if settings.scope:
        return settings.scope
    if body.kind == "graph":
        return "target" if body.target in _workflows_with_file_schedules(tx) else "schedule"
    return "schedule" if body.kind in ("script", "pipeline", "node") else "target"


class Overlap:
    """Reads the live runs of a whole batch at once, and keeps up with the runs that the batch makes."""

    def __init__(self, tx: Tx, schedules: Sequence[Schedule]) -> None:
        self.targets: dict[str, str | None] = {}  # for the schedules whose scope is their target
        guarded = set()
        for schedule in schedules:
            settings = schedule.settings
            if settings.overlap != "allow":
                guarded.add(schedule.id)
                if scope_of(tx, settings) == "target":
                    self.targets[schedule.id] = _target(tx, settings)
        self._by_schedule = live_runs(tx, "schedule_id", guarded)
        self._by_target = live_runs(tx, "target", set(filter(None, self.targets.values())))

    def blockers(self, schedule: Schedule, settings: Settings) -> list[str]:
        own = self._by_schedule.get(schedule.id, ())
        if schedule.id in self.targets:
            target = self.targets[schedule.id]
            runs = (*own, *self._by_target.get(target, ())) if target else own
            return list(dict.fromkeys(run.id for run in runs if run.origin != BACKFILL))
        if settings.overlap == "queue":
            return [run.id for run in own if run.origin != BACKFILL]
        buffers = settings.overlap == "buffer-one"
        return [
            run.id
            for run in own
            if run.origin == TICK or (buffers and run.origin == MANUAL and run.status == "running")
        ]

    def note(self, schedule: Schedule, run: Run) -> None:
        live = LiveRun(run.id, run.origin, run.status, run.scheduled_at)
        self._by_schedule[schedule.id].append(live)
        if run.target:
            self._by_target[run.target].append(live)


def _target(tx: Tx, settings: Settings) -> str | None:
    try:
        return launch_of(tx, settings.body).target
    except Exception as error:
        if is_database_error(error):
            raise
        return None  # firing meets the same fault, and records it
