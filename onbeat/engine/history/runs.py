"""Finds runs, and describes them as the API's records."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, exists, select

from onbeat.api import records
from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid, NotFound
from onbeat.core.values import from_json
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.failure_index import RARE_ENDS, ending_key
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.state import REPLACING, THROTTLED, WAITING, Run, StepState, serves
from onbeat.engine.runs.variables import stored_outputs
from onbeat.secrets.vault import shown
from onbeat.storage.tables import instances, runs, tags
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step

LISTED = [column for column in runs.c if column.name != "context"]
SCHEDULE_TAG = "schedule:"


def find_run_id(tx: Tx, reference: str) -> str:
    """The run whose id is, or starts with, `reference`."""
    prefix = reference if reference.startswith("run-") else f"run-{reference}"
    found: Sequence[str] = ()
    if reference and prefix.isascii() and prefix.isprintable():
        found = tx.scalars(
            select(runs.c.id).where(runs.c.id.between(prefix, prefix + "~")).order_by(runs.c.id).limit(2)
        )
    if not found:
        raise NotFound(f"there is no run {reference[:60]!r}; see `onbeat runs list`")
    if len(found) > 1:
        raise Invalid(f"{reference!r} matches several runs ({found[0]}, {found[1]}, …); type more of the id")
    return found[0]


def get_run(batch: Runs, reference: str) -> Run:
    run_id = find_run_id(batch.tx, reference)
    return batch.store.load([run_id])[run_id]


def list_runs(
    tx: Tx,
    *,
    with_tags: Sequence[str] = (),
    status: str | None = None,
    workflow: str | None = None,
    before: str | None = None,
    limit: int,
) -> list[records.Run]:
    filters: list[Any] = [runs.c.id < before] if before else []
    wanted = sorted(with_tags, key=lambda tag: not tag.startswith(SCHEDULE_TAG))
    # Live runs are few, so their status finds them faster than any tag.
    leading = wanted.pop(0) if wanted and status not in ("queued", "running") else None
    if status in RARE_ENDS and (leading or workflow):
        leading = ending_key(status, tag=leading, workflow=workflow)
    for column, value in ((runs.c.status, status), (runs.c.workflow, workflow)):
        if value:
            # Under a tag the column's own index is hidden, or SQLite would read all its matches and sort them.
            filters.append((column.concat("") if leading else column) == value)
    filters += map(_has_tag, wanted)
    queries: list[Select[Any] | None] = [select(*LISTED).order_by(runs.c.id.desc())]
    if leading:
        indexed = select(*LISTED).join_from(tags, runs, tags.c.run_id == runs.c.id).where(tags.c.tag == leading)
        indexed = indexed.where(tags.c.run_id < before) if before else indexed
        others = (find(leading, before) for find in tx.service(Hooks).unindexed_runs)
        queries = [indexed.order_by(tags.c.run_id.desc()), *others]
    found = {
        row.id: row for query in queries if query is not None for row in tx.rows(query.where(*filters).limit(limit))
    }
    return [run_record(found[run_id]) for run_id in sorted(found, reverse=True)[:limit]]


def _has_tag(tag: str) -> Any:
    if tag.startswith(SCHEDULE_TAG):
        return runs.c.schedule_id == tag.removeprefix(SCHEDULE_TAG)
    other = tags.alias()
    return exists().where(other.c.tag == tag, other.c.run_id == runs.c.id)


def run_record(run: Any) -> records.Run:
    """From a `Run` or from its row."""
    return {
        "id": run.id,
        "status": run.status,
        "workflow": run.workflow,
        "version": run.version,
        "title": run.title,
        "tags": from_json(run.tags),
        "input": shown(run.input),
        "output": shown(run.output),
        "error": run.error,
        "scheduleId": run.schedule_id,
        "scheduledAt": to_iso(run.scheduled_at),
        "parentId": run.parent_id,
        "createdAt": to_iso(run.created_at),
        "startedAt": to_iso(run.started_at),
        "finishedAt": to_iso(run.finished_at),
    }


def run_detail(batch: Runs, run: Run) -> records.RunDetail:
    missing = _missing_capabilities(batch.tx, run)
    waiting = _gate(batch, run) or (_capability_wait(missing) if missing else None)
    steps = [_step_record(batch, run, step, missing) for step in run.graph.steps]
    return {**run_record(run), "waitingFor": waiting, "steps": steps}


def _step_record(batch: Runs, run: Run, step: Step, missing: set[str]) -> records.Step:
    unreached: records.StepStatus = "pending" if run.finished_at is None else "skipped"
    state = run.steps.get(step.id) or StepState(run.id, step.id, status=unreached)
    stored = stored_outputs(batch.store, run, step)
    return {
        "id": step.id,
        "name": step.name,
        "kind": step.kind,
        "needs": list(step.needs),
        "status": state.status,
        "attempts": state.attempts,
        "output": list(map(shown, stored)) if isinstance(stored, list) else shown(stored),
        "error": None if state.status == "running" else state.error,
        "waitingFor": _step_wait(state, missing),
        "childRunId": state.child_id,
        "startedAt": to_iso(state.started_at),
        "finishedAt": to_iso(state.finished_at),
    }


def _step_wait(state: StepState, missing: set[str]) -> str | None:
    if state.finished_at is not None:
        return None
    if state.stopping:
        return "its work to stop"
    if state.owner:
        return None
    if state.lane:
        return _capability_wait({state.lane}) if state.lane in missing else "a free slot"
    if state.awaited_child:
        return f"child run {state.child_id}"
    if state.wake_at:
        awaited = "its next attempt" if state.status == "queued" else "the end of its sleep"
        return f"{awaited} at {to_iso(state.wake_at)}"
    return None


def _gate(batch: Runs, run: Run) -> str | None:
    if run.finished_at is not None:
        return None
    if run.place == THROTTLED:
        return f"room under its throttle at {to_iso(run.wake_at)}"
    if run.group_name and run.place in (WAITING, REPLACING):
        holders = batch.gates.group(run.group_name).holders()
        return f"concurrency group {run.group_name!r}, held by {', '.join(holders[:3])}"
    return None


def _missing_capabilities(tx: Tx, run: Run) -> set[str]:
    lanes = {state.lane for state in run.unfinished_states() if state.lane}
    if not lanes:
        return lanes
    workers = [set(from_json(provides)) for provides in tx.scalars(select(instances.c.provides))]
    return {lane for lane in lanes if not any(serves(provided, lane) for provided in workers)}


def _capability_wait(lanes: set[str]) -> str:
    return f"a worker that provides {' and '.join(min(lanes).split())}"
