"""Single jobs that are very large, and reading from a very large database."""

import json
import time
from functools import partial
from statistics import median

from benchmarks.harness.checks import batches, require, seconds_of
from benchmarks.harness.seeding import TAG, WORKFLOW
from benchmarks.harness.server import SOURCE
from benchmarks.harness.window import far_cron
from benchmarks.measures.lookups import lookups, subjects
from benchmarks.measures.throughput import document
from benchmarks.wide.watched import watched


def _one_run(bench, request, bodies):
    with watched(bench) as (server, figures):
        figures["s to run"] = server.complete([request])
        began = time.perf_counter()
        steps = server.client.runs.get(server.client.runs.list(limit=1)[0]["id"])["steps"]
        figures["s to read"] = time.perf_counter() - began
    times = steps[0]["output"] if len(steps) == 1 else [step["output"] for step in steps]
    require(sum(isinstance(one, float) for one in times) == bodies, f"not all {bodies:,} bodies ran")
    return figures


def chain(bench, size):
    count = bench.size(size)
    return _one_run(bench, document(steps=[{"code": SOURCE}] * count), count)


def fan(bench, size):
    count = bench.size(size)
    middle = {f"s{n}": {"code": SOURCE, "needs": "top"} for n in range(count - 2)}
    nodes = {"top": {"code": SOURCE}, **middle, "bottom": {"code": SOURCE, "needs": list(middle)}}
    return _one_run(bench, document("graph", nodes=nodes), count)


def for_each(bench, size):
    count = bench.size(size)
    return _one_run(bench, document(steps=[{"code": SOURCE, "for_each": list(range(count))}]), count)


def logs(bench, size):
    """A megabyte from each run."""
    count, line = bench.size(size), "x" * 99
    command = f"awk 'BEGIN {{ for (n = 0; n < 10000; n++) print \"{line}\" }}' >&2"
    with watched(bench) as (server, figures):
        figures["s to run"] = server.complete([{"kind": "node", "target": "shell", "config": {"run": command}}] * count)
        runs, began = server.client.runs, time.perf_counter()
        kept = sum(len(chunk["text"]) for run in runs.list(limit=count) for chunk in runs.logs(run["id"]))
        figures["s to read"] = time.perf_counter() - began
    require(kept == count * 1_000_000, f"the logs hold {kept:,} characters of {count * 1_000_000:,}")
    return figures


def _twice(bench, files, count, *command):
    """The command must make `count` schedules with the tag `crontab`, and change nothing the second time."""
    with watched(bench) as (server, figures):
        (server.site.home / "files").mkdir()
        for name, content in files.items():
            (server.site.home / "files" / name).write_text(content)
        figures["s"] = seconds_of(server.cli, *command)
        figures["s to repeat"] = seconds_of(server.cli, *command)
        made = len(server.client.schedules.list(tag="crontab"))
    require(made == count, f"{made:,} of {count:,} schedules were made")
    return figures


def _five_fields(n):
    return far_cron(n).split(" ", 1)[1]


def import_crontab(bench, size):
    count = bench.size(size)
    crontab = "".join(f"{_five_fields(n)} echo {n}\n" for n in range(count))
    return _twice(bench, {"crontab": crontab}, count, "schedule", "import", "files/crontab", "--tz", "UTC")


def apply_files(bench, size):
    """Ten schedules to a workflow file."""
    count, files = bench.size(size), {}
    for batch in batches(range(count), 10):
        schedules = [{"name": f"entry-{n}", "cron": _five_fields(n), "tags": ["crontab"]} for n in batch]
        name = f"flow-{batch[0]}"
        files[f"{name}.yaml"] = json.dumps({"name": name, "steps": [{"run": f"echo {name}"}], "schedules": schedules})
    return _twice(bench, files, count, "apply", "files")


def reads(bench, size):
    """Every command, API list and console page that reads."""
    with watched(bench, runs=size, schedules=size // 10) as (server, figures):
        schedule, run = subjects(server.client)
        server.client.handlers.set("alert", on="run.failed", kind="graph", target=WORKFLOW)
        commands = [
            "status", "runs list", "runs list --status failed", f"runs list --tag {TAG}", "runs get {run}",
            "logs {run}", "schedule list", "schedule list -o json", "schedule get {schedule}",
            "schedule history {schedule}", "schedule preview {schedule}", "workflow list", f"workflow get {WORKFLOW}",
            f"workflow versions {WORKFLOW}", "handler list", "handler get alert", "secret list", "key list",
        ]  # fmt: skip
        calls = lookups(server) | {
            f"`onbeat {command}`": partial(server.cli, *command.format(run=run, schedule=schedule).split())
            for command in commands
        }
        for name, call in calls.items():
            first = seconds_of(call)
            figures[f"ms for {name}"] = 1000 * (first if first > 2 else median(seconds_of(call) for _ in range(3)))
    return figures
