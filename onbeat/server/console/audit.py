"""Who changed what: the audit log's page, and its latest entries for other pages."""

from typing import Any, get_args

from starlette.requests import Request

from onbeat.api.records import AuditSubject
from onbeat.server.api.base import caller, require
from onbeat.server.console.pages import PAGE_SIZE, View, api

_RECENT = 5
_SUBJECTS = {name: name.capitalize() + "s" * (name != "maintenance") for name in get_args(AuditSubject)}
_PERIODS = {"1h": "Last hour", "24h": "Last 24 hours", "7d": "Last 7 days", "30d": "Last 30 days"}


async def recent_changes(request: Request, **filters: str) -> dict[str, Any] | None:
    """None for a viewer who may not read the log."""
    if not caller(request).may("admin"):
        return None
    return {"entries": (await api(request, "/audit", limit=_RECENT, **filters))["items"], "filters": filters}


async def index(request: Request) -> View:
    require(caller(request), "admin", "reading the audit log")
    names = ("q", "name", "by", "subject", "since", "schedule", "workflow", "cursor")
    filters = {name: request.query_params.get(name, "").strip() for name in names}
    periods = {since: f"Last {since}" for since in [filters["since"]] if since} | _PERIODS
    entries = await api(request, "/audit", limit=PAGE_SIZE, **filters)
    return View("audit.html", {"entries": entries, "subjects": _SUBJECTS, "periods": periods})
