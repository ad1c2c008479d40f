"""What a million delayed runs cost a server while none is due: each figure is a ratio to a server with none."""

import time
from statistics import median

from sqlalchemy import text

from benchmarks.harness.checks import batches, require
from benchmarks.harness.databases import administer, connect
from benchmarks.harness.processes import exact_cpu_seconds, megabytes, tree
from benchmarks.harness.server import accepted, code
from onbeat.core.clock import HOUR
from onbeat.core.ids import run_id_floor

_DELAYED, _RUNS, _ROUNDS = 1_000_000, 3_000, 3
_SETTLE_SECONDS, _WATCH_SECONDS = 2, 15


def delayed(bench, _system, kind):
    with bench.site(kind, schedules=0) as none, bench.site(kind, schedules=0) as many:
        _seed(none, 0)
        _seed(many, bench.size(_DELAYED))
        with none.serve() as without, many.serve() as beside:
            servers = without, beside
            time.sleep(_SETTLE_SECONDS)
            before = [exact_cpu_seconds(server.process) for server in servers]
            time.sleep(bench.seconds(_WATCH_SECONDS))
            cpu = [exact_cpu_seconds(each.process) - at for each, at in zip(servers, before, strict=True)]
            memory = [megabytes(tree(server.process)) for server in servers]
            seconds = {server: [] for server in servers}
            for server in (*servers, *reversed(servers)) * _ROUNDS:
                seconds[server].append(_complete(server, bench.size(_RUNS)))
    return {
        "idle MB": memory[1],
        "idle memory ratio": memory[1] / memory[0],
        "idle CPU ratio": cpu[1] / cpu[0],
        "other runs' time ratio": median(seconds[beside]) / median(seconds[without]),
    }


def _seed(site, count):
    """The server makes one, and SQL clones its row: made an hour ago, and due ten seconds apart from tomorrow."""
    with site.serve() as server:
        model = server.client.runs.start(**code(delay="1d"))["id"]
    prefix = run_id_floor(int(time.time() * 1000) - HOUR)
    with connect(site.address) as connection, connection.begin():
        columns = connection.execute(text("SELECT * FROM onbeat_runs LIMIT 0")).keys()
        changed = {"id": f"'{prefix}' || CAST(1000000000000000 + n AS TEXT)", "serial": "-n"}
        changed |= {column: f"{column} + n * 10000" for column in ("wake_at", "scheduled_at")}
        numbers = "SELECT CAST(1 AS BIGINT) UNION ALL SELECT n + 1 FROM numbers WHERE n < :count"
        values = ", ".join(changed.get(column, f'"{column}"') for column in columns)
        connection.execute(
            text(
                f"WITH RECURSIVE numbers(n) AS ({numbers}) INSERT INTO onbeat_runs "
                f"SELECT {values} FROM numbers CROSS JOIN onbeat_runs WHERE id = :model AND n <= :count"
            ),
            {"count": count, "model": model},
        )
        connection.execute(text("DELETE FROM onbeat_runs WHERE id = :model"), {"model": model})
        stored = connection.scalar(text("SELECT count(*) FROM onbeat_runs"))
    require(stored == count, f"{stored:,} of {count:,} delayed runs were stored")
    if not site.address.startswith("sqlite"):
        administer(site.address, "VACUUM ANALYZE")


def _complete(server, count):
    began, runs = time.perf_counter(), server.client.runs
    ids = [run["id"] for batch in batches([code()] * count) for run in accepted(runs.start_many(batch))]
    runs.wait(ids[-1], timeout=120)
    while (status := server.client.status())["queued"] or status["running"]:
        time.sleep(0.005)
    seconds = time.perf_counter() - began
    server.require_succeeded_once(ids, runs.list(limit=count))
    return seconds
