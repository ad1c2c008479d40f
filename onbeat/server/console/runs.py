"""Pages about runs. A run's steps and logs come to its page from the API, as they change."""

from collections.abc import Sequence
from typing import Any

from fastapi import Request
from sqlalchemy import select

from onbeat.engine.history.runs import LISTED, find_run_id, run_record
from onbeat.schedules.ticking.changes import Desk
from onbeat.server.api.base import system_of
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import runs


def schedule_labels(desk: Desk, records: Sequence[Any]) -> dict[str, str]:
    """For each `scheduleId` that still exists."""
    found = desk.roster.get(record["scheduleId"] for record in records if record["scheduleId"])
    return {schedule.id: schedule.label for schedule in found.values()}


async def index(request: Request) -> View:
    query = request.query_params
    tags = [tag.strip() for tag in query.getlist("tag") if tag.strip()]
    filters = {key: query.get(key, "").strip() for key in ("status", "workflow", "cursor")}
    found = await api(request, "/runs", limit=PAGE_SIZE, tag=tags, **filters)

    def read(desk: Desk) -> dict[str, Any]:
        names = sorted(row.name for row in desk.engine.workflows.summaries(desk.tx, 0, 200))
        return {"runs": found, "tags": tags, "workflows": names, "labels": schedule_labels(desk, found["items"])}

    return View("runs.html", await system_of(request).read(read))


async def detail(request: Request) -> View:
    def read(desk: Desk) -> dict[str, Any]:
        run_id = find_run_id(desk.tx, request.path_params["run"])
        run = run_record(desk.tx.first(select(*LISTED).where(runs.c.id == run_id)))
        schedules = desk.roster.get(filter(None, [run["scheduleId"]]))
        return {"run": run, "schedule": schedules.get(run["scheduleId"] or "")}

    return View("run.html", await system_of(request).read(read))
