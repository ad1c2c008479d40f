"""What one job can do to a server. Each returns once its work is done, and checks that it was."""

import json
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from benchmarks.harness.checks import batches, require, wait_for
from benchmarks.harness.server import accepted, code
from benchmarks.harness.window import far_cron
from benchmarks.measures.throughput import document
from onbeat.core.errors import Invalid

_SLOW = "range(50000) | select('odd') | list | length > 0"
_NOTHING = [{"if": "false", "sleep": "1s"}]


def _finish(server, *requests):
    runs = server.client.runs
    ids = [run["id"] for run in accepted(runs.start_many(list(requests)))]
    ended = [runs.wait(run_id, timeout=120) for run_id in ids]
    for run in ended:
        require(run["status"] == "succeeded", f"a run {run['status']}: {run['error']}")
    return ended[0]


def child_input(_bench, server):
    child = {"input_schema": {"properties": {"rows": {"uniqueItems": True}}}, "steps": _NOTHING}
    server.client.workflows.set("child", body=json.dumps(child), publish=True)
    call = {"workflow": {"name": "child", "input": {"rows": "${{ input.rows }}"}}}
    _finish(server, document(steps=[call]) | {"input": {"rows": [{"id": n} for n in range(3_900)]}})


def _interrupt(server, request, is_far_enough):
    """For work that takes half a minute, any seconds of which are alike."""
    runs = server.client.runs
    run_id = runs.start(**request)["id"]
    wait_for(lambda: is_far_enough(run_id), "the slow work to get under way", every=0.2)
    runs.cancel(run_id)
    runs.wait(run_id, timeout=60)


def conditions(bench, server):
    def is_far_enough(run_id):
        return sum(step["status"] == "succeeded" for step in server.client.runs.get(run_id)["steps"]) >= bench.size(8)

    nodes = {f"s{n}": {"if": _SLOW, "sleep": "0s"} for n in range(50)}
    _interrupt(server, document("graph", nodes=nodes), is_far_enough)


def look_ups(bench, server):
    found = "${{ (steps.rows.output | selectattr('id', 'eq', item) | first).id }}"
    rows = {"id": "rows", "code": "return [{'id': n} for n in range(20_000)]"}
    each = {"for_each": list(range(256)), "run": "echo $FOUND", "env": {"FOUND": found}}
    logs = server.client.runs.logs
    _interrupt(server, document(steps=[rows, each]), lambda run_id: len(list(logs(run_id))) >= bench.size(20))


def keys_and_handlers(_bench, server):
    server.client.handlers.set("picky", on="run.cancelled", condition=_SLOW, **code("return event"))
    keyed = document(concurrency={"group": f"${{{{ {_SLOW} }}}}", "limit": 9}, steps=[{"sleep": "1h"}])
    for run in accepted(server.client.runs.start_many([keyed | {"input": {"n": n}} for n in range(3)])):
        server.client.runs.cancel(run["id"])
    wait_for(lambda: len(server.client.runs.list(tags=["handler:picky"], limit=3)) == 3, "the handlers", every=0.1)
    server.client.handlers.delete("picky")


def apply(bench, server):
    folder = server.site.home / "files"
    folder.mkdir()
    for number in range(bench.size(1_000)):
        schedules = [{"name": f"s{n}", "cron": far_cron(n), "input": {"n": n}} for n in range(10)]
        content = {"schedules": schedules, "steps": [{"run": f"echo {number}"}]}
        (folder / f"job{number}.yaml").write_text(json.dumps(content))
    server.cli("apply", "files")


def large_outputs(bench, server):
    """Each holds a secret, and a later step reads them all."""
    server.client.secrets.set("TOKEN", "a-secret-of-the-benchmark")
    make = {
        "id": "make",
        "for_each": list(range(bench.size(20))),
        "code": "return ['a-secret-of-the-benchmark', *range(100_000)]",
    }
    _finish(server, document(steps=[make, {"code": "return sum(map(len, steps['make']['output']))"}]))
    server.client.secrets.delete("TOKEN")


def large_inputs(bench, server):
    rows = [{"id": n} for n in range(50_000)]
    _finish(server, *[code("return len(input)", input={"n": n, "rows": rows}) for n in range(bench.size(10))])


def log_flood(bench, server):
    _finish(server, *[{"kind": "node", "target": "shell", "config": {"run": "seq 6000000 >&2"}}] * bench.size(4))


def reading(bench, server):
    """A page of runs with large values, a long log, and searches of it with a quick and a hopeless pattern."""
    runs, given = server.client.runs, {"rows": [{"id": n} for n in range(50_000)]}
    for _ in range(bench.size(40)):
        _finish(server, code("return input", input=given))
    require(sum(map(len, server.client.transport.content("/runs", limit=1000))) > 1e6, "the page is small")
    logged = _finish(server, document(steps=[{"run": f"seq {bench.size(6_000_000)} >&2; printf %060d 0 >&2"}]))["id"]
    require(sum(len(chunk["text"]) for chunk in runs.read_logs(logged, tail=10**9)) > 1e6, "the log is short")
    require(list(runs.search_logs("^0+$", run=logged)), "nothing was found")
    with suppress(Invalid):
        require(list(runs.search_logs("(0+)+x", run=logged)), "the hopeless pattern was not given up")


def artifacts(bench, server):
    make = {"id": "make", "run": f"head -c {bench.size(300_000_000)} /dev/zero > data", "artifacts": "data"}
    run = _finish(server, document(steps=[make, {"run": ["cksum", "${{ steps.make.artifacts.data }}"]}]))
    require(sum(map(len, server.client.runs.read_artifact(run["id"], "data"))) > 1e6, "the download is short")


def huge_graph(bench, server):
    """Compiled, run and read."""
    _finish(server, document("graph", nodes={f"s{n}": {"code": "return 1"} for n in range(bench.size(10_000))}))


def huge_for_each(bench, server):
    _finish(server, document(steps=[{"for_each": list(range(bench.size(10_000))), "code": "return item"}]))


def different_bodies(bench, server):
    server.create_schedules([code(f"return {n}", cron=far_cron(n)) for n in range(bench.size(1_000))])


def many_conditions(bench, server):
    """Each is quick, but they are all reached at once."""
    nodes = {f"s{n}": {"if": f"input.n | default(0) > {n}", "sleep": "0s"} for n in range(bench.size(5_000))}
    _finish(server, document("graph", nodes=nodes))


def failures(bench, server):
    count, client = bench.size(1_000), server.client
    client.handlers.set("alert", on="run.failed", **code("return event"))
    accepted(client.runs.start_many([code("1 / 0")] * count))
    wait_for(
        lambda: len(client.runs.list(tags=["handler:alert"], status="succeeded", limit=count)) == count,
        "the alerts",
        every=0.3,
    )
    client.handlers.delete("alert")


def publishing(bench, server):
    """A new version is checked against the input of each schedule, and then compared with the old."""
    workflows, lines = server.client.workflows, [f"# {n % 50}" for n in range(bench.size(3_000))]

    def publish(most):
        text = json.dumps({"input_schema": {"properties": {"n": {"maximum": most}}}, "steps": _NOTHING})
        workflows.set("popular", body="\n".join([*lines, text]), publish=True)
        lines.reverse()

    publish(10**6)
    uses = {"kind": "graph", "target": "popular"}
    server.create_schedules([uses | {"cron": far_cron(n), "input": {"n": n}} for n in range(bench.size(2_000))])
    publish(10**7)
    require(workflows.diff("popular")["diff"], "the versions do not differ")


def backfill(bench, server):
    schedules = server.client.schedules
    schedule = schedules.create(**code(cron="* * * * *", requires="absent", enabled=False))["id"]
    start = datetime.now(UTC) - timedelta(minutes=bench.size(99_000))
    require(schedules.backfill(schedule, start.isoformat(), datetime.now(UTC).isoformat())["running"], "nothing began")


def backlog(bench, server):
    """It comes last, since it stays: no worker provides what these runs require."""
    requests = [code(requires="absent")] * bench.size(100_000)
    for batch in batches(requests, 10_000):
        accepted(server.client.runs.start_many(batch))
    time.sleep(1)


DISTURBANCES = {
    disturbance.__name__.replace("_", "-"): disturbance
    for disturbance in (
        *(child_input, conditions, look_ups, keys_and_handlers, apply, large_outputs, large_inputs, log_flood),
        *(reading, artifacts),
        *(huge_graph, huge_for_each, different_bodies, many_conditions, failures, publishing, backfill, backlog),
    )
}
