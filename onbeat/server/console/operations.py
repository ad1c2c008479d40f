"""Pages about the whole installation: the overview, what did not run, and workers."""

from collections import Counter
from typing import Any

from sqlalchemy import func, select
from starlette.requests import Request

from onbeat.api import records
from onbeat.engine.history.runs import list_runs
from onbeat.engine.runs.state import serves
from onbeat.schedules.history.late import late_schedules
from onbeat.schedules.history.missed import last_deadline
from onbeat.schedules.history.records import tick_records
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.base import CONSOLE_HEADER, system_of
from onbeat.server.console.activity import Activity, ActivityCache, Miss
from onbeat.server.console.attention import recent_failures, waiting_approvals
from onbeat.server.console.charts import timeline
from onbeat.server.console.pages import PAGE_SIZE, View, api
from onbeat.server.console.runs import run_states, schedule_labels
from onbeat.server.console.schedules import failing_page, position
from onbeat.storage.tables import runs, schedule_states
from onbeat.storage.transaction import Tx

_LISTED = 5
_COUNTED = 1000


async def _activity(request: Request) -> Activity | None:
    """A page opens at once with what is at hand, and its first refresh waits for the count."""
    state, system = request.app.state, system_of(request)
    if not hasattr(state, "activity_cache"):
        state.activity_cache = ActivityCache()
    activity_cache: ActivityCache = state.activity_cache
    return (
        await activity_cache.fresh(system)
        if CONSOLE_HEADER in request.headers
        else activity_cache.at_hand(system.clock.now())
    )


def _with_reasons(tx: Tx, misses: list[Miss]) -> list[tuple[Miss, records.Tick, int | None]]:
    """Each with its latest tick and its last deadline."""
    schedules = Schedules.of(tx).get(miss.schedule_id for miss in misses)
    return [
        (miss, tick, last_deadline(tx, schedules[miss.schedule_id], tick))
        for miss in misses
        if miss.schedule_id in schedules
        for tick in tick_records(tx, miss.schedule_id, miss.latest + 1, 1)
    ]


def _count(tx: Tx, column: Any, condition: Any) -> int:
    found = select(column).where(condition).limit(_COUNTED + 1).subquery()
    return int(tx.scalar(select(func.count()).select_from(found)))


async def overview(request: Request) -> View:
    activity = await _activity(request)

    def read(tx: Tx) -> dict[str, Any]:
        paused = Schedules.of(tx).page(Filter(enabled=False), None, _COUNTED + 1)
        counts = {status: _count(tx, runs.c.id, runs.c.status == status) for status in ("running", "queued")}
        counts["failing"] = _count(tx, schedule_states.c.schedule_id, schedule_states.c.failing_since.is_not(None))
        live = [run for status in ("running", "queued") for run in _newest_runs(tx, status)][:_LISTED]
        failures, waiting = recent_failures(tx, _LISTED), waiting_approvals(tx, _LISTED)
        late = late_schedules(tx, _COUNTED)
        last_paused = sorted(paused, key=lambda schedule: -schedule.updated_at)[:_LISTED]
        return {
            "failures": failures,
            "waiting": waiting,
            "late": late[:_LISTED],
            "is_empty": not (live or failures or Schedules.of(tx).page(Filter(), None, 1)),
            "counts": counts | {"paused": len(paused), "late": len(late)},
            "failing": failing_page(tx, 0, _LISTED),
            "paused": [(each, ScheduleStates.of(tx).get(each.id).held_events or 0) for each in last_paused],
            "live": live,
            "states": run_states(tx, [run["id"] for run in live if run["status"] == "running"]),
            "labels": schedule_labels(tx, [*live, *failures, *(each.run for each in waiting)]),
            "misses": _with_reasons(tx, activity.misses[:_LISTED]) if activity else [],
        }

    values = await system_of(request).read(read)
    return View(
        "overview.html", values | {"activity": activity, "chart": activity and timeline(activity), "most": _COUNTED}
    )


def _newest_runs(tx: Tx, status: str) -> list[Any]:
    return list_runs(tx, status=status, limit=_LISTED, with_delayed=False)


async def missed(request: Request) -> View:
    activity, start = await _activity(request), position(request)
    misses = activity.misses if activity else []
    causes: Counter[str] = Counter()
    for miss in misses:
        causes[miss.outcome] += miss.count
    chosen = [miss for miss in misses if request.query_params.get("cause") in (None, "", miss.outcome)]
    rows = await system_of(request).read(lambda tx: _with_reasons(tx, chosen[start : start + PAGE_SIZE]))
    following = start + PAGE_SIZE if len(chosen) > start + PAGE_SIZE else None
    return View("missed.html", {"activity": activity, "causes": causes.most_common(), "rows": rows, "next": following})


async def workers(request: Request) -> View:
    status = await api(request, "/status")
    provided = [set(instance["provides"]) for instance in status["instances"] if instance["slots"]]
    unserved = {lane for lane in status["backlog"] if not any(serves(each, lane) for each in provided)}
    return View("workers.html", {"status": status, "unserved": unserved})
