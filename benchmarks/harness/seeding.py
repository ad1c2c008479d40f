"""History in bulk. A server makes the schedules and three real runs, and SQL clones the runs' rows."""

import time

from sqlalchemy import text

from benchmarks.harness.checks import wait_for
from benchmarks.harness.databases import administer, connect
from benchmarks.harness.server import SOURCE, code, epoch
from benchmarks.harness.window import far_cron
from onbeat.core.clock import DAY, HOUR
from onbeat.core.ids import run_id_floor

WORKFLOW, TAG = "report", "reports"
_WORKFLOW_BODY = {"kind": "graph", "target": WORKFLOW, "tags": [TAG]}
_PLAIN, _WORKFLOW, _FAILED = range(3)
_SPAN_MS = 29 * DAY  # inside the default retention

# A run's id is its deadline and then the end of its schedule's id. One run in ten is of the workflow. One in
# fifty fails, but never a schedule's latest.
_PLAN = f"""
CREATE TEMPORARY TABLE seed_plan AS
SELECT t.prefix || s.suffix AS run_id, s.id AS schedule_id, t.moment, t.n * :schedules + s.n AS n,
       m.run_id AS model, m.schedule_id AS model_schedule, t.moment - m.moment AS shift
FROM seed_times t CROSS JOIN seed_schedules s CROSS JOIN seed_models m
WHERE m.kind = CASE WHEN s.n % 10 = 9 THEN {_WORKFLOW} WHEN (s.n + t.n) % 45 = 0 AND t.n < :latest THEN {_FAILED}
               ELSE {_PLAIN} END
ORDER BY 1"""
_RUN_COLUMN = {"onbeat_runs": "id", "onbeat_ended_steps": "run_id", "onbeat_ticks": "run_id", "onbeat_tags": "run_id"}


def job_name(index):
    return f"job-{index}"


def daily_schedules(indexes):
    return [(_WORKFLOW_BODY if n % 10 == 9 else code()) | {"name": job_name(n), "cron": far_cron(n)} for n in indexes]


def seed(site, runs, schedules):
    """Daily schedules that are not due, with the runs spread evenly over them and over 29 days."""
    with site.serve() as server:
        body = f"steps:\n  - code: |\n      {SOURCE.replace(chr(10), '; ')}\n"
        server.client.workflows.set(WORKFLOW, body=body, file="report.yaml", publish=True)
        models = [_real_tick(server, body) for body in (code(), _WORKFLOW_BODY, code("raise ValueError('no data')"))]
        ids = [record["id"] for record in server.create_schedules(daily_schedules(range(schedules)))]
    if not runs:
        return
    each, end = runs // schedules, int(time.time()) * 1000 - HOUR
    times = [end - _SPAN_MS // each * back for back in reversed(range(each))]
    is_sqlite = site.address.startswith("sqlite")
    with connect(site.address) as connection:
        if is_sqlite:
            for pragma in ("journal_mode=OFF", "synchronous=OFF", "cache_size=-500000", "temp_store=MEMORY"):
                connection.exec_driver_sql(f"PRAGMA {pragma}")
        _plan(connection, models, ids, times)
        for table, run_column in _RUN_COLUMN.items():
            _clone(connection, table, run_column)
        _remember(connection, times)
        connection.commit()
    administer(site.address, "PRAGMA journal_mode=WAL" if is_sqlite else "VACUUM ANALYZE")


def retime(server, count, cron):
    """Give `count` of the seeded schedules, evenly spread, the plain body and this cron.

    They are cloned from one that the server made, because the API would take a request for each.
    """
    model = server.client.schedules.create(**code(cron=cron))["id"]
    columns = "kind, target, tags, settings, deadline, due_at, planned_at"
    with connect(server.site.address) as connection, connection.begin():
        connection.execute(text("UPDATE onbeat_writer SET revision = revision + 1"))  # as every writer does
        ids = connection.scalars(text("SELECT id FROM onbeat_schedules WHERE name LIKE 'job-%' ORDER BY serial")).all()
        connection.execute(
            text(
                f"UPDATE onbeat_schedules SET ({columns}) = (SELECT {columns} FROM onbeat_schedules WHERE id = :model),"
                " revision = revision + 1 WHERE id = :id"
            ),
            [{"model": model, "id": ids[n * len(ids) // count]} for n in range(count)],
        )
    server.client.schedules.delete(model)


def _real_tick(server, body):
    client = server.client
    schedule = client.schedules.create(**body, interval="100ms")["id"]
    runs = wait_for(lambda: client.runs.list(tags=[f"schedule:{schedule}"]), "a first tick")
    client.schedules.delete(schedule)
    server.await_ticks()
    return runs[-1]["id"], schedule, round(epoch(runs[-1]["scheduledAt"]) * 1000)


def _plan(connection, models, schedule_ids, times):
    for table, columns, rows in (
        ("seed_models", "kind BIGINT, run_id TEXT, schedule_id TEXT, moment BIGINT", models),
        ("seed_schedules", "n BIGINT, id TEXT, suffix TEXT", [(one, one[-16:]) for one in schedule_ids]),
        ("seed_times", "n BIGINT, moment BIGINT, prefix TEXT", [(at, run_id_floor(at)) for at in times]),
    ):
        connection.execute(text(f"CREATE TEMPORARY TABLE {table} ({columns})"))
        names = [column.split()[0] for column in columns.split(", ")]
        insert = text(f"INSERT INTO {table} VALUES (:{', :'.join(names)})")
        connection.execute(insert, [dict(zip(names, (n, *row), strict=True)) for n, row in enumerate(rows)])
    connection.execute(
        text(_PLAN.replace(":schedules", str(len(schedule_ids))).replace(":latest", str(len(times) - 1)))
    )


def _clone(connection, table, run_column):
    def value(column):
        if column == run_column:
            return "p.run_id"
        if column == "serial":
            return "p.n"
        if column.endswith("_at"):
            return f"m.{column} + p.shift"
        if column in ("schedule_id", "tags", "tag", "context"):
            return f"replace(m.{column}, p.model_schedule, p.schedule_id)"
        return f'm."{column}"'

    models = f"SELECT * FROM {table} WHERE {run_column} IN (SELECT run_id FROM seed_models)"
    connection.execute(text(f"CREATE TEMPORARY TABLE model_{table} AS {models}"))
    columns = connection.execute(text(f"SELECT * FROM model_{table} LIMIT 0")).keys()
    # In the order of time, so that pages fill and split as they would have.
    clones = f"SELECT {', '.join(map(value, columns))} FROM seed_plan p CROSS JOIN model_{table} m"
    connection.execute(text(f"INSERT INTO {table} {clones} WHERE m.{run_column} = p.model"))


def _remember(connection, times):
    """What the schedules would have noted about those runs."""
    connection.execute(
        text("UPDATE onbeat_schedules SET created_at = :first, decided_through = :last"),
        {"first": times[0], "last": times[-1]},
    )
    connection.execute(
        text(
            "UPDATE onbeat_schedule_states SET success_at = :last, success_run_id = :prefix || substr(schedule_id, 5)"
            " WHERE schedule_id IN (SELECT id FROM onbeat_schedules)"
        ),
        {"last": times[-1], "prefix": run_id_floor(times[-1])},
    )
