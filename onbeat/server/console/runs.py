"""Pages about runs. A run's steps and logs come to its page from the API, as they change."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from starlette.requests import Request

from onbeat.core.limits import BRIEF
from onbeat.engine.history.records import run_records, stopping_record
from onbeat.engine.history.run_search import RUNS_SEARCHED
from onbeat.engine.history.runs import SCHEDULE_TAG, find_run_id, find_runs
from onbeat.engine.runs.rows import RUNS_BY_ID, with_graphs
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import system_of
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows

_OFFERED = 200
_STOPPING = {"cancelled": "cancelling", "failed": "stopping"}


def schedule_labels(tx: Tx, records: Sequence[Any]) -> dict[str, str]:
    """For each `scheduleId` that still exists."""
    found = Schedules.of(tx).get(record["scheduleId"] for record in records if record["scheduleId"])
    return {schedule.id: schedule.label for schedule in found.values()}


def _choices(tx: Tx, request: Request) -> dict[str, list[str]]:
    typed = request.query_params.get("schedule", "").strip()
    schedules = Schedules.of(tx).page(Filter(text=typed if typed.isprintable() else None), None, _OFFERED)
    return {
        "schedule": sorted(schedule.label for schedule in schedules),
        "workflow": sorted(row.name for row in tx.service(Workflows).summaries(tx, _OFFERED)),
    }


def _commands(tx: Tx, scheduled: list[str]) -> dict[str, str]:
    """For the runs of a node, unless their schedule has since been given another."""
    rows = tx.rows(select(runs.c.id, runs.c.schedule_id, runs.c.graph_id).where(runs.c.id.in_(scheduled)))
    nodes = [each for each in Schedules.of(tx).get(row.schedule_id for row in rows).values() if each.kind == "node"]
    commands = {(each.id, each.settings.body.graph_id): each.settings.masked(tx).runs_what for each in nodes}
    return {run_id: commands[schedule, graph] for run_id, schedule, graph in rows if (schedule, graph) in commands}


def _waiting(tx: Tx, run_ids: list[str]) -> list[str]:
    return [row.id for row in find_runs(tx, [runs.c.id], runs.c.id.in_(run_ids), waiting=True, limit=PAGE_SIZE)]


def run_states(tx: Tx, running: list[str]) -> dict[str, str]:
    """For the runs of which more can be said than that they are running."""
    stopping = {
        run.id: _STOPPING[run.context.stop.status] for run in tx.rows(RUNS_BY_ID, ids=running) if run.context.stop
    }
    return stopping | dict.fromkeys(_waiting(tx, running), "waiting")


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
        return {
            "labels": schedule_labels(tx, listed),
            "commands": _commands(tx, [run["id"] for run in listed if run["scheduleId"]]),
            "states": run_states(tx, [run["id"] for run in listed if run["status"] == "running"]),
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
            "state": _STOPPING[stopping["status"]] if stopping else "waiting" if _waiting(tx, [run.id]) else None,
            "cleans_up": stopping and stopping["sparesCleanup"] and may_clean_up,
            "schedule": Schedules.of(tx).get(filter(None, [run.schedule_id])).get(run.schedule_id or ""),
        }

    return View("run.html", await system_of(request).read(read))
