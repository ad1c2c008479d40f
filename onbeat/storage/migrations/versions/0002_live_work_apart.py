"""Live work gets tables of its own, and each column one meaning.

After a kill this runs again from the top, so every statement in it must bear being repeated.
"""

from alembic import op

from onbeat.storage.columns import CLUSTERED, only
from onbeat.storage.compression import compress
from onbeat.storage.migrations.ddl import add_column, create_index, create_table
from onbeat.storage.migrations.migration import Migration
from onbeat.storage.migrations.steps_of_0001 import StepMover


def upgrade(migration: Migration) -> None:
    migration.set_aside("steps", "marks", "logs")
    _change_schema()
    _add_tables_for_events()
    _add_narrow_keys_and_audit()
    _move_rows(migration)
    _ask_for_schedules_upgrade()


def _change_schema() -> None:
    create_table(
        "schedule_states",
        "schedule_id:id",
        "held:text? catching_up:flag wake_at:number? waiting_on:id? skips:number failures:number "
        "failing_since:number? failing_reason:text? success_at:number? success_run_id:id? "
        "pruned_through:number? pause_cause:id? last_pause:text? "
        "manual_skip:text? closed_stretch:text? "
        "held_events:number? event_tick_at:number? event_came_at:number? succeeded_at:number? "
        "deleted_name:name?",
        **CLUSTERED,
    )
    for name, first in (
        ("failing", "failing_since"),
        ("waiting", "waiting_on"),
        ("wake", "wake_at"),
        ("deleted", "deleted_name"),
    ):
        create_index(f"schedule_states_{name}", "schedule_states", first, **only(f"{first} IS NOT NULL"))
    create_table(
        "live_steps",
        "run_id:id step:name item:number",
        "waiting_for:id lane:name? queue:id? owner:id? claims:number attempts:number stopping:flag tainted:flag "
        "wake_at:number? timeout_at:number? timed_out:flag child_id:id? started_at:number? error:text? "
        "item_list:text? question:text? last_try:text?",
        **CLUSTERED,
    )
    for name, columns in (
        ("ready", "lane queue run_id step item"),
        ("owner", "owner"),
        ("wake", "wake_at"),
        ("timeout", "timeout_at"),
    ):
        create_index(f"live_steps_{name}", "live_steps", columns, **only(f"{columns.split()[0]} IS NOT NULL"))
    create_table(
        "ended_steps",
        "run_id:id step:name item:number",
        "status:id attempts:number tainted:flag child_id:id? started_at:number? finished_at:number "
        "error:text? output:text? output_id:id? item_list:text? reused_from:id?",
        **CLUSTERED,
    )
    create_index("ended_steps_reused", "ended_steps", "reused_from", **only("reused_from IS NOT NULL"))
    create_table("calendars", "name:name", "body:text packed:text updated_at:number")
    create_table("vars", "name:name", "value:text updated_at:number")
    create_table("archives", "id:id position:number", "stored_at:number content:bytes")
    create_table("outputs", "id:id", "run_id:id size:number compressed:bytes")
    create_index("outputs_run", "outputs", "run_id")
    create_table(
        "artifacts",
        "run_id:id step:name item:number position:number",
        "name:name size:number sha256:name location:name home:text? executable:flag",
        **CLUSTERED,
    )
    create_table("reports", "serial:number owner:id", "content:bytes")
    create_table(
        "log_chunks",
        "run_id:id serial:number",
        "step:name item:number attempt:number start:number written_at:number compressed:bytes",
    )
    create_table("expectations", "schedule_id:id kind:id since:number", "check_at:number is_raised:flag", **CLUSTERED)
    create_index("expectations_check", "expectations", "check_at")
    create_table("waiting_events", "serial:number", "handler:name event:text")
    add_column("backfills", "skipped:number?")
    add_column("backfills", "rerun:flag?")
    op.execute("UPDATE onbeat_backfills SET skipped = 0, rerun = FALSE")
    add_column("backfill_deadlines", "later:text?")
    add_column("runs", "output_id:id?")
    add_column("instances", "short_of:id?")
    add_column("writer", "table_revisions:text?")
    op.execute("UPDATE onbeat_writer SET table_revisions = '{}'")


def _add_tables_for_events() -> None:
    create_table(
        "stored_events",
        "schedule_id:id source:name serial:number",
        "tick_at:number? happened_at:number trigger_tag:id hops:number is_wanted:flag document:text",
    )
    create_table("deliveries", "id:id", "schedule_id:id tick_at:number", **CLUSTERED)
    create_index("deliveries_tick", "deliveries", "tick_at schedule_id")
    create_table("upstreams", "source:name schedule_id:id", "", **CLUSTERED)
    create_table(
        "file_watches",
        "schedule_id:id",
        "pattern:text settle_ms:number since_ns:number existing:number? revision:number "
        "unreadable_since:number? problem:text?",
    )
    create_table(
        "seen_files",
        "schedule_id:id path_hash:id",
        "size:number modified_ns:number changed_ns:number gone_at:number?",
        **CLUSTERED,
    )
    create_index("seen_files_gone", "seen_files", "gone_at", **only("gone_at IS NOT NULL"))


def _add_narrow_keys_and_audit() -> None:
    add_column("keys", "targets:text?")
    add_column("runs", "narrow_key:name?")
    add_column("schedules", "narrow_key:name?")
    create_index("schedules_narrow_key", "schedules", "narrow_key serial", **only("narrow_key IS NOT NULL"))
    create_index("runs_narrow_key", "runs", "narrow_key id", **only("narrow_key IS NOT NULL"))
    create_table(
        "audit",
        "serial:number",
        "made_at:number actor:name subject:id name:name action:id schedule_id:id? workflow:name? "
        "old_values:text? new_values:text?",
    )
    create_index("audit_time", "audit", "made_at")
    create_index("audit_name", "audit", "name")
    create_index("audit_schedule", "audit", "schedule_id serial", **only("schedule_id IS NOT NULL"))
    create_index("audit_workflow", "audit", "workflow serial", **only("workflow IS NOT NULL"))


def _move_rows(migration: Migration) -> None:
    for rows in migration.drain("marks", "schedules"):
        migration.insert("schedule_states", rows)
    steps = StepMover(migration)
    for rows in migration.drain("steps", "steps"):
        steps.move(rows)
    for rows in migration.drain("logs", "pieces of log"):
        migration.insert("log_chunks", [row | {"compressed": compress(row["text"])} for row in rows])


def _ask_for_schedules_upgrade() -> None:
    """Schedules may be in another store, so `schedules/stores/upgrade.py` does their part."""
    op.execute("DELETE FROM onbeat_settings WHERE name = 'schedules_to_upgrade'")
    op.execute(
        """INSERT INTO onbeat_settings SELECT 'schedules_to_upgrade', '{"before": null}'
        FROM onbeat_writer WHERE revision > 0"""
    )
