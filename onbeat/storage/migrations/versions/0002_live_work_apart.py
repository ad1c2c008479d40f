"""Live work gets tables of its own, and each column one meaning."""

import json

from alembic import op
from sqlalchemy import column, table, text

from onbeat.storage.columns import CLUSTERED, only
from onbeat.storage.compression import compress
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
    for name, first in (("failing", "failing_since"), ("waiting", "waiting_on"), ("wake", "wake_at")):
        create_index(f"schedule_states_{name}", "schedule_states", first, **only(f"{first} IS NOT NULL"))
    op.execute("INSERT INTO onbeat_schedule_states SELECT onbeat_marks.*, NULL, NULL FROM onbeat_marks")
    op.drop_table("onbeat_marks")
    create_table(
        "live_steps",
        "run_id:id step:name item:number",
        "waiting_for:id lane:name? queue:id? owner:id? claims:number attempts:number stopping:flag tainted:flag "
        "wake_at:number? timeout_at:number? timed_out:flag child_id:id? started_at:number? error:text? item_list:text?",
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
    add_column("instances", "short_of:id?")
    _copy_steps()
    _copy_logs()
    op.drop_table("onbeat_steps")
    op.drop_table("onbeat_logs")
    add_column("writer", "table_revisions:text?")
    op.execute("UPDATE onbeat_writer SET table_revisions = '{}'")
    op.execute(
        "INSERT INTO onbeat_settings SELECT 'schedules_to_upgrade', 'true' FROM onbeat_writer WHERE revision > 0"
    )


_LIVE = """
INSERT INTO onbeat_live_steps (run_id, step, item, waiting_for, lane, queue, owner, claims, attempts, stopping, tainted,
    wake_at, timeout_at, timed_out, child_id, started_at, error, item_list)
SELECT run_id, step, item, waiting_for, lane, '3-0001', owner, attempts, attempts, stopping, tainted,
    CASE WHEN waiting_for = 'time' AND error IS NOT NULL THEN wake_at + 1
        WHEN waiting_for IN ('time', 'retry') THEN wake_at END,
    CASE WHEN waiting_for IN ('result', 'child') OR (waiting_for = 'time' AND error IS NOT NULL) THEN wake_at END,
    waiting_for = 'child' AND error IS NOT NULL,
    child_id, started_at, CASE WHEN waiting_for NOT IN ('time', 'child') THEN error END, output
FROM (
    SELECT onbeat_steps.*, CASE
        WHEN lane IS NOT NULL THEN 'slot' WHEN owner IS NOT NULL THEN 'result' WHEN status = 'queued' THEN 'retry'
        WHEN child_id IS NOT NULL THEN 'child' WHEN wake_at IS NOT NULL THEN 'time' ELSE 'items' END AS waiting_for
    FROM onbeat_steps WHERE finished_at IS NULL
) AS live"""
_ENDED = """
INSERT INTO onbeat_ended_steps (run_id, step, item, status, attempts, tainted, child_id, started_at, finished_at,
    error, output)
SELECT run_id, step, item, status, attempts, tainted, child_id, started_at, finished_at, error, output
FROM onbeat_steps WHERE finished_at IS NOT NULL"""
_ITEM_LISTS = """
UPDATE onbeat_ended_steps SET item_list = output, output = NULL
WHERE step = :step AND item = -1 AND run_id IN (SELECT id FROM onbeat_runs WHERE graph_id = :graph)"""


def _copy_steps() -> None:
    connection = op.get_bind()
    connection.execute(text(_LIVE))
    connection.execute(text(_ENDED))
    graphs = text("SELECT id, document FROM onbeat_graphs WHERE document LIKE '%for_each%'")
    for graph_id, document in connection.execute(graphs).all():
        for step in json.loads(document)["steps"]:
            if step.get("for_each") is not None:
                connection.execute(text(_ITEM_LISTS), {"step": step["id"], "graph": graph_id})


def _copy_logs() -> None:
    connection = op.get_bind()
    kept = ["run_id", "serial", "step", "item", "attempt", "start", "written_at"]
    chunks = table("onbeat_log_chunks", *map(column, [*kept, "compressed"]))
    for rows in connection.execute(table("onbeat_logs", *map(column, [*kept, "text"])).select()).partitions(500):
        values = [dict(zip(kept, row[:-1], strict=True), compressed=compress(row[-1])) for row in rows]
        connection.execute(chunks.insert(), values)
