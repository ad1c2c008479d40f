"""Pages about schedules: the list, one schedule, and the form."""

from typing import Any

from sqlalchemy import select
from starlette.requests import Request

from onbeat.core.errors import Invalid
from onbeat.core.limits import BRIEF
from onbeat.engine.history.runs import SCHEDULE_TAG
from onbeat.engine.runs.signals import known_kinds, known_signals
from onbeat.schedules.commands import refuse_if_file_defined
from onbeat.schedules.history.records import schedule_records, tick_records
from onbeat.schedules.model import Schedule
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import caller, require, system_of
from onbeat.server.console.charts import durations
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import schedule_states
from onbeat.storage.transaction import Tx

_STRIP = 20
_TICKS = 20
_CHARTED = 60


def position(request: Request) -> int:
    cursor = request.query_params.get("cursor") or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise Invalid("`cursor` is not one that a page gave; go back to the first page")
    return int(cursor)


def failing_page(tx: Tx, start: int, limit: int) -> list[tuple[Schedule, Any]]:
    """Schedules in a streak of failures, the latest streak first, each with its state."""
    c = schedule_states.c
    query = select(c.schedule_id, c.failing_since, c.failing_reason).where(c.failing_since.is_not(None))
    rows = tx.rows(query.order_by(c.failing_since.desc(), c.schedule_id).offset(start).limit(limit))
    found = Schedules.of(tx).get(row.schedule_id for row in rows)
    return [(found[row.schedule_id], row) for row in rows if row.schedule_id in found]


async def index(request: Request) -> View:
    query, system = request.query_params, system_of(request)
    if query.get("state") == "failing":
        start = position(request)

        def read_failing(tx: Tx) -> dict[str, Any]:
            failing = [schedule for schedule, _ in failing_page(tx, start, PAGE_SIZE + 1)]
            following = start + PAGE_SIZE if len(failing) > PAGE_SIZE else None
            return {"items": schedule_records(tx, failing[:PAGE_SIZE]), "next": following}

        found = await system.read(read_failing)
    else:
        filters = {key: query.get(key, "").strip() for key in ("q", "kind", "tag", "cursor")}
        enabled = {"active": "true", "paused": "false"}.get(query.get("state", ""))
        found = await api(request, "/schedules", limit=PAGE_SIZE, enabled=enabled, **filters)

    def read(tx: Tx) -> dict[str, Any]:
        stored = Schedules.of(tx).get(item["id"] for item in found["items"])
        return {
            "cadences": {schedule.id: schedule.settings.describe() for schedule in stored.values()},
            "strips": {item["id"]: tick_records(tx, item["id"], None, _STRIP)[::-1] for item in found["items"]},
        }

    return View("schedules.html", {"schedules": found, "strip_length": _STRIP} | await system.read(read))


async def detail(request: Request) -> View:
    reference = request.path_params["schedule"]
    schedule = await api(request, f"/schedules/{reference}")
    path = f"/schedules/{schedule['id']}"
    settings = await system_of(request).read(lambda tx: Schedules.of(tx).find(schedule["id"]).settings)
    ticks = await api(request, f"{path}/ticks", limit=_TICKS, cursor=request.query_params.get("cursor"))
    runs = (await api(request, "/runs", tag=SCHEDULE_TAG + schedule["id"], limit=_CHARTED, valueLimit=BRIEF))["items"]
    values = {"schedule": schedule, "cadence": settings.describe(), "ticks": ticks, "runs": runs}
    return View("schedule.html", values | {"chart": durations(runs, _CHARTED)})


async def new(request: Request) -> View:
    require(caller(request), "admin", "adding a schedule")
    return await _form(request, None)


async def edit(request: Request) -> View:
    require(caller(request), "admin", "editing a schedule")
    schedule = await api(request, f"/schedules/{request.path_params['schedule']}")

    def stored_scope(tx: Tx) -> str | None:
        found = Schedules.of(tx).find(schedule["id"])
        refuse_if_file_defined(found, "edit")
        return found.settings.scope

    # The record has the scope in effect; the form must tell a default from a choice.
    return await _form(request, schedule | {"overlapScope": await system_of(request).read(stored_scope)})


async def _form(request: Request, schedule: dict[str, Any] | None) -> View:
    def read(tx: Tx) -> dict[str, Any]:
        schemas = {name: kind.schema for name, kind in known_kinds(tx).items()}
        signals = sorted(known_signals(tx))
        choices = {"signal": signals, "node": [name for name in schemas if name not in signals]}
        if schedule and schedule["kind"] in choices and schedule["target"] not in schemas:
            choices[schedule["kind"]].append(schedule["target"])  # it is gone, but the form shows what is stored
        return {"schemas": schemas, "signals": signals, "nodes": choices["node"]}

    workflows = (await api(request, "/workflows", limit=1000))["items"]
    values = await system_of(request).read(read)
    return View("schedule_form.html", values | {"schedule": schedule, "workflows": workflows})
