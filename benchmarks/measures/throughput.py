"""Runs, chains, shell steps and HTTP steps a second."""

import json
from contextlib import closing
from http.client import HTTPConnection

from benchmarks.harness.bench import ask_peer, start_peer
from benchmarks.harness.checks import require
from benchmarks.harness.server import SOURCE, code

# Each system gets a few seconds' work.
_RUNS = {"onbeat": 20_000, "pgqueuer": 20_000, "huey": 3_000, "dbos": 800, "procrastinate": 1_500}
_CHAINS, _CHAIN_STEPS = 200, 10
_SPAWNS = 2_000
_REQUESTS, _IN_FLIGHT = 10_000, 50


def document(kind="pipeline", **content):
    return {"kind": kind, "target": "bench.json", "body": json.dumps(content, separators=(",", ":"))}


def _warm_then_complete(bench, request, count, kind="sqlite"):
    with bench.server(kind) as server:
        server.complete([request] * 10)
        return server.complete([request] * count)


def runs(bench, system, kind):
    count = bench.size(_RUNS[system])
    if system == "onbeat":
        return {"runs/s": count / _warm_then_complete(bench, code(), count, kind)}
    return {"runs/s": count / bench.peer(system, "runs", kind, count=count, steps=1)}


def chains(bench, system):
    count = bench.size(_CHAINS)
    if system == "onbeat":
        seconds = _warm_then_complete(bench, document(steps=[{"code": SOURCE}] * _CHAIN_STEPS), count)
    else:
        seconds = bench.peer(system, "runs", count=count, steps=_CHAIN_STEPS)
    return {"steps/s": count * _CHAIN_STEPS / seconds}


def shell(bench, system):
    count = bench.size(_SPAWNS)
    if system == "onbeat":
        request = {"kind": "node", "target": "shell", "config": {"run": "true"}}
        return {"steps/s": count / _warm_then_complete(bench, request, count)}
    with bench.folder() as folder:
        return {"steps/s": ask_peer(folder, system, "shell", count=count // 2)}


def http(bench, system):
    """One for_each, because only `max_parallel` holds onbeat to the floor's number in flight."""
    count = bench.size(_REQUESTS)
    with bench.folder() as folder, start_peer(folder, "floor", "serve") as target:
        url = target.await_line("listening on ")

        def fetching(count):
            step = {"http": url + "/${{ item }}", "for_each": list(range(count)), "max_parallel": _IN_FLIGHT}
            return [document(steps=[step], output="done")]

        if system == "onbeat":
            with bench.server() as server:
                server.complete(fetching(10))
                _tally(url)
                seconds = server.complete(fetching(count))
        else:
            seconds = ask_peer(folder, system, "http", url=url, count=count, in_flight=_IN_FLIGHT)
        total, distinct = _tally(url)
        require(total == distinct == count, f"{distinct:,} of {count:,} requests came, {total:,} times in all")
    return {"steps/s": count / seconds}


def _tally(url):
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=10)) as connection:
        connection.request("GET", "/tally")
        return tuple(map(int, connection.getresponse().read().split()))
