"""`schedule.previous`: the successful run with the greatest deadline before a run's own."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import select

from onbeat.core.batches import batches
from onbeat.core.clock import from_iso, to_iso
from onbeat.core.errors import OnbeatError
from onbeat.core.ids import derived_run_id
from onbeat.core.values import to_json
from onbeat.engine.runs.outputs import output_of, read_compressed
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.rows import RUNS_BY_ID, with_graphs
from onbeat.engine.runs.state import Run
from onbeat.engine.runs.variables import NO_PREVIOUS
from onbeat.schedules.state import ScheduleState, ScheduleStates
from onbeat.schedules.stores.repository import Schedules
from onbeat.secrets.vault import holds_secret, shown, vault_of
from onbeat.storage.compression import compress, decompress
from onbeat.storage.tables import late_successes, outputs, runs, ticks
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.kinds.registry import kind_of

SUCCESSFUL_TICKS = (
    select(ticks.c.scheduled_at, ticks.c.run_id)
    .join(runs, runs.c.id == ticks.c.run_id)
    .where(runs.c.status == "succeeded", runs.c.scheduled_at == ticks.c.scheduled_at)  # or else it is a late success
)
LATE_SUCCESSES = select(late_successes.c.scheduled_at, late_successes.c.run_id)
_READ_TOGETHER = 500


class _Success(NamedTuple):
    scheduled_at: int
    run_id: str


def note_success(tx: Tx, state: ScheduleState, run: Run) -> None:
    deadline = _deadline(run)
    is_latest = state.success_at is None or deadline >= state.success_at
    if is_latest:
        state.success_at, state.success_run_id = deadline, run.id
    if not is_latest or run.id != derived_run_id(deadline, state.schedule_id):
        tx.write(late_successes.insert(), schedule_id=state.schedule_id, scheduled_at=deadline, run_id=run.id)


def give_watermarks(tx: Tx, readers: dict[Run, str]) -> None:
    """`readers` are the runs that use the variable `schedule`, each with its schedule's id."""
    ids = set(readers.values())
    schedules, states, vault = Schedules.of(tx).get(ids), ScheduleStates.of(tx).load(ids), vault_of(tx)
    previous = {run: _previous(tx, states[schedule_id], _deadline(run)) for run, schedule_id in readers.items()}
    wanted = {success.run_id for run, success in previous.items() if success and _may_read_output(run.graph)}
    earlier_runs = RunRepository.of(tx).load(wanted)
    imported = _imported_outputs(tx, [run_id for run_id in wanted if run_id not in earlier_runs])
    for run, schedule_id in readers.items():
        watermark: object = NO_PREVIOUS
        if success := previous[run]:
            earlier = earlier_runs.get(success.run_id)
            output = _output_for(tx, output_of(tx, earlier) if earlier else imported.get(success.run_id))
            watermark = {"run_id": success.run_id, "scheduled_at": to_iso(success.scheduled_at), "output": output}
        seen = {
            "id": schedule_id,
            "name": schedules[schedule_id].name if schedule_id in schedules else None,
            "scheduled_at": to_iso(run.scheduled_at),
            "previous": watermark,
        }
        run.context = replace(
            run.context, variables={**run.context.variables, "schedule": vault.protect(to_json(seen))}
        )


def exported_watermarks(tx: Tx, states: Iterable[ScheduleState]) -> dict[str, dict[str, Any]]:
    """By schedule. The output goes along if its job can read one, and a secret in it stays encrypted."""
    latest = {state.success_run_id: state for state in states if state.success_run_id}
    stored: dict[str | None, str | None] = {}
    for ids in batches(list(latest), _READ_TOGETHER):
        found = with_graphs(tx, tx.rows(RUNS_BY_ID, ids=ids))
        stored.update(_imported_outputs(tx, ids))
        stored.update((run.id, output_of(tx, run)) for run in found if _may_read_output(run.graph))
    return {
        state.schedule_id: {"run_id": run_id, "scheduled_at": to_iso(state.success_at), "output": stored.get(run_id)}
        for run_id, state in latest.items()
    }


def import_watermark(tx: Tx, state: ScheduleState, watermark: dict[str, Any]) -> None:
    """Its run stays behind, so its output is stored under the run's id."""
    run_id, deadline = watermark["run_id"], from_iso(watermark["scheduled_at"])
    state.success_at, state.success_run_id = deadline, run_id
    tx.put(late_successes, schedule_id=state.schedule_id, scheduled_at=deadline, run_id=run_id)
    if stored := watermark["output"]:
        tx.put(outputs, id=run_id, run_id=run_id, size=len(stored), compressed=compress(stored))


def _imported_outputs(tx: Tx, run_ids: list[str]) -> dict[str | None, str]:
    return {run_id: decompress(data) for run_id, data in read_compressed(run_ids, tx).items()} if run_ids else {}


def _output_for(tx: Tx, stored: str | None) -> object:
    """A secret that is no longer masked would show in the reader's logs, so the reader gets the mask instead."""
    if stored and holds_secret(stored):
        with suppress(OnbeatError):  # the key has changed
            if vault_of(tx).still_masks(stored):
                return vault_of(tx).reveal(stored)
    return shown(stored)


def _deadline(run: Run) -> int:
    assert run.scheduled_at is not None, "every run of a schedule has a deadline"
    return run.scheduled_at


def _previous(tx: Tx, state: ScheduleState, deadline: int) -> _Success | None:
    if state.success_at is None or state.success_run_id is None:
        return None
    if state.success_at < deadline:
        return _Success(state.success_at, state.success_run_id)
    found = [
        tx.first(
            query.where(table.c.schedule_id == state.schedule_id, table.c.scheduled_at < deadline)
            .order_by(table.c.scheduled_at.desc(), table.c.run_id.desc())
            .limit(1)
        )
        for query, table in ((SUCCESSFUL_TICKS, ticks), (LATE_SUCCESSES, late_successes))
    ]
    return max((_Success(*row) for row in found if row), default=None)


def _may_read_output(graph: Graph) -> bool:
    """A plain shell step sees only the previous time, so the output need not be copied into its run."""
    return graph.output is not None or any(
        kind_of(step.kind).sees_previous_output or step.templated or step.condition or step.for_each
        for step in graph.steps
    )
