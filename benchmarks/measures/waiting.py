"""What a server costs while many steps wait for approval."""

import time

from benchmarks.harness.checks import batches, require, wait_for
from benchmarks.harness.processes import exact_cpu_seconds, megabytes, tree
from benchmarks.harness.server import accepted

_RUNS = 10_000
_SETTLE_SECONDS = 35  # the processes that did slow work for the batches stay for 30
_WATCH_SECONDS = 40
_WORKFLOW = """
steps:
  - if: input.asks
    approve: {message: "Deploy ${{ input.ref }}?", timeout: 24h}
  - sleep: 0s
"""


def approvals(bench, _system):
    """Two servers side by side have started the same runs, and neither is restarted. In one, no run asked."""
    count = bench.size(_RUNS)
    with bench.server(schedules=0) as none, bench.server(schedules=0) as waiting:
        fresh = megabytes(tree(waiting.process))
        for server, asks in ((none, False), (waiting, True)):
            _start(server, count, asks)
        time.sleep(bench.seconds(_SETTLE_SECONDS))
        seconds = bench.seconds(_WATCH_SECONDS)
        before = [exact_cpu_seconds(server.process) for server in (none, waiting)]
        time.sleep(seconds)
        cpu = [
            100 * (exact_cpu_seconds(each.process) - at) / seconds
            for each, at in zip((none, waiting), before, strict=True)
        ]
        memory = [megabytes(tree(server.process)) for server in (none, waiting)]
        require(len(waiting.client.runs.list(waiting=True, limit=None)) == count, "not every run waits")
    ratios = {"memory ratio": memory[1] / memory[0], "CPU ratio": cpu[1] / cpu[0]}
    return {"MB before any run": fresh, "MB": memory[1], "% CPU": cpu[1], **ratios}


def _start(server, count, asks):
    server.client.workflows.set("deploy", body=_WORKFLOW, publish=True)
    requests = [{"target": "deploy", "kind": "graph", "input": {"asks": asks, "ref": str(n)}} for n in range(count)]
    for batch in batches(requests):
        accepted(server.client.runs.start_many(batch))
        wait_for(lambda: not server.client.runs.list(status="queued", limit=1), "the runs to begin")
    if not asks:
        wait_for(lambda: not server.is_busy(), "the runs to end")
