"""Keeps what people do to a run."""

from msgspec.structs import replace

from onbeat.api.records import AuditAction
from onbeat.audit.recording import Values, record
from onbeat.engine.runs.state import Run
from onbeat.storage.transaction import Tx


def note_starter(tx: Tx, run: Run) -> Run:
    """In the run itself: programs start too many for the audit log."""
    run.context = replace(run.context, started_by=tx.actor)
    return run


def record_on_run(
    tx: Tx, run: Run, action: AuditAction, before: Values | None = None, after: Values | None = None
) -> None:
    record(tx, "run", run.id, action, before, after, schedule_id=run.schedule_id, workflow=run.workflow)
