"""How templates word an entry of the audit log."""

from typing import Any
from urllib.parse import quote

from onbeat.api.records import AuditEntry
from onbeat.core.values import as_text
from onbeat.server.console.wording import clipped

_LONGEST_VALUE = 2_000
_DEEDS = {
    "create": "created",
    "update": "changed",
    "delete": "deleted",
    "run": "ran",
    "skip": "set skips on",
    "backfill": "backfilled",
    "cancel": "cancelled",
    "retry": "retried",
    "approve": "approved",
    "reject": "rejected",
}


def deed(entry: AuditEntry) -> str:
    enabled = (entry["after"] or {}).get("enabled") if entry["action"] == "update" else None
    if entry["subject"] == "maintenance":
        return f"turned maintenance {'on' if enabled else 'off'}"
    if entry["subject"] == "schedule" and enabled is not None:
        return "resumed" if enabled else "paused"
    return _DEEDS[entry["action"]]


def changed_keys(entry: AuditEntry) -> list[str]:
    """Without what the deed says already, and without the blanks of what was created or deleted."""
    before, after = entry["before"] or {}, entry["after"] or {}
    if before and after:
        return [key for key in before | after if key != "enabled"]
    return [key for key, value in (before | after).items() if key != "name" and value not in (None, [], {})]


def page_of(entry: AuditEntry) -> str | None:
    if entry["action"] == "delete":
        return None
    if entry["subject"] == "schedule":
        return f"/schedules/{entry['scheduleId']}"
    has_page = entry["subject"] in ("workflow", "handler", "calendar")
    return f"/{entry['subject']}s/{quote(entry['name'])}" if has_page else None


def brief(value: Any) -> str:
    return clipped(as_text(value), _LONGEST_VALUE)


FILTERS = {function.__name__: function for function in (deed, changed_keys, page_of, brief)}
