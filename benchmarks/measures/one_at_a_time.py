"""One run to a call, and steady ticks, with the database near or far. `away` is its round trip in milliseconds."""

import math
import time
from contextlib import contextmanager

from benchmarks.harness import callers
from benchmarks.harness.checks import require, wait_for
from benchmarks.harness.server import code, epoch
from benchmarks.harness.window import Window, worst_lag

_SECONDS = 3
_TICKS_A_SECOND, _TICKING_SECONDS = 500, 5
_MOST_TICKS = 200  # more than a one-second schedule has in the time that a sample may take


def singles(bench, system, away=None, workers=0):
    if system != "onbeat":
        return {"runs/s": bench.peer(system, "singles", _kind(away), away, seconds=_SECONDS)}
    with _beside_a_schedule(bench, away, workers) as (server, submit, figures):
        runs = server.client.runs

        def is_busy():
            live = (run for status in ("queued", "running") for run in runs.list(status=status, limit=_MOST_TICKS))
            return any(not run["scheduledAt"] for run in live)

        def await_results(ids):
            runs.wait(max(ids), timeout=120)
            wait_for(lambda: not is_busy(), "the runs to end", every=0.005)

        figures["runs/s"] = callers.singles(submit, await_results, _SECONDS)
    return figures


def trip(bench, system, away=None, workers=0):
    if system != "onbeat":
        return {"p50 ms": bench.peer(system, "trip", _kind(away), away, seconds=_SECONDS)}
    with _beside_a_schedule(bench, away, workers) as (server, submit, figures):
        figures["p50 ms"] = callers.trip(lambda: server.client.runs.wait(submit(), timeout=120), _SECONDS)
    return figures


def ticks(bench, _system, away, workers):
    """Every schedule is a one-second schedule, so the worst lag is that of any of them."""
    count = bench.size(_TICKS_A_SECOND)
    with bench.server(_kind(away), away=away, workers=workers) as server:
        began = time.monotonic()
        server.complete([code()] * count)
        window = Window(bench.slack * 2 * (time.monotonic() - began), bench.seconds(_TICKING_SECONDS))
        server.create_schedules([code(cron=window.cron)] * count)
        window.ready()
        window.sleep_through()
        server.await_ticks()
        starts = server.starts(window, count * window.ticks)
    return window.figures(starts, count) | {"worst lag ms": worst_lag(starts, window.first, window.last)}


def _kind(away):
    return "postgres" if away else "sqlite"


@contextmanager
def _beside_a_schedule(bench, away, workers):
    """A server, a way to submit a run, and figures that gain the worst lag of a one-second schedule meanwhile."""
    with bench.server(_kind(away), away=away, workers=workers) as server:
        runs, request, ids, figures = server.client.runs, code(), [], {}

        def submit():
            ids.append(run := runs.start(**request)["id"])
            return run

        server.complete([request] * 10 * max(1, workers))
        schedule = server.client.schedules.create(**code(cron="* * * * * *", overlapPolicy="allow"))["id"]
        first = math.ceil(time.time() + callers.WARM_UP_SECONDS)
        yield server, submit, figures
        last = math.floor(time.time())

        def starts():
            ticked = runs.list(tags=[f"schedule:{schedule}"], status="succeeded", limit=_MOST_TICKS)
            found = [(schedule, epoch(run["scheduledAt"]), run["output"]) for run in ticked]
            return any(deadline >= last for _, deadline, _ in found) and found

        ran = wait_for(starts, "the last tick", every=0.05)
        require(len({deadline for _, deadline, _ in ran}) == len(ran), "a tick ran twice")
        figures["worst lag ms"] = worst_lag(ran, first, last)
        newest = runs.list(limit=len(ids) + _MOST_TICKS)
        server.require_succeeded_once(ids, [run for run in newest if not run["scheduledAt"]][: len(ids)])
