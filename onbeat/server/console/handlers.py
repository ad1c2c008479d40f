"""Pages about handlers."""

from typing import Any

from sqlalchemy import func, select
from starlette.requests import Request

from onbeat.api import records
from onbeat.core.clock import from_iso
from onbeat.engine.history.runs import list_runs
from onbeat.server.api.base import system_of
from onbeat.server.console import definitions
from onbeat.server.console.audit import recent_changes
from onbeat.server.console.choices import body_choices
from onbeat.server.console.pages import View
from onbeat.server.console.runs import schedule_labels
from onbeat.storage.tables import audit
from onbeat.storage.transaction import Tx

_RUNS = 10
_EVENTS: dict[records.EventType, str] = {
    "schedule.failing": "A schedule starts to fail",
    "schedule.recovered": "It succeeds again",
    "schedule.late": "A success is overdue",
    "schedule.missed": "Deadlines were missed",
    "schedule.skipped": "A tick is skipped",
    "schedule.paused": "A schedule is paused",
    "run.failed": "A run fails",
    "run.succeeded": "A run succeeds",
    "run.cancelled": "A run is cancelled",
    "run.waiting": "A step asks for approval",
    "handler.failed": "Another handler fails",
    "schedule.tick": "Runs instead of a schedule's body",
}


def _listed(value: str | list[str] | None) -> list[str]:
    return [value] if isinstance(value, str) else value or []


def _own_runs(tx: Tx, name: str, limit: int, before: str | None) -> list[records.Run]:
    """Runs are tagged with a name, which a deleted handler may have had before."""
    deletions = audit.c.name == name, audit.c.subject == "handler", audit.c.action == "delete"
    deleted_at = tx.scalar(select(func.max(audit.c.made_at)).where(*deletions)) or 0
    found = list_runs(tx, with_tags=[f"handler:{name}"], before=before, limit=limit)
    return [run for run in found if from_iso(run["createdAt"]) > deleted_at]


async def _described(request: Request, handlers: list[Any], runs: int, before: str | None = None) -> list[Any]:
    """With `events`, `runs`, and `schedules`, where a deleted one has no label."""

    def read(tx: Tx) -> list[Any]:
        labels = schedule_labels(tx, [{"scheduleId": one} for each in handlers for one in _listed(each["scheduleId"])])
        return [
            {
                **handler,
                "events": _listed(handler["on"]),
                "schedules": {each: labels.get(each) for each in _listed(handler["scheduleId"])},
                "runs": _own_runs(tx, handler["name"], runs, before) if runs else [],
            }
            for handler in handlers
        ]

    return await system_of(request).read(read)


async def index(request: Request) -> View:
    found = await definitions.listed(request, "handler")
    return View("handlers.html", {"handlers": await _described(request, found["items"], 1), "next": found["next"]})


async def detail(request: Request) -> View:
    stored = await definitions.named(request, "handler")
    cursor = request.query_params.get("cursor", "")
    (handler,) = await _described(request, [stored], _RUNS + 1, cursor if cursor.isprintable() else None)
    runs = handler["runs"][:_RUNS]
    following = runs[-1]["id"] if len(handler["runs"]) > _RUNS else None
    changes = await recent_changes(request, subject="handler", name=handler["name"])
    return View("handler.html", {"handler": handler, "runs": runs, "next": following, "changes": changes})


async def form(request: Request) -> View:
    if stored := await definitions.edited(request, "handler"):
        (stored,) = await _described(request, [stored], 0)
    return View("handler_form.html", {"stored": stored, "events": _EVENTS} | await body_choices(request, stored))
