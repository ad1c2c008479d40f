"""The first format."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, column, inspect, table

from onbeat.storage.columns import CLUSTERED, LongText, key_type, only

revision = "0001"
down_revision = None

_TYPES: dict[str, Any] = {
    "id": key_type(40),
    "name": key_type(320),
    "path": key_type(700),
    "number": BigInteger,
    "flag": Boolean,
    "text": LongText,
}


def _table(name: str, key: str, columns: str, **options: Any) -> None:
    """Columns are `name:type`, with `?` if nullable. MySQL cannot roll DDL back, so all of it is repeatable."""
    made: list[Column[Any]] = []
    for spec in f"{key} {columns}".split():
        label, kind = spec.split(":")
        primary = spec in key.split()
        made.append(
            Column(label, _TYPES[kind.rstrip("?")], primary_key=primary, nullable="?" in kind, autoincrement=False)
        )
    op.create_table(f"onbeat_{name}", *made, if_not_exists=True, **options)


def _index(name: str, on: str, columns: str, **options: Any) -> None:
    if not inspect(op.get_bind()).has_index(f"onbeat_{on}", f"onbeat_{name}"):
        op.create_index(f"onbeat_{name}", f"onbeat_{on}", columns.split(), **options)


def upgrade() -> None:
    _table("writer", "id:number", "revision:number")
    _table("settings", "name:id", "value:text")
    _table("graphs", "id:id", "stored_at:number document:text")
    _table("workflows", "name:name", "latest:number published:number? deleted:flag updated_at:number")
    _table(
        "versions",
        "name:name version:number",
        "graph_id:id description:text? folder:text? created_at:number created_by:name",
    )
    _table("applied", "subject:id name:name", "source:text content:text scheduled:flag")
    _table(
        "runs",
        "id:id",
        "serial:number graph_id:id title:text workflow:name? version:number? origin:id tags:text "
        "input:text schedule_id:id? scheduled_at:number? parent_id:id? target:id? group_name:name? "
        "group_limit:number? created_at:number status:id place:number context:text? output:text? "
        "error:text? wake_at:number? started_at:number? finished_at:number?",
    )
    _index(
        "runs_live_group", "runs", "finished_at group_name", **only("finished_at IS NULL AND group_name IS NOT NULL")
    )
    _index(
        "runs_live_schedule",
        "runs",
        "finished_at schedule_id",
        **only("finished_at IS NULL AND schedule_id IS NOT NULL"),
    )
    _index("runs_live_target", "runs", "finished_at target", **only("finished_at IS NULL AND target IS NOT NULL"))
    _index("runs_status", "runs", "status id")
    _index("runs_wake", "runs", "wake_at", **only("wake_at IS NOT NULL"))
    _index("runs_workflow", "runs", "workflow id", **only("workflow IS NOT NULL"))
    _table(
        "steps",
        "run_id:id step:name item:number",
        "status:id attempts:number lane:name? owner:id? stopping:flag tainted:flag wake_at:number? "
        "child_id:id? started_at:number? finished_at:number? error:text? output:text?",
        **CLUSTERED,
    )
    _index("steps_owner", "steps", "owner", **only("owner IS NOT NULL"))
    _index("steps_ready", "steps", "lane run_id step item", **only("lane IS NOT NULL"))
    _index("steps_wake", "steps", "wake_at", **only("wake_at IS NOT NULL"))
    _table("tags", "tag:name run_id:id", "", **CLUSTERED)
    _table(
        "logs",
        "run_id:id serial:number",
        "step:name item:number attempt:number start:number written_at:number text:text",
    )
    _table("admissions", "throttle:name serial:number", "admitted_at:number expires_at:number", **CLUSTERED)
    _index("admissions_expiry", "admissions", "expires_at")
    _table("idempotency", "id:id", "request_hash:id run_id:id")
    _index("idempotency_run", "idempotency", "run_id")
    _table(
        "instances",
        "id:id",
        "host:text pid:number ticking:flag slots:number provides:text started_at:number seen_at:number",
    )
    _table("secrets", "name:name", "sealed:text previous:text? updated_at:number")
    _table("keys", "name:name", "digest:name scope:id created_at:number")
    _index("keys_digest", "keys", "digest", unique=True)
    _table("sessions", "digest:name", "key_digest:name? expires_at:number")
    _table("handlers", "name:name", "document:text")
    _table(
        "schedules",
        "id:id",
        "serial:number name:name? kind:id target:name? tags:text search:text settings:text source:path? "
        "source_key:text? created_at:number created_by:name updated_at:number revision:number "
        "enabled:flag paused_reason:text? deadline:number? due_at:number? decided_through:number "
        "planned_at:number",
        **CLUSTERED,
    )
    _index("schedules_due", "schedules", "due_at id", **only("due_at IS NOT NULL"))
    _index("schedules_name", "schedules", "name", unique=True)
    filters = " enabled kind tags search" if op.get_bind().dialect.name == "sqlite" else ""
    _index("schedules_serial", "schedules", "serial" + filters)
    _index("schedules_source", "schedules", "source", **only("source IS NOT NULL"))
    _index("schedules_target", "schedules", "target serial")
    _table(
        "marks",
        "schedule_id:id",
        "held:text? catching_up:flag wake_at:number? waiting_on:id? skips:number failures:number "
        "failing_since:number? failing_reason:text? success_at:number? success_run_id:id? "
        "pruned_through:number?",
        **CLUSTERED,
    )
    _index("marks_failing", "marks", "failing_since", **only("failing_since IS NOT NULL"))
    _index("marks_waiting", "marks", "waiting_on", **only("waiting_on IS NOT NULL"))
    _index("marks_wake", "marks", "wake_at", **only("wake_at IS NOT NULL"))
    _table(
        "ticks",
        "schedule_id:id scheduled_at:number",
        "decided_at:number outcome:id reason:text? run_id:id? count:number",
        **CLUSTERED,
    )
    _table("late_successes", "schedule_id:id scheduled_at:number run_id:id", "", **CLUSTERED)
    _table(
        "backfills",
        "id:id",
        "schedule_id:id max_parallel:number total:number running:number succeeded:number failed:number "
        "created_at:number",
    )
    _table("backfill_deadlines", "backfill_id:id scheduled_at:number", "", **CLUSTERED)
    if op.get_bind().dialect.name == "postgresql":
        # Their small indexes of live work fill with dead entries, and by default a vacuum waits for a fifth of history.
        for name in ("runs", "steps"):
            op.execute(
                f"ALTER TABLE onbeat_{name} SET (autovacuum_vacuum_scale_factor = 0, "
                "autovacuum_vacuum_threshold = 50000, vacuum_index_cleanup = on)"
            )
    writer = table("onbeat_writer", column("id"), column("revision"))
    op.execute(writer.delete())
    op.execute(writer.insert().values(id=1, revision=0))
