"""Live work gets tables of its own, and each column one meaning."""

from alembic import op

from onbeat.storage.columns import CLUSTERED, only
from onbeat.storage.migrations.ddl import add_column, create_index, create_table

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    create_table(
        "schedule_states",
        "schedule_id:id",
        "held:text? catching_up:flag wake_at:number? waiting_on:id? skips:number failures:number "
        "failing_since:number? failing_reason:text? success_at:number? success_run_id:id? "
        "pruned_through:number? pause_cause:id? last_pause:text?",
        **CLUSTERED,
    )
    for name, column in (("failing", "failing_since"), ("waiting", "waiting_on"), ("wake", "wake_at")):
        create_index(f"schedule_states_{name}", "schedule_states", column, **only(f"{column} IS NOT NULL"))
    op.execute("INSERT INTO onbeat_schedule_states SELECT onbeat_marks.*, NULL, NULL FROM onbeat_marks")
    op.drop_table("onbeat_marks")
    create_table(
        "live_steps",
        "run_id:id step:name item:number",
        "waiting_for:id lane:name? owner:id? claims:number attempts:number stopping:flag tainted:flag "
        "wake_at:number? timeout_at:number? timed_out:flag child_id:id? started_at:number? error:text? item_list:text?",
        **CLUSTERED,
    )
    for name, columns in (
        ("ready", "lane run_id step item"),
        ("owner", "owner"),
        ("wake", "wake_at"),
        ("timeout", "timeout_at"),
    ):
        create_index(f"live_steps_{name}", "live_steps", columns, **only(f"{columns.split()[0]} IS NOT NULL"))
    create_table(
        "ended_steps",
        "run_id:id step:name item:number",
        "status:id attempts:number tainted:flag child_id:id? started_at:number? finished_at:number "
        "error:text? output:text? output_id:id? item_list:text?",
        **CLUSTERED,
    )
    create_table("outputs", "id:id", "run_id:id compressed:bytes")
    create_index("outputs_run", "outputs", "run_id")
    create_table("reports", "serial:number owner:id", "content:bytes")
    create_table(
        "log_chunks",
        "run_id:id serial:number",
        "step:name item:number attempt:number start:number written_at:number compressed:bytes",
    )
    add_column("runs", "output_id:id?")
    op.drop_table("onbeat_steps")
    op.drop_table("onbeat_logs")
    add_column("writer", "table_revisions:text?")
    op.execute("UPDATE onbeat_writer SET table_revisions = '{}'")
    op.execute(
        "INSERT INTO onbeat_settings SELECT 'schedules_to_upgrade', 'true' FROM onbeat_writer WHERE revision > 0"
    )
