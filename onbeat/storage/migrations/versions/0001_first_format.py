"""The first format."""

from alembic import op
from sqlalchemy import column, table

from onbeat.storage.columns import CLUSTERED, only
from onbeat.storage.migrations.ddl import create_index, create_table
from onbeat.storage.migrations.migration import Migration


def upgrade(_migration: Migration) -> None:
    create_table("writer", "id:number", "revision:number")
    create_table("settings", "name:id", "value:text")
    create_table("graphs", "id:id", "stored_at:number document:text")
    create_table("workflows", "name:name", "latest:number published:number? deleted:flag updated_at:number")
    create_table(
        "versions",
        "name:name version:number",
        "graph_id:id description:text? folder:text? created_at:number created_by:name",
    )
    create_table("applied", "subject:id name:name", "source:text content:text scheduled:flag")
    create_table(
        "runs",
        "id:id",
        "serial:number graph_id:id title:text workflow:name? version:number? origin:id tags:text "
        "input:text schedule_id:id? scheduled_at:number? parent_id:id? target:id? group_name:name? "
        "group_limit:number? created_at:number status:id place:number context:text? output:text? "
        "error:text? wake_at:number? started_at:number? finished_at:number?",
    )
    create_index(
        "runs_live_group", "runs", "finished_at group_name", **only("finished_at IS NULL AND group_name IS NOT NULL")
    )
    create_index(
        "runs_live_schedule",
        "runs",
        "finished_at schedule_id",
        **only("finished_at IS NULL AND schedule_id IS NOT NULL"),
    )
    create_index("runs_live_target", "runs", "finished_at target", **only("finished_at IS NULL AND target IS NOT NULL"))
    create_index("runs_status", "runs", "status id")
    create_index("runs_wake", "runs", "wake_at", **only("wake_at IS NOT NULL"))
    create_index("runs_workflow", "runs", "workflow id", **only("workflow IS NOT NULL"))
    create_table(
        "steps",
        "run_id:id step:name item:number",
        "status:id attempts:number lane:name? owner:id? stopping:flag tainted:flag wake_at:number? "
        "child_id:id? started_at:number? finished_at:number? error:text? output:text?",
        **CLUSTERED,
    )
    create_index("steps_owner", "steps", "owner", **only("owner IS NOT NULL"))
    create_index("steps_ready", "steps", "lane run_id step item", **only("lane IS NOT NULL"))
    create_index("steps_wake", "steps", "wake_at", **only("wake_at IS NOT NULL"))
    create_table("tags", "tag:name run_id:id", "", **CLUSTERED)
    create_table(
        "logs",
        "run_id:id serial:number",
        "step:name item:number attempt:number start:number written_at:number text:text",
    )
    create_table("admissions", "throttle:name serial:number", "admitted_at:number expires_at:number", **CLUSTERED)
    create_index("admissions_expiry", "admissions", "expires_at")
    create_table("idempotency", "id:id", "request_hash:id run_id:id")
    create_index("idempotency_run", "idempotency", "run_id")
    create_table(
        "instances",
        "id:id",
        "host:text pid:number ticking:flag slots:number provides:text started_at:number seen_at:number",
    )
    create_table("secrets", "name:name", "sealed:text previous:text? updated_at:number")
    create_table("keys", "name:name", "digest:name scope:id created_at:number")
    create_index("keys_digest", "keys", "digest", unique=True)
    create_table("sessions", "digest:name", "key_digest:name? expires_at:number")
    create_table("handlers", "name:name", "document:text")
    create_table(
        "schedules",
        "id:id",
        "serial:number name:name? kind:id target:name? tags:text search:text settings:text source:path? "
        "source_key:text? created_at:number created_by:name updated_at:number revision:number "
        "enabled:flag paused_reason:text? deadline:number? due_at:number? decided_through:number "
        "planned_at:number",
        **CLUSTERED,
    )
    create_index("schedules_due", "schedules", "due_at id", **only("due_at IS NOT NULL"))
    create_index("schedules_name", "schedules", "name", unique=True)
    filters = " enabled kind tags search" if op.get_bind().dialect.name == "sqlite" else ""
    create_index("schedules_serial", "schedules", "serial" + filters)
    create_index("schedules_source", "schedules", "source", **only("source IS NOT NULL"))
    create_index("schedules_target", "schedules", "target serial")
    create_table(
        "marks",
        "schedule_id:id",
        "held:text? catching_up:flag wake_at:number? waiting_on:id? skips:number failures:number "
        "failing_since:number? failing_reason:text? success_at:number? success_run_id:id? "
        "pruned_through:number?",
        **CLUSTERED,
    )
    create_index("marks_failing", "marks", "failing_since", **only("failing_since IS NOT NULL"))
    create_index("marks_waiting", "marks", "waiting_on", **only("waiting_on IS NOT NULL"))
    create_index("marks_wake", "marks", "wake_at", **only("wake_at IS NOT NULL"))
    create_table(
        "ticks",
        "schedule_id:id scheduled_at:number",
        "decided_at:number outcome:id reason:text? run_id:id? count:number",
        **CLUSTERED,
    )
    create_table("late_successes", "schedule_id:id scheduled_at:number run_id:id", "", **CLUSTERED)
    create_table(
        "backfills",
        "id:id",
        "schedule_id:id max_parallel:number total:number running:number succeeded:number failed:number "
        "created_at:number",
    )
    create_table("backfill_deadlines", "backfill_id:id scheduled_at:number", "", **CLUSTERED)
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
