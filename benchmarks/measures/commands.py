"""How long everyday commands take, from spawn to exit."""

import re
import socket
import sys
from contextlib import contextmanager
from statistics import median

from benchmarks.harness.bench import ask_peer
from benchmarks.harness.checks import require, seconds_of
from benchmarks.harness.processes import Child, run
from benchmarks.harness.server import ONBEAT

_SCHEDULES = 1_000


def _milliseconds(command, *arguments):
    command(*arguments)
    return 1000 * median(seconds_of(command, *arguments) for _ in range(5))


def start_up(bench, system):
    argv = [*ONBEAT, "--help"] if system == "onbeat" else [sys.executable, "-c", "import click"]
    with bench.folder() as folder:
        return {"ms": _milliseconds(run, argv, folder)}


def schedule_list(bench, system):
    count = bench.size(_SCHEDULES)

    def listing(command, *arguments):
        listed = len(set(re.findall(r"job-\d+", command(*arguments))))
        require(listed == count, f"the list shows {listed:,} of {count:,} schedules")

    if system == "onbeat":
        with bench.server(schedules=_SCHEDULES) as server:
            return {"ms": _milliseconds(listing, server.cli, "schedule", "list")}

    def build():
        folder = bench.enter_context(bench.folder())
        with _temporal(folder) as address:
            ask_peer(folder, "temporal", "store_daily", address=address, count=count)
        return folder

    folder = bench.once(f"{count:,} schedules on Temporal", build)
    with _temporal(folder) as address:
        return {"ms": _milliseconds(listing, run, ["temporal", "schedule", "list", "--address", address], folder)}


@contextmanager
def _temporal(folder):
    """The development server, on a database file and without its web pages."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = str(spare.getsockname()[1])
    options = ["--headless", "--ip", "127.0.0.1", "--port", port, "--db-filename", "temporal.db"]
    with Child(["temporal", "server", "start-dev", *options], folder) as child:
        child.await_line(f":{port}")
        yield f"127.0.0.1:{port}"
