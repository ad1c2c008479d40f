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
    add_column("writer", "table_revisions:text?")
    op.execute("UPDATE onbeat_writer SET table_revisions = '{}'")
    op.execute(
        "INSERT INTO onbeat_settings SELECT 'schedules_to_upgrade', 'true' FROM onbeat_writer WHERE revision > 0"
    )
