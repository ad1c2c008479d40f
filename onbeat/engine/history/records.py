"""Runs as the API's records."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeVar

from onbeat.api import records
from onbeat.core.clock import to_iso
from onbeat.core.values import from_json
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.history.large_values import LargeInput, shown_later
from onbeat.engine.runs.body import OWN_TAGS
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.outcome import first_failure
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.peers import Peer, Peers
from onbeat.engine.runs.polling import last_try_of
from onbeat.engine.runs.queues import starts_process
from onbeat.engine.runs.state import (
    DELAYED,
    REPLACING,
    THROTTLED,
    WAITING,
    Run,
    StepState,
    question_of,
    serves,
    shown_status,
)
from onbeat.engine.runs.variables import output_owners
from onbeat.engine.runs.wakeups import NEVER
from onbeat.secrets.vault import shown, vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step

_Record = TypeVar("_Record", bound=records.Run)
_ByLane = dict[str, list[Peer]]
_SHORTAGES = {
    "cpu": "spare CPU on a worker",
    "memory": "spare memory on a worker",
    "descriptors": "spare file descriptors on a worker",
}


def run_records(tx: Tx, found: Sequence[Any]) -> list[records.Run]:
    return completed(tx, list(map(run_record, found, Outputs.of(tx).read(found))))


def completed(tx: Tx, found: list[_Record]) -> list[_Record]:
    """With the names and zones of their schedules, and with secrets in their tags masked."""
    if (vault := vault_of(tx)).masks_anything:
        for record in found:
            record["tags"] = [tag if tag.startswith(OWN_TAGS) else vault.masker.mask(tag) for tag in record["tags"]]
    if ids := {schedule_id for record in found if (schedule_id := record["scheduleId"])}:
        for name_schedules in tx.service(Hooks).name_schedules:
            names = name_schedules(tx, ids)
            for record in found:
                record["scheduleName"], record["scheduleTimezone"] = names.get(record["scheduleId"] or "", (None, None))
    return found


def listed_record(row: Any) -> records.Run:
    """From a row that may lack its input. Large values are not read yet: see `RecordJson`."""
    record: Any = run_record(row, None)
    record["output"] = shown_later(row)
    if row.input is None:
        record["input"] = LargeInput(row.id, row.input_size)
    return record  # type: ignore[no-any-return]


def run_record(run: Any, output: str | None) -> records.Run:
    """From a `Run` or from its row."""
    return {
        "id": run.id,
        "status": shown_status(run.status),
        "workflow": run.workflow,
        "version": run.version,
        "title": run.title,
        "tags": from_json(run.tags),
        "input": shown(run.input),
        "output": shown(output),
        "error": run.error,
        "scheduleId": run.schedule_id,
        "scheduleName": None,
        "scheduleTimezone": None,
        "scheduledAt": to_iso(run.scheduled_at),
        "parentId": run.parent_id,
        "createdAt": to_iso(run.created_at),
        "startedAt": to_iso(run.started_at),
        "finishedAt": to_iso(run.finished_at),
    }


def run_detail(tx: Tx, run: Run) -> records.RunDetail:
    """Its large outputs are not read yet: see `RecordJson`."""
    workers = capable_workers(tx, run)
    missing = {lane for lane, capable in workers.items() if not capable}
    waiting = _gate(tx, run) or (_capability_wait(missing) if missing else _approval_wait(run))
    return completed(tx, [_detail(run, waiting, workers)])[0]


def is_all_in_memory(run: Run) -> bool:
    """Whether `ended_run_detail` can describe it."""
    return not (run.schedule_id or run.fanouts or run.output_id or any(state.output_id for state in run.steps.values()))


def ended_run_detail(run: Run) -> records.RunDetail:
    return _detail(run, None, {})


def _detail(run: Run, waiting: str | None, workers: _ByLane) -> records.RunDetail:
    return {
        **run_record(run, None),
        "output": shown_later(run),
        "priority": run.priority or "normal",
        "waitingFor": waiting,
        "stopping": stopping_record(run),
        "failedStep": failed.step if run.status != "succeeded" and (failed := first_failure(run)) else None,
        "startedBy": run.context.started_by,
        "retryOf": run.context.retry_of,
        "retriedBy": run.context.retried_by,
        "steps": [_step_record(run, step, workers) for step in run.graph.steps],
    }


def stopping_record(run: Run) -> records.Stopping | None:
    if (stop := run.context.stop) is None or run.finished_at is not None:
        return None
    return {"status": stop.status, "reason": stop.reason, "sparesCleanup": not stop.cleanup_too}


def _step_record(run: Run, step: Step, workers: _ByLane) -> records.Step:
    unreached: records.StepStatus = "pending" if run.finished_at is None else "skipped"
    state = run.steps.get(step.id) or StepState(run.id, step.id, waiting_for=None, ended_as=unreached)
    owners = output_owners(run, step)
    return {
        "id": step.id,
        "name": step.name,
        "kind": step.kind,
        "needs": list(step.needs),
        "forEach": step.for_each is not None,
        "itemCounts": None if step.for_each is None else _item_counts(run, state),
        "status": (status := state.status),
        "attempts": state.attempts,
        "output": list(map(shown_later, owners)) if isinstance(owners, list) else shown_later(owners),
        "error": None if status == "running" else state.error,
        "waitingFor": step_wait(run, state, workers),
        "approval": _approval(step, state) if state.question else None,
        "reused": state.reused_from is not None,
        "childRunId": state.child_id,
        "startedAt": to_iso(state.started_at),
        "finishedAt": to_iso(state.finished_at),
    }


def unbegun_status(whole: StepState) -> records.StepStatus:
    return "pending" if whole.finished_at is None else "skipped"


def _item_counts(run: Run, whole: StepState) -> dict[records.StepStatus, int]:
    begun = run.fanouts[whole.step].states if whole.step in run.fanouts else {}
    counts = Counter(item.status for item in begun.values())
    if whole.ended_as != "succeeded" and (unbegun := len(shown(whole.item_list) or ()) - len(begun)):
        counts[unbegun_status(whole)] += unbegun
    return dict(counts)


def step_wait(run: Run, state: StepState, workers: _ByLane) -> str | None:
    if state.waiting_for and state.stopping:
        return "its work to stop"
    match state.waiting_for:
        case "slot":
            return _start_wait(state, workers)
        case "items":
            items = run.fanouts[state.step].states.values() if state.step in run.fanouts else ()
            return next((_start_wait(item, workers) for item in items if item.lane), None)
        case "expression":
            return "its `if` or `for_each` to be worked out"
        case "turn":
            return "other steps to be queued"
        case "check":
            return "its child's input to be checked"
        case "child":
            return f"child run {state.child_id}"
        case "retry":
            return f"its next attempt at {to_iso(state.wake_at)}"
        case "approval":
            return f"approval: {question_of(state).message}"
        case "try" if last := last_try_of(state):
            return f"its next try at {to_iso(state.wake_at)}, after try {last.count:,}: {last.error}"
        case "time":
            return f"the end of its sleep at {to_iso(min(state.wake_at or 0, state.timeout_at or NEVER))}"
    return None


def _approval(step: Step, state: StepState) -> records.Approval:
    question = question_of(state)
    return {
        "message": question.message,
        "approvers": list(question.approvers),
        "inputSchema": step.config.get("input_schema"),
        "timeoutAt": to_iso(state.timeout_at),
    }


def _approval_wait(run: Run) -> str | None:
    asking = (state for state in run.steps.values() if state.question) if run.derived.has_asked else ()
    return next((f"approval of step {state.step}: {question_of(state).message}" for state in asking), None)


def _start_wait(state: StepState, workers: _ByLane) -> str:
    if state.lane and not workers[state.lane]:
        return _capability_wait({state.lane})
    if state.lane and state.queue and starts_process(state.queue):
        for worker in workers[state.lane]:
            if worker.short_of:
                return _SHORTAGES[worker.short_of]
    return "a free slot"


def _gate(tx: Tx, run: Run) -> str | None:
    if run.finished_at is not None:
        return None
    if run.place == DELAYED:
        return f"its start time, {to_iso(run.wake_at)}"
    if run.place == THROTTLED:
        return f"room under its throttle at {to_iso(run.wake_at)}"
    if run.group_name and run.place in (WAITING, REPLACING):
        holders = Runs.of(tx).gates.group(run.group_name).holders()
        return f"concurrency group {run.group_name!r}, held by {', '.join(holders[:3])}"
    return None


def capable_workers(tx: Tx, run: Run) -> _ByLane:
    lanes = {state.lane for state in run.unfinished_states() if state.lane}
    peers = tx.service(Peers).listed(tx) if lanes else ()
    return {lane: [peer for peer in peers if serves(peer.provides, lane)] for lane in lanes}


def _capability_wait(lanes: set[str]) -> str:
    return f"a worker that provides {' and '.join(min(lanes).split())}"
