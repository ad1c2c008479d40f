"""What a run is told of its schedule as it is admitted. A child is told what its outermost parent was."""

from collections.abc import Callable

from msgspec.structs import replace

from onbeat.core.values import to_json
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.state import Run
from onbeat.expressions.expression import ZONE
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.watermark import give_watermarks
from onbeat.storage.transaction import Tx


def give_schedule_variables(tx: Tx, admitted: list[Run]) -> None:
    _give(tx, admitted, "schedule", give_watermarks)
    _give(tx, admitted, ZONE, _give_zones)


def _give(tx: Tx, admitted: list[Run], name: str, work_out: Callable[[Tx, dict[Run, str]], None]) -> None:
    readers = [run for run in admitted if name in run.graph.uses]
    if not readers:
        return
    children = [run for run in readers if run.context.lineage]
    known = RunRepository.of(tx).load(child.context.lineage[0] for child in children)
    roots = {child: known[child.context.lineage[0]] for child in children}
    untold = [root for root in roots.values() if name not in root.context.variables]
    if scheduled := {run: run.schedule_id for run in (*readers, *untold) if run.schedule_id}:
        work_out(tx, scheduled)
    for child, root in roots.items():
        if name in root.context.variables:
            _set(child, name, root.context.variables[name])


def _give_zones(tx: Tx, readers: dict[Run, str]) -> None:
    schedules = Schedules.of(tx).get(readers.values())
    for run, schedule_id in readers.items():
        if schedule_id in schedules:
            _set(run, ZONE, to_json(schedules[schedule_id].settings.cadence.timezone))


def _set(run: Run, name: str, stored: str) -> None:
    run.context = replace(run.context, variables={**run.context.variables, name: stored})
