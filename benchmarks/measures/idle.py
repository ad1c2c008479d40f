"""What a freshly started server costs while none of its daily schedules is due."""

import time

from benchmarks.harness.bench import SCHEDULES, ask_peer, start_peer
from benchmarks.harness.databases import database
from benchmarks.harness.processes import cpu_seconds, megabytes, tree
from benchmarks.harness.seeding import daily_schedules

_SETTLE_SECONDS, _WATCH_SECONDS = 2, 15


def idle(bench, system):
    few, many = bench.size(SCHEDULES), bench.size(10 * SCHEDULES)
    if system != "onbeat":
        with bench.folder() as folder, database("sqlite", folder) as address:
            ask_peer(folder, system, "store_daily", address=address, count=few)
            with start_peer(folder, system, "idle", address=address) as child:
                child.await_line("answer: ")
                return _watch(bench, child.process, "10,000")
    with bench.site() as site:
        with site.serve() as server:
            figures = _watch(bench, server.process, "10,000")
            server.create_schedules(daily_schedules(range(few, many)))
        with site.serve() as server:
            figures |= _watch(bench, server.process, "100,000")
    return figures | {"memory growth": figures["MB at 100,000"] / figures["MB at 10,000"]}


def _watch(bench, process, size):
    time.sleep(_SETTLE_SECONDS)
    seconds, before = bench.seconds(_WATCH_SECONDS), cpu_seconds(process)
    time.sleep(seconds)
    used = cpu_seconds(process) - before
    return {f"MB at {size}": megabytes(tree(process)), f"% CPU at {size}": 100 * used / seconds}
