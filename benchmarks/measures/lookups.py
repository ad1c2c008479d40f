"""Lists, lookups and console pages, over a short history and a long one."""

from functools import partial
from http.client import HTTPConnection
from statistics import median

from benchmarks.harness.bench import say
from benchmarks.harness.checks import require, seconds_of
from benchmarks.harness.seeding import TAG, WORKFLOW, job_name

# Few enough that each has a full page of ticks in the short history too.
_SCHEDULES = 100


def subjects(client):
    """The ids of a seeded schedule and of its oldest listed run."""
    schedule = client.schedules.get(job_name(0))["id"]
    return schedule, client.runs.list(tags=[f"schedule:{schedule}"])[-1]["id"]


def lookups(server):
    """Calls by name. A list must come back with something, unless its name says that nothing matches."""
    client = server.client
    runs, schedules = client.runs, client.schedules
    schedule, run = subjects(client)
    found = {
        "runs": runs.list,
        "runs by status": partial(runs.list, status="failed"),
        "runs by tag": partial(runs.list, tags=[TAG]),
        "runs by schedule": partial(runs.list, tags=[f"schedule:{schedule}"]),
        "runs by workflow": partial(runs.list, workflow=WORKFLOW),
        "one run": partial(runs.get, run),
        "ticks": partial(schedules.history, schedule),
        "schedules": partial(schedules.list, limit=100),
        "schedules by tag": partial(schedules.list, tag=TAG, limit=10),
        "schedules by search": partial(schedules.list, search=job_name(0), limit=1),
        "one schedule": partial(schedules.get, schedule),
        "workflows": client.workflows.list,
        "status": client.status,
    }
    for name, call in found.items():
        require(call(), f"{name} found nothing")
    empty = {
        "running runs (none)": partial(runs.list, status="running"),
        "failed runs of a tag (none)": partial(runs.list, tags=[TAG], status="failed"),
        "failed runs of a workflow (none)": partial(runs.list, workflow=WORKFLOW, status="failed"),
        "due schedules (none)": partial(schedules.list, due=True, limit=100),
        "handlers (none)": client.handlers.list,
        "secrets (none)": client.secrets.list,
    }
    pages = {
        "overview": "/", "schedules": "/schedules", "schedule": f"/schedules/{schedule}", "runs": "/runs",
        "failed runs": "/runs?status=failed", "run": f"/runs/{run}", "workflows": "/workflows",
        "workflow": f"/workflows/{WORKFLOW}", "handlers": "/handlers", "missed": "/missed",
        "workers": "/workers", "metrics": "/metrics",
    }  # fmt: skip
    key = client.keys.create("bench", "read")["key"]
    return found | empty | {f"{name} page": partial(_page, server.url, key, path) for name, path in pages.items()}


def _page(url, key, path):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
    try:
        connection.request("GET", path, headers={"Authorization": f"Bearer {key}"})
        response = connection.getresponse()
        response.read()
    finally:
        connection.close()
    require(response.status == 200, f"the page {path} answered {response.status}")


def _milliseconds_in_turn(calls):
    """The median of each. Quick calls are noisy, so they get more turns."""
    first = sum(map(seconds_of, calls))
    turns = [list(map(seconds_of, calls)) for _ in range(min(40, max(5, int(0.4 / first))))]
    return [1000 * median(times) for times in zip(*turns, strict=True)]


def history(bench, _system):
    with (
        bench.server(runs=10_000, schedules=_SCHEDULES) as short,
        bench.server(runs=1_000_000, schedules=_SCHEDULES) as long,
    ):
        calls = lookups(short), lookups(long)
        ratios = {}
        for name in calls[0]:
            before, after = _milliseconds_in_turn([side[name] for side in calls])
            say(f"    {name}: {before:.1f} ms, then {after:.1f} ms")
            ratios[name] = after / before
    worst = max(ratios, key=ratios.get)
    return {"worst ratio": ratios[worst], "worst": worst}
