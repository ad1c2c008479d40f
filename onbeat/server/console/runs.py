"""Pages about runs. A run's steps and logs come to its page from the API, as they change."""

from collections.abc import Sequence
from typing import Any

from starlette.requests import Request

from onbeat.core.limits import BRIEF
from onbeat.engine.history.records import run_records, stopping_record
from onbeat.engine.history.run_search import RUNS_SEARCHED
from onbeat.engine.history.runs import SCHEDULE_TAG, find_run_id, find_runs
from onbeat.engine.runs.rows import RUNS_BY_ID, with_graphs
from onbeat.schedules.history.names import command_of
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import system_of
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows

_OFFERED = 200


def schedule_labels(tx: Tx, records: Sequence[Any]) -> dict[str, str]:
    """For each `scheduleId` that still exists."""
    found = Schedules.of(tx).get(record["scheduleId"] for record in records if record["scheduleId"])
    return {schedule.id: schedule.label for schedule in found.values()}


def _choices(tx: Tx, request: Request) -> dict[str, list[str]]:
    typed = request.query_params.get("schedule", "").strip()
    schedules = Schedules.of(tx).page(Filter(text=typed if typed.isprintable() else None), None, _OFFERED)
    return {
        "schedule": sorted(schedule.label for schedule in schedules),
        "workflow": sorted(row.name for row in tx.service(Workflows).summaries(tx, 0, _OFFERED)),
    }


async def index(request: Request) -> View:
    query = request.query_params
    tags = [tag.strip() for tag in query.getlist("tag") if tag.strip()]
    filters = {key: query.get(key, "").strip() for key in ("q", "status", "workflow", "cursor")}
    if filters["status"] == "waiting":
        filters |= {"status": "", "waiting": "true"}
    own = [SCHEDULE_TAG + picked] if (picked := query.get("schedule", "").strip()) else []
    found = await api(request, "/runs", limit=PAGE_SIZE, valueLimit=BRIEF, tag=tags + own, **filters)

    def read(tx: Tx) -> dict[str, Any]:
        listed = found["items"]
        schedules = Schedules.of(tx).get(run["scheduleId"] for run in listed if run["scheduleId"])
        is_listed = runs.c.id.in_([run["id"] for run in listed])
        return {
            "labels": schedule_labels(tx, listed),
            "commands": {schedule.id: command_of(schedule) for schedule in schedules.values()},
            "waiting": {row.id for row in find_runs(tx, [runs.c.id], is_listed, waiting=True, limit=PAGE_SIZE)},
            "choices": _choices(tx, request),
        }

    shown = {"runs": found, "tags": tags, "searched": RUNS_SEARCHED}
    return View("runs.html", shown | await system_of(request).read(read))


async def logs(request: Request) -> View:
    return View("logs.html", {"choices": await system_of(request).read(lambda tx: _choices(tx, request))})


async def detail(request: Request) -> View:
    def read(tx: Tx) -> dict[str, Any]:
        (run,) = with_graphs(tx, tx.rows(RUNS_BY_ID, ids=[find_run_id(tx, request.path_params["run"])]))
        retries = tx.rows(RUNS_BY_ID, ids=[run.context.retried_by]) if run.context.retried_by else ()
        stopping = stopping_record(run)
        may_clean_up = any(step.cleanup or step.kind == "workflow" for step in run.graph.steps)
        return {
            "run": run_records(tx, [run])[0],
            "context": run.context,
            "retrier": retries[0].context.started_by if retries else None,
            "stopping": stopping,
            "cleans_up": stopping and stopping["sparesCleanup"] and may_clean_up,
            "schedule": Schedules.of(tx).get(filter(None, [run.schedule_id])).get(run.schedule_id or ""),
        }

    return View("run.html", await system_of(request).read(read))
