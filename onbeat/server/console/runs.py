"""Pages about runs. A run's steps and logs come to its page from the API, as they change."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select
from starlette.requests import Request

from onbeat.core.limits import BRIEF
from onbeat.engine.history.records import run_records
from onbeat.engine.history.runs import LISTED, find_run_id
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import system_of
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx
from onbeat.workflows.versions import Workflows


def schedule_labels(tx: Tx, records: Sequence[Any]) -> dict[str, str]:
    """For each `scheduleId` that still exists."""
    found = Schedules.of(tx).get(record["scheduleId"] for record in records if record["scheduleId"])
    return {schedule.id: schedule.label for schedule in found.values()}


async def index(request: Request) -> View:
    query = request.query_params
    tags = [tag.strip() for tag in query.getlist("tag") if tag.strip()]
    filters = {key: query.get(key, "").strip() for key in ("status", "workflow", "cursor")}
    found = await api(request, "/runs", limit=PAGE_SIZE, valueLimit=BRIEF, tag=tags, **filters)

    def read(tx: Tx) -> dict[str, Any]:
        names = sorted(row.name for row in tx.service(Workflows).summaries(tx, 0, 200))
        return {"runs": found, "tags": tags, "workflows": names, "labels": schedule_labels(tx, found["items"])}

    return View("runs.html", await system_of(request).read(read))


async def detail(request: Request) -> View:
    def read(tx: Tx) -> dict[str, Any]:
        run_id = find_run_id(tx, request.path_params["run"])
        (run,) = run_records(tx, tx.rows(select(*LISTED).where(runs.c.id == run_id)))
        schedules = Schedules.of(tx).get(filter(None, [run["scheduleId"]]))
        return {"run": run, "schedule": schedules.get(run["scheduleId"] or "")}

    return View("run.html", await system_of(request).read(read))
