"""Ticking while something else presses: retention, or more deadlines than onbeat can run."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from benchmarks.harness.bench import SCHEDULES
from benchmarks.harness.checks import require, wait_for
from benchmarks.harness.databases import administer
from benchmarks.harness.server import code, epoch
from benchmarks.harness.window import Window
from benchmarks.measures.timed import fire_seeded
from benchmarks.wide.watched import watched
from onbeat.core.ids import run_id_floor
from onbeat.schedules.history.latest import KEPT

# Pruning first runs a quarter of the retention after the start. The ticks are read before they expire in turn.
_RETENTION_SECONDS = 48
_INTERVAL = 0.1  # the shortest


def retention(bench, size):
    """1,000 schedules fire every second while the whole seeded history is pruned."""
    count, stop = bench.size(1_000), threading.Event()
    env = {"ONBEAT_RETENTION": f"{_RETENTION_SECONDS}s"}
    with watched(bench, env, runs=size, schedules=1_000) as (server, figures), ThreadPoolExecutor(1) as thread:
        window = Window(_RETENTION_SECONDS / 4 - 2, ticks=10)
        try:
            pruning = thread.submit(_pruning_span, server.site.address, KEPT * count, stop)
            figures |= fire_seeded(server, count, window)
            began, ended = pruning.result()
        finally:
            stop.set()
        require(began < window.last and ended > window.first, "pruning and the ticks did not overlap")
        figures["s to prune"] = ended - began
    return figures


def _pruning_span(address, kept, stop):
    """From when the oldest run goes, until no more is left than each schedule's latest runs and ticks."""
    before = int(time.time() - 1800) * 1000
    oldest = "SELECT min(id) FROM onbeat_runs"
    runs = f"SELECT 1 FROM onbeat_runs WHERE id < '{run_id_floor(before)}' LIMIT 1 OFFSET {kept}"
    ticks = f"SELECT 1 FROM onbeat_ticks WHERE scheduled_at < {before} LIMIT 1 OFFSET {kept}"
    first = administer(address, oldest)
    wait_for(lambda: stop.is_set() or administer(address, oldest) != first, "pruning to begin", every=0.05)
    began = time.time()
    for query in (runs, ticks):
        wait_for(lambda left=query: stop.is_set() or not administer(address, left), "pruning", 300, every=0.2)
    return began, time.time()


def _capacity(bench):
    """Ticks a second in one large burst."""
    count = bench.size(SCHEDULES)
    with bench.server() as server:
        return 0.99 * count / (fire_seeded(server, count, Window(5))["p99 ms"] / 1000)


def overload(bench, times):
    """Deadlines arrive at `times` the rate that a burst is run at. Each must be run, or have a record that says why."""
    capacity = bench.once("the rate of a burst", lambda: _capacity(bench))
    count, seconds = bench.size(round(times * capacity * _INTERVAL)), bench.seconds(10)
    with watched(bench) as (server, figures):
        window = Window(bench.slack * (1 + count / 2_000), seconds + 1)
        start, end = (datetime.fromtimestamp(at, UTC).isoformat() for at in (window.first, window.last))
        schedules = server.create_schedules([code(interval="100ms") | {"from": start, "until": end}] * count)
        window.ready()
        window.sleep_through()
        server.await_ticks()
        deadlines = ran = 0
        for schedule in schedules:
            expected = round((window.last - epoch(schedule["nextRunAt"])) / _INTERVAL) + 1
            ticks = server.client.schedules.history(schedule["id"], limit=None)
            recorded = sum(tick["count"] for tick in ticks)
            require(recorded == expected, f"a schedule has records of {recorded} of its {expected} deadlines")
            require(all(tick["reason"] or tick["outcome"] == "triggered" for tick in ticks), "a skip has no reason")
            deadlines += expected
            ran += sum(tick["runStatus"] == "succeeded" for tick in ticks if tick["outcome"] == "triggered")
        rate = sum(started <= window.last for _, _, started in server.starts(window, ran)) / seconds
    return figures | {
        "deadlines/s": count / _INTERVAL,
        "runs/s": rate,
        "% of the burst rate": 100 * rate / capacity,
        "skipped deadlines, each with a reason": deadlines - ran,
    }
