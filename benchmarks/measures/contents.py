"""What steps leave, at large sizes: outputs, logs and artifacts."""

import gzip
import json
import random
import threading
import time
from contextlib import ExitStack, contextmanager

from benchmarks.harness.checks import require
from benchmarks.harness.processes import Child, run
from benchmarks.harness.server import ONBEAT
from benchmarks.measures.throughput import document
from tests.support.s3 import s3_server

PATTERNS = {"a word": "ECONNRESET", "a pattern": "status=5[0-9][0-9] .*(slow|retry)"}
_LOG_BYTES = 10_000_000


@contextmanager
def _peak_megabytes(figures, name, *processes):
    """The most that any one of them has resident."""
    done, figures[name] = threading.Event(), 0

    def watch():
        while not done.wait(0.01):
            figures[name] = max(figures[name], *(process.memory_info().rss / 1e6 for process in processes))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        watcher.join()


def _succeeded(client, request):
    ended = client.runs.wait(client.runs.start(**request)["id"], timeout=170, value_limit=1_000)
    require(ended["status"] == "succeeded", f"the run {ended['status']}: {ended['error']}")
    return ended


def big_run(bench, _system):
    """A server that has just started sends the whole record, and then what `runs get` shows."""
    count, figures = bench.size(1_000), {}
    step = {"for_each": list(range(count)), "max_parallel": 4, "code": "import os\nreturn os.urandom(500_000).hex()"}
    with bench.site(runs=0, schedules=0) as site:
        with site.serve() as server:
            run_id = _succeeded(server.client, document(output=1, steps=[step]))["id"]
        with site.serve() as server, _peak_megabytes(figures, "server MB", server.process):
            began = time.perf_counter()
            size = sum(map(len, server.client.transport.content(f"/runs/{run_id}")))
            figures["s for all of it"], began = time.perf_counter() - began, time.perf_counter()
            server.cli("runs", "get", run_id)
            figures["s for runs get"] = time.perf_counter() - began
    require(size > count * 1_000_000, f"the record has only {size:,} bytes")
    return figures


def _log_text():
    choose, lines, size = random.Random(0), [], 0
    while size < _LOG_BYTES:
        status, note = choose.choice([200] * 20 + [404, 503]), "ok"
        if len(lines) % 20_000 == 7:
            status, note = 502, "ECONNRESET, will retry"
        lines.append(
            f"2027-01-04T02:{len(lines) // 1000 % 60:02}:{choose.random() * 60:06.3f}Z INFO orders.export "
            f"request={choose.getrandbits(48):012x} status={status} took={choose.randrange(900)}ms {note}\n"
        )
        size += len(lines[-1])
    return "".join(lines).encode()


def log_search(bench, system):
    """Through the command line, over 100 runs that have each logged 10 MB."""
    count, text, figures = bench.size(100), bench.once("a log", _log_text), {}
    with ExitStack() as stack:
        folder = stack.enter_context(bench.folder())
        if system == "floor":
            (folder / "log.gz").write_bytes(gzip.compress(text, 6) * count)
        else:
            (folder / "log").write_bytes(text)
            server = stack.enter_context(bench.server(runs=0, schedules=0))
            server.complete([document(steps=[{"run": f"cat {folder}/log >&2"}])] * count)
        for name, pattern in PATTERNS.items():
            began = time.perf_counter()
            if system == "floor":
                found = run(["zgrep", "-E", pattern, "log.gz"], folder)
            else:
                found = server.cli("logs", "--grep", pattern, "--since", "7d")
            figures[f"s for {name}"] = time.perf_counter() - began
            require(found.count("\n") == count * text.count(b"ECONNRESET"), "the search found the wrong lines")
    return figures


def artifact(bench, _system):
    """From a step on one worker to a step on another, each with a home of its own, at a tenth and then in full."""
    figures = {}
    with ExitStack() as stack:
        shared = stack.enter_context(s3_server("bench")) | {"ONBEAT_ARTIFACTS": "s3://bench/files"}
        site = stack.enter_context(bench.site(runs=0, schedules=0))
        site.env = {name: value for name, value in site.env.items() if not name.startswith("AWS_")} | shared
        client, workers = stack.enter_context(site.serve()).client, []
        for name in ("sending", "receiving"):
            home = stack.enter_context(bench.folder())
            env = site.env | {"ONBEAT_HOME": str(home), "ONBEAT_DB": site.address}
            workers.append(stack.enter_context(Child([*ONBEAT, "worker", "--provides", name], home, env)))
            workers[-1].await_line("using ")
        for label, size in (("200 MB", bench.size(200_000_000)), ("2 GB", bench.size(2_000_000_000))):
            make = f'head -c {size} /dev/urandom | tee "$ONBEAT_RUN_DIR/data" | cksum'
            steps = [
                {"id": "make", "requires": "sending", "run": make, "artifacts": "${{ run.dir }}/data"},
                {
                    "requires": "receiving",
                    "run": 'cksum < "$DATA"',
                    "env": {"DATA": "${{ steps.make.artifacts.data }}"},
                },
            ]
            began = time.perf_counter()
            with _peak_megabytes(figures, f"worker MB at {label}", *(worker.process for worker in workers)):
                made, read = _succeeded(client, document(steps=steps))["steps"]
            figures[f"s at {label}"] = time.perf_counter() - began
            require(
                made["output"] == read["output"], f"the copy differs: {json.dumps([made['output'], read['output']])}"
            )
    return figures | {"memory growth": figures["worker MB at 2 GB"] / figures["worker MB at 200 MB"]}
