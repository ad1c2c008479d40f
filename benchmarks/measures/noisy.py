"""A one-second schedule and a long step, beside one disturbance after another."""

import time

from benchmarks.harness.bench import say
from benchmarks.harness.checks import require, wait_for
from benchmarks.harness.server import code, epoch
from benchmarks.measures.disturbances import DISTURBANCES

PLACES = {"SQLite": ("sqlite", None), "PostgreSQL": ("postgres", 1)}
# Ten schedules, each due every second, with their deadlines spread so that a short stall cannot fall between two.
_PROBES = 10


def noisy(bench, _system):
    figures, worst = {}, []
    for place, (kind, away) in PLACES.items():
        with bench.server(kind, 0, 0, away=away) as server:
            skipped, lags = _disturb(bench, server, place)
        figures |= {f"skipped on {place}": skipped, f"worst lag ms on {place}": max(lags.values())}
        worst.append(f"{max(lags, key=lags.get)} on {place}")
    return figures | {"worst": "worst: " + ", ".join(worst)}


def _disturb(bench, server, place):
    client, spans = server.client, {}
    server.complete([code()] * 10)
    bystander = client.runs.start(kind="node", target="shell", config={"run": "sleep 1000"})["id"]
    schedules = []
    for _ in range(_PROBES):
        schedules.append(client.schedules.create(**code(interval="1s", overlapPolicy="allow"))["id"])
        time.sleep(1 / _PROBES)
    time.sleep(1)
    for name in bench.disturbances or DISTURBANCES:
        began = time.time()
        DISTURBANCES[name](bench, server)
        time.sleep(2 / _PROBES)
        spans[name] = began, time.time()
    ended = time.time()

    def starts(schedule):
        ran = client.runs.list(tags=[f"schedule:{schedule}"], status="succeeded", limit=None)
        found = [(epoch(run["scheduledAt"]), run["output"]) for run in ran]
        return any(deadline >= ended for deadline, _ in found) and found

    ran = [start for one in schedules for start in wait_for(lambda one=one: starts(one), "the last tick", every=0.1)]
    ticks = [tick for one in schedules for tick in client.schedules.history(one, limit=None)]
    require(client.runs.get(bystander)["status"] == "running", "an unrelated step was interrupted")
    client.runs.cancel(bystander)
    lags = {name: _worst_lag(ran, ticks, *span) for name, span in spans.items()}
    for name, (began, ended) in spans.items():
        say(f"noisy {name} on {place}: worst lag {lags[name]:.0f} ms [{ended - began:.1f} s]")
    return sum(tick["count"] for tick in ticks if tick["outcome"] != "triggered"), lags


def _worst_lag(ran, ticks, began, ended):
    """A deadline that was skipped waits for the next body."""
    deadlines = [at for tick in ticks if began <= (at := epoch(tick["scheduledAt"])) <= ended]
    started = dict(ran)
    return 1000 * max(
        (started.get(at) or min(start for deadline, start in ran if deadline >= at)) - at for at in deadlines
    )
