"""What handlers are told."""

from collections.abc import Iterable
from typing import Any

from onbeat.core.clock import to_iso
from onbeat.core.cut_off import CUT_OFF
from onbeat.core.errors import Invalid
from onbeat.core.names import did_you_mean
from onbeat.engine.events.event_input import read_by_condition
from onbeat.engine.events.handlers import Event
from onbeat.engine.runs.logs import ask_for_tail, log_tail
from onbeat.engine.runs.outcome import first_failure
from onbeat.engine.runs.outputs import output_of
from onbeat.engine.runs.state import Run, StepState, question_of
from onbeat.expressions.expression import Path
from onbeat.expressions.rendering import check_condition
from onbeat.secrets.vault import shown, shown_json
from onbeat.storage.settings import get_setting
from onbeat.storage.transaction import Tx

CONSOLE_URL = "console_url"
_LONGEST_SUMMARY = 300
_LARGEST_OUTPUT = 64 * 1024  # the whole event must fit in one environment variable
_ANY_KEYS = ("event.input", "event.run.output")


def make_event(
    tx: Tx,
    event_type: str,
    happened: str,
    *,
    schedule: dict[str, Any] | None = None,
    run: Run | None = None,
    reason: str | None = None,
    scheduled_at: int | None = None,
    input: Any = None,
    handler: str | None = None,
) -> Event:
    """`happened` follows the name of the handler, schedule or run in the summary."""
    subject = f"handler {handler}" if handler else _subject(schedule, run)
    summary = " ".join(f"{subject} {happened}{': ' + reason if reason else ''}".split())
    return {
        "type": event_type,
        "summary": summary if len(summary) <= _LONGEST_SUMMARY else summary[: _LONGEST_SUMMARY - 1] + "…",
        "schedule": schedule,
        "scheduled_at": to_iso(run.scheduled_at if run else scheduled_at),
        "input": shown(run.input) if run else input,
        "reason": reason,
        "handler": handler,
        "step": None,
        "message": None,
        "run": _run_facts(tx, run) if run else None,
    }


def waiting_event(tx: Tx, run: Run, state: StepState, schedule: dict[str, Any] | None) -> Event:
    message = question_of(state).message
    event = make_event(tx, "run.waiting", "waits for approval", schedule=schedule, run=run, reason=message)
    return event | {"step": state.step, "message": message}


def _subject(schedule: dict[str, Any] | None, run: Run | None) -> str:
    if schedule:
        return str(schedule["name"] or schedule["id"])
    return f"{run.title} ({run.id})" if run else "onbeat"


def expect_events(tx: Tx, runs: list[Run]) -> None:
    """Read what their events need in one round trip."""
    for run in runs:
        if run.started_at is not None:
            ask_for_tail(tx, run.id, failed.step if (failed := first_failure(run)) else None)


def _run_facts(tx: Tx, run: Run) -> dict[str, Any]:
    failed = first_failure(run)
    failed_step = failed.step if failed else None
    console = get_setting(tx, CONSOLE_URL)
    return {
        "id": run.id,
        "workflow": run.workflow,
        "status": run.status,
        "output": _output(tx, run),
        "error": run.error,
        "failed_step": failed_step,
        "log_tail": "" if run.started_at is None else log_tail(tx, run.id, failed_step),
        "url": f"{console}/runs/{run.id}" if console else None,
    }


def _output(tx: Tx, run: Run) -> Any:
    stored = output_of(tx, run)
    if stored and len(shown_json(stored).encode()) > _LARGEST_OUTPUT:
        return {CUT_OFF: {"output": f"it is larger than 64 KiB; see `onbeat runs get {run.id}`"}}
    return shown(stored)


def sample_event(tx: Tx, event_type: str, schedule: dict[str, Any] | None) -> Event:
    """Every field is filled in, so that a handler's expressions can all be tried."""
    schedule = schedule or {"id": "sch-0000000000000000", "name": "sample", "tags": []}
    reason = "this is a test of the handler"
    event = make_event(
        tx,
        event_type,
        f"sent a sample {event_type}",
        schedule=schedule,
        reason=reason,
        scheduled_at=tx.now,
        input={},
    )
    status = {
        "run.succeeded": "succeeded",
        "run.cancelled": "cancelled",
        "run.waiting": "running",
        "schedule.recovered": "succeeded",
    }
    event["run"] = {
        "id": "run-sample",
        "workflow": "sample",
        "status": status.get(event_type, "failed"),
        "output": {},
        "error": reason,
        "failed_step": "main",
        "log_tail": "a sample line of log",
        "url": get_setting(tx, CONSOLE_URL),
    }
    return event | {"handler": "sample", "step": "main", "message": reason}


def check_event_condition(tx: Tx, event_type: str, text: str) -> str:
    condition = check_condition(text)
    paths = read_by_condition(condition, "a handler's condition")
    check_event_fields(tx, event_type, paths, "the condition")
    return condition


def check_event_fields(tx: Tx, event_type: str, paths: Iterable[Path], what: str) -> None:
    """Each field is looked up in the sample event, even one that `and` or `or` would not reach."""
    sample = sample_event(tx, event_type, None)
    for _, *keys in paths:
        found, place = sample, "event"
        for key in map(str, keys):
            if place in _ANY_KEYS or not isinstance(found, dict):
                break
            if key not in found:
                hint = did_you_mean(key, found) or f" It has {', '.join(found)}."
                raise Invalid(f"{what} cannot work: {place} has no field {key[:100]!r}.{hint}")
            found, place = found[key], f"{place}.{key}"
