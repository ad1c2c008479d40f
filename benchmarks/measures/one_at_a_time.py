"""One run to a call, and steady ticks, with the database near or far. `away` is its round trip in milliseconds."""

import hmac
import itertools
import math
import os
import socket
import threading
import time
from contextlib import contextmanager
from functools import partial

from benchmarks.harness import callers, jobs
from benchmarks.harness.checks import require, wait_for
from benchmarks.harness.server import code, epoch
from benchmarks.harness.window import Window, worst_lag
from onbeat.core.values import from_json
from onbeat.sdk.connection import Connection

_SECONDS = 3
_TICKS_A_SECOND, _TICKING_SECONDS = 500, 5
_MOST_TICKS = 200  # more than a one-second schedule has in the time that a sample may take
_DELIVERY = (
    b"POST /hooks/hook HTTP/1.1\r\nHost: onbeat\r\nContent-Type: application/json\r\n"
    b"X-Hub-Signature-256: sha256=%s\r\nContent-Length: %d\r\n\r\n%s"
)


def singles(bench, system, away=None, workers=0, through="client"):
    if system != "onbeat":
        return {"runs/s": bench.peer(system, "singles", _kind(away), away, seconds=_SECONDS)}
    with _beside_a_schedule(bench, away, workers, through) as (server, submit, figures):
        figures["runs/s"] = callers.singles(submit, partial(_await_results, server.client.runs), _SECONDS)
    return figures


def _enqueueing(server):
    """Each call has another argument, as an application's would."""
    numbers = itertools.count()
    server.client.apply(jobs.__file__)
    for name in ("ONBEAT_URL", "ONBEAT_KEY"):
        os.environ.pop(name, None)
    os.environ["ONBEAT_HOME"] = str(server.site.home)
    return lambda: jobs.now.enqueue(next(numbers)).id


def _await_results(runs, ids):
    def is_busy():
        live = (run for status in ("queued", "running") for run in runs.list(status=status, limit=_MOST_TICKS))
        return any(map(_is_submitted, live))

    runs.wait(max(ids), timeout=120)
    wait_for(lambda: not is_busy(), "the runs to end", every=0.005)


def _is_submitted(run):
    return not run["scheduledAt"] or "trigger:webhook" in run["tags"]


def _starting(server):
    request = code()
    return lambda: server.client.runs.start(**request)["id"]


def _delivering(server):
    """Over the same socket, and with the same HTTP client, as `Client`."""
    secret, numbers, local = "the-benchmarks-secret", itertools.count(), threading.local()
    server.client.secrets.set("HOOK", secret)
    server.client.schedules.create(**code(name="hook", webhook="github", webhookSecret="HOOK", overlapPolicy="allow"))

    def deliver():
        if not hasattr(local, "connection"):
            (connected := socket.socket(socket.AF_UNIX)).connect(server.client.transport.address)
            local.connection = Connection(connected)
        body = b'{"ref": "refs/heads/main", "number": %d}' % next(numbers)
        signature = hmac.new(secret.encode(), body, "sha256").hexdigest().encode()
        status = local.connection.ask(_DELIVERY % (signature, len(body), body))
        require(status == 202, f"a delivery was answered with {status}")
        return from_json(local.connection.body())["runId"]

    return deliver


def trip(bench, system, away=None, workers=0, through="client"):
    if system != "onbeat":
        return {"p50 ms": bench.peer(system, "trip", _kind(away), away, seconds=_SECONDS)}
    with _beside_a_schedule(bench, away, workers, through) as (server, submit, figures):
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
def _beside_a_schedule(bench, away, workers, through):
    """A server, a way to submit a run, and figures that gain the worst lag of a one-second schedule meanwhile."""
    apps = [jobs.__file__] if through == "enqueue" else []
    with bench.server(_kind(away), away=away, workers=workers, apps=apps) as server:
        way_to_submit = {"client": _starting, "enqueue": _enqueueing, "webhook": _delivering}[through]
        runs, start, ids, figures = server.client.runs, way_to_submit(server), [], {}

        def submit():
            ids.append(run := start())
            return run

        server.complete([code()] * 10 * max(1, workers))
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
        server.require_succeeded_once(ids, list(filter(_is_submitted, newest))[: len(ids)])
