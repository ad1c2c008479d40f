"""`schedule.previous`: the successful run with the greatest deadline before a run's own."""

from msgspec.structs import replace
from sqlalchemy import select

from onbeat.core.clock import to_iso
from onbeat.core.errors import OnbeatError
from onbeat.core.ids import derived_run_id
from onbeat.core.values import to_json
from onbeat.engine.secrets import shown
from onbeat.engine.state import Run
from onbeat.engine.variables import NO_PREVIOUS
from onbeat.schedules.desk import Desk
from onbeat.schedules.journal import Mark
from onbeat.storage.tables import late_successes, runs, ticks
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph

SUCCESSFUL_TICKS = (
    select(ticks.c.scheduled_at, ticks.c.run_id)
    .join(runs, runs.c.id == ticks.c.run_id)
    .where(runs.c.status == "succeeded")
)
LATE_SUCCESSES = select(late_successes.c.scheduled_at, late_successes.c.run_id)


def note_success(desk: Desk, mark: Mark, run: Run) -> None:
    deadline = run.scheduled_at or 0
    is_latest = mark.success_at is None or deadline >= mark.success_at
    if is_latest:
        mark.success_at, mark.success_run_id = deadline, run.id
        desk.journal.touch(mark)
    if not is_latest or run.id != derived_run_id(deadline, mark.schedule_id):
        desk.tx.write(late_successes.insert(), schedule_id=mark.schedule_id, scheduled_at=deadline, run_id=run.id)


def give_watermarks(desk: Desk, readers: list[Run]) -> None:
    ids = {run.schedule_id or "" for run in readers}
    schedules, marks, vault = desk.roster.get(ids), desk.journal.marks(ids), desk.batch.vault
    previous = [_previous(desk.tx, marks[run.schedule_id or ""], run.scheduled_at or 0) for run in readers]
    earlier_runs = desk.batch.store.load(
        found[1] for run, found in zip(readers, previous, strict=True) if found and _may_read_output(run.graph)
    )
    for run, found in zip(readers, previous, strict=True):
        watermark: object = NO_PREVIOUS
        if found:
            stored = earlier_runs[found[1]].output if found[1] in earlier_runs else None
            try:
                output = vault.reveal(stored)
            except OnbeatError:
                output = shown(stored)
            watermark = {"run_id": found[1], "scheduled_at": to_iso(found[0]), "output": output}
        schedule = schedules.get(run.schedule_id or "")
        seen = {
            "id": run.schedule_id,
            "name": schedule and schedule.name,
            "scheduled_at": to_iso(run.scheduled_at),
            "previous": watermark,
        }
        run.context = replace(
            run.context, variables={**run.context.variables, "schedule": vault.protect(to_json(seen))}
        )


def _previous(tx: Tx, mark: Mark, deadline: int) -> tuple[int, str] | None:
    if mark.success_at is None or mark.success_run_id is None:
        return None
    if mark.success_at < deadline:
        return mark.success_at, mark.success_run_id
    found = [
        tx.first(
            query.where(table.c.schedule_id == mark.schedule_id, table.c.scheduled_at < deadline)
            .order_by(table.c.scheduled_at.desc())
            .limit(1)
        )
        for query, table in ((SUCCESSFUL_TICKS, ticks), (LATE_SUCCESSES, late_successes))
    ]
    return max(((row[0], row[1]) for row in found if row), default=None)


def _may_read_output(graph: Graph) -> bool:
    """A plain shell step sees only the previous time, so the output need not be copied into its run."""
    return graph.output is not None or any(
        step.kind not in ("shell", "script") or step.templated or step.condition or step.for_each
        for step in graph.steps
    )
