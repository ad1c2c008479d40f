"""Pages about schedules: the list, and one schedule."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any, get_args

from sqlalchemy import select
from starlette.requests import Request

from onbeat.api.records import EventType, Tick
from onbeat.core.clock import from_iso, to_iso
from onbeat.core.errors import Invalid
from onbeat.core.limits import BRIEF
from onbeat.engine.events.handlers import handlers_on
from onbeat.engine.history.runs import SCHEDULE_TAG
from onbeat.schedules.events.upstreams import followers_of, sources_of, upstreams_of
from onbeat.schedules.history.records import schedule_records, tick_records
from onbeat.schedules.model import Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.lateness import late_ticks
from onbeat.server.api.base import system_of
from onbeat.server.api.schedules import listed_filter
from onbeat.server.console.audit import recent_changes
from onbeat.server.console.charts import durations
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.storage.tables import schedule_states
from onbeat.storage.transaction import Tx

_STRIP = 20
_TICKS = 20
_CHARTED = 60
_NEIGHBOURS = 12
_READ_TOGETHER = 500
_c = schedule_states.c
_FAILING = (
    select(_c.schedule_id, _c.failing_since, _c.failing_reason)
    .where(_c.failing_since.is_not(None))
    .order_by(_c.failing_since.desc(), _c.schedule_id)
)


def position(request: Request) -> int:
    cursor = request.query_params.get("cursor") or "0"
    if not (cursor.isascii() and cursor.isdigit() and len(cursor) < 10):
        raise Invalid("`cursor` is not one that a page gave; go back to the first page")
    return int(cursor)


def failing_page(tx: Tx, start: int, limit: int) -> list[tuple[Schedule, Any]]:
    """Schedules in a streak of failures, the latest streak first, each with its state."""
    rows = tx.rows(_FAILING.offset(start).limit(limit))
    found = Schedules.of(tx).get(row.schedule_id for row in rows)
    return [(found[row.schedule_id], row) for row in rows if row.schedule_id in found]


def _failing(tx: Tx, wanted: Filter, start: int) -> dict[str, Any]:
    """A page like the API's, whose cursor is a position among all that are failing."""
    ids = tx.scalars(_FAILING)

    def matching() -> Iterator[tuple[int, Schedule]]:
        for at in range(start, len(ids), _READ_TOGETHER):
            found = Schedules.of(tx).get(part := ids[at : at + _READ_TOGETHER])
            for index, schedule in enumerate(map(found.get, part), at):
                if schedule and wanted.matches(schedule, tx.now):
                    yield index, schedule

    page = list(islice(matching(), PAGE_SIZE + 1))
    items = schedule_records(tx, [schedule for _, schedule in page[:PAGE_SIZE]])
    return {"items": items, "next": page[-1][0] if len(page) > PAGE_SIZE else None}


async def index(request: Request) -> View:
    query, system = request.query_params, system_of(request)
    filters: dict[str, Any] = {key: query.get(key, "").strip() or None for key in ("kind", "tag", "q", "workflow")}
    if query.get("state") == "failing":
        found = await system.read(partial(_failing, wanted=listed_filter(**filters), start=position(request)))
    else:
        enabled = {"active": "true", "paused": "false"}.get(query.get("state", ""))
        found = await api(
            request, "/schedules", limit=PAGE_SIZE, enabled=enabled, cursor=query.get("cursor"), **filters
        )

    def read(tx: Tx) -> dict[str, Any]:
        stored = Schedules.of(tx).get(item["id"] for item in found["items"])
        return {
            "cadences": {schedule.id: schedule.settings.describe() for schedule in stored.values()},
            "targets": {schedule.id: schedule.settings.masked(tx).runs_what for schedule in stored.values()},
            "strips": {item["id"]: tick_records(tx, item["id"], None, _STRIP)[::-1] for item in found["items"]},
        }

    return View("schedules.html", {"schedules": found, "strip_length": _STRIP} | await system.read(read))


async def detail(request: Request) -> View:
    schedule = await api(request, f"/schedules/{request.path_params['schedule']}")
    path = f"/schedules/{schedule['id']}"
    ticks = await api(request, f"{path}/ticks", limit=_TICKS, cursor=request.query_params.get("cursor"))
    runs = (await api(request, "/runs", tag=SCHEDULE_TAG + schedule["id"], limit=_CHARTED, valueLimit=BRIEF))["items"]

    def read(tx: Tx) -> dict[str, Any]:
        stored = Schedules.of(tx).find(schedule["id"])
        return {
            "cadence": stored.settings.describe(),
            **_neighbours(tx, stored),
            **_lateness(tx, stored, ticks["items"]),
        }

    values = {"schedule": schedule, "ticks": ticks, "runs": runs, "chart": durations(runs, _CHARTED)}
    values |= await system_of(request).read(read)
    return View("schedule.html", values | {"changes": await recent_changes(request, schedule=schedule["id"])})


def _neighbours(tx: Tx, schedule: Schedule) -> dict[str, Any]:
    """What it runs after, and what runs after it."""
    schedules, upstreams = Schedules.of(tx), []
    for upstream in upstreams_of(schedule.settings):
        kind, _, name = upstream.source.partition(":")
        found = schedules.by_id(schedules.named(name) or name) if kind == "schedule" else None
        upstreams.append({"kind": kind, "name": name, "schedule": found and schedule_records(tx, [found])[0]})
    followers = sorted(followers_of(tx, sources_of(schedule)), key=lambda follower: follower.label)
    handlers: dict[str, list[str]] = {}
    for event in get_args(EventType):
        for handler in handlers_on(tx, event) if event not in ("schedule.tick", "handler.failed") else ():
            if handler.takes(schedule.for_event()):
                handlers.setdefault(handler.name, []).append(event)
    return {
        "upstreams": upstreams,
        "followers": schedule_records(tx, followers[:_NEIGHBOURS]),
        "handlers": sorted(handlers.items())[:_NEIGHBOURS],
        "more_after": max(0, len(followers) - _NEIGHBOURS) + max(0, len(handlers) - _NEIGHBOURS),
    }


def _lateness(tx: Tx, schedule: Schedule, ticks: list[Tick]) -> dict[str, Any]:
    times = [from_iso(tick["scheduledAt"]) for tick in ticks]
    late = late_ticks(tx, schedule, min(times), max(times)) if times and schedule.settings.expect_by else {}
    return {
        "late": {to_iso(deadline): due_at for deadline, due_at in late.items()},
        "succeeded_at": ScheduleStates.of(tx).get(schedule.id).succeeded_at,
    }
