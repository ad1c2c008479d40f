"""What a run is told of its schedule as it is admitted. A child is told what its outermost parent was."""

from collections.abc import Callable

import msgspec
from msgspec.structs import replace

from onbeat.core.values import to_json
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.state import Run
from onbeat.expressions.expression import ZONE
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.watermark import give_watermarks
from onbeat.secrets.vault import shown_json
from onbeat.storage.transaction import Tx


class _Upstream(msgspec.Struct):
    run_id: str


class _Event(msgspec.Struct):
    """Only this much is decoded, as an upstream's output may be large."""

    upstream: dict[str, _Upstream] = {}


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
    """A run that inherits its upstream's time inherits its zone too, unless its own schedule has one."""
    sources = {run: run for run in readers}
    while sources:
        schedules = Schedules.of(tx).get(source.schedule_id for source in sources.values() if source.schedule_id)
        upstream_ids = {}
        for run, source in sources.items():
            if schedule := schedules.get(source.schedule_id or ""):
                cadence = schedule.settings.cadence
                _set(run, ZONE, to_json(cadence.timezone))
                if not (cadence.timezone or cadence.has_deadlines) and (upstream_id := _upstream_of(source)):
                    upstream_ids[run] = upstream_id
        known = RunRepository.of(tx).load(upstream_ids.values())
        sources = {run: known[each] for run, each in upstream_ids.items() if each in known}


def _upstream_of(run: Run) -> str | None:
    if not (run.context.hops and (event := run.context.variables.get("event"))):
        return None
    upstreams = msgspec.json.decode(shown_json(event), type=_Event).upstream
    return next((each.run_id for each in upstreams.values()), None)


def _set(run: Run, name: str, stored: str) -> None:
    run.context = replace(run.context, variables={**run.context.variables, name: stored})
