"""Bursts of schedules that are not all alike."""

import time
from datetime import UTC, datetime
from importlib.resources import files

from benchmarks.harness.checks import require
from benchmarks.harness.server import SOURCE, code, epoch
from benchmarks.harness.window import Window
from benchmarks.measures.throughput import document
from benchmarks.wide.watched import watched
from onbeat.core.zones import load_zone


def _burst(bench, count, request, *, failing=0, handler=None, seconds_each=0.001):
    """`request(n, window)` makes each schedule. A handler adds a run for each."""
    with watched(bench) as (server, figures):
        if handler:
            server.client.handlers.set("bench", **handler)
        window = Window(bench.slack * (1 + count * seconds_each))
        requests = [request(n, window) for n in range(count)]
        began = time.perf_counter()
        server.create_schedules(requests)
        figures["s to create"] = time.perf_counter() - began
        window.ready()
        window.sleep_through()
        server.await_ticks()
        expected = count * (2 if handler else 1)
        runs = [run for run in server.client.runs.list(limit=expected + 1) if epoch(run["createdAt"]) >= window.first]
        failed = sum(run["status"] != "succeeded" for run in runs)
        require((len(runs), failed) == (expected, failing), f"{len(runs):,} of {expected:,} ran, and {failed:,} failed")
        figures["s until all ended"] = max(epoch(run["finishedAt"]) for run in runs) - window.first
        starts = [start for start in server.starts(window, expected) if start[2] != "handled"]
        figures["p99 ms"] = window.figures(starts, count - failing)["p99 ms"]
    return figures


def varied(bench, size):
    """No two share a cron, a body or an input, and every zone is used. Yet all are due at once."""
    zones = (files("tzdata") / "zones").read_text().split()

    def request(n, window):
        zone = zones[n % len(zones)]
        at = datetime.fromtimestamp(window.first, load_zone(zone))  # the system's rules may be older
        cron = (
            f"{at.second} {at.minute} {at.hour},{n % 24} {at.day},{n // 24 % 28 + 1} {at.month},{n // 672 % 12 + 1} *"
        )
        start = datetime.fromtimestamp(window.first - 1, UTC).isoformat()
        return code(f"mine = {n}\n{SOURCE}", cron=cron, timezone=zone, input={"n": n}) | {"from": start}

    return _burst(bench, bench.size(size), request, seconds_each=0.003)


def mixed(bench, size):
    """One body in ten fails, and one in fifty sleeps for a second."""
    sleeping = "import time\nstarted = time.time()\ntime.sleep(1)\nreturn started"

    def request(n, window):
        return code("raise ValueError" if n % 10 == 5 else sleeping if n % 50 == 0 else SOURCE, cron=window.cron)

    count = bench.size(size)
    return _burst(bench, count, request, failing=count // 10)


def features(bench, size):
    """Every run has three tags, is in a concurrency group of ten, and starts a handler."""
    body = document(concurrency={"group": "team-${{ input.team }}", "limit": 10}, steps=[{"code": SOURCE}])

    def request(n, window):
        return body | {"cron": window.cron, "input": {"team": n // 10}, "tags": ["all", f"team-{n // 10}", f"own-{n}"]}

    return _burst(bench, bench.size(size), request, handler=code("return 'handled'", on="run.succeeded"))
