"""The events that runs raise, as they end or wait for approval."""

from collections.abc import Iterable
from typing import Any

from onbeat.engine.events.handlers import handlers_on, raise_event
from onbeat.engine.events.payloads import expect_events, make_event, waiting_event
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.state import Run, StepState
from onbeat.storage.transaction import Tx

_ENDED_AS = {"succeeded": "succeeded", "failed": "failed", "cancelled": "was cancelled"}


def raise_run_events(tx: Tx, ended: list[Run]) -> None:
    observed = {status for status in _ENDED_AS if handlers_on(tx, f"run.{status}")}
    runs = [run for run in ended if run.status in observed and not run.context.quiet] if observed else []
    schedules = _described(tx, (run.schedule_id for run in runs))
    expect_events(tx, runs)
    for run in runs:
        schedule, happened = schedules.get(run.schedule_id), _ENDED_AS[run.status]
        raise_event(tx, make_event(tx, f"run.{run.status}", happened, schedule=schedule, run=run, reason=run.error))


def raise_waiting_events(tx: Tx, asking: list[tuple[Run, StepState]]) -> None:
    """A child's is an event of its outermost parent's schedule, since that waits too."""
    if not handlers_on(tx, "run.waiting"):
        return
    root_ids = {run: (*run.context.lineage, run.id)[0] for run, _ in asking if not run.context.quiet}
    known = RunRepository.of(tx).load(root_ids.values())
    schedules = _described(tx, (known[run_id].schedule_id for run_id in root_ids.values()))
    expect_events(tx, list(root_ids))
    for run, state in asking:
        if run in root_ids:
            raise_event(tx, waiting_event(tx, run, state, schedules.get(known[root_ids[run]].schedule_id)))


def raise_handler_failures(tx: Tx, ended: list[Run]) -> None:
    """Not of a run that was itself for this event, so that handlers cannot loop."""
    if not handlers_on(tx, "handler.failed"):
        return
    failed = {
        run: handling
        for run in ended
        if run.status == "failed" and (handling := run.context.handling) and handling.event_type != "handler.failed"
    }
    schedules = _described(tx, (handling.schedule_id for handling in failed.values()))
    expect_events(tx, list(failed))
    for run, handling in failed.items():
        schedule = schedules.get(handling.schedule_id)
        happened = f"failed on {handling.event_type}" + (
            f" of {schedule['name'] or schedule['id']}" if schedule else ""
        )
        event = make_event(
            tx, "handler.failed", happened, schedule=schedule, run=run, reason=run.error, handler=handling.handler
        )
        raise_event(tx, event)


def _described(tx: Tx, schedule_ids: Iterable[str | None]) -> dict[str | None, dict[str, Any]]:
    ids = set(filter(None, schedule_ids))
    describers = tx.service(Hooks).describe_schedules if ids else ()
    return {key: schedule for describe in describers for key, schedule in describe(tx, ids).items()}
