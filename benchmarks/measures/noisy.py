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
    client = server.client
    server.complete([code()] * 10)
    bystander = client.runs.start(kind="node", target="shell", config={"run": "sleep 1000"})["id"]
    schedules = []
    for _ in range(_PROBES):
        schedules.append(client.schedules.create(**code(interval="1s", overlapPolicy="allow"))["id"])
        time.sleep(1 / _PROBES)
    time.sleep(1)
    skipped, lags = 0, {}
    for name in bench.disturbances or DISTURBANCES:
        began = time.time()
        DISTURBANCES[name](bench, server)
        ended = time.time() + 2 / _PROBES
        ticks = [tick for schedule in schedules for tick in _ticks(client, schedule, began, ended)]
        skipped += sum(count for count, _ in ticks)
        lags[name] = 1000 * max(lag for _, lag in ticks)
        say(f"noisy {name} on {place}: worst lag {lags[name]:.0f} ms [{ended - began:.1f} s]")
    require(client.runs.get(bystander)["status"] == "running", "an unrelated step was interrupted")
    client.runs.cancel(bystander)
    return skipped, lags


def _ticks(client, schedule, began, ended):
    """For each record, the deadlines that it skipped, and the seconds until a body next started."""

    def started():
        most = int(time.time() - began) + 3
        ran = client.runs.list(tags=[f"schedule:{schedule}"], status="succeeded", limit=most)
        found = {epoch(run["scheduledAt"]): run["output"] for run in ran}
        return max(found, default=0) > ended - 1 and found

    starts = wait_for(started, "the last tick", every=0.05)
    for tick in client.schedules.history(schedule, limit=int(time.time() - began) + 3):
        if began <= (at := epoch(tick["scheduledAt"])) <= min(ended, max(starts)):
            start = starts.get(at) or min(start for deadline, start in starts.items() if deadline >= at)
            yield tick["count"] * (tick["outcome"] != "triggered"), start - at
