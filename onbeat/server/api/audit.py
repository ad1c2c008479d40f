"""The route that reads the audit log."""

from typing import Annotated

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records
from onbeat.audit.reading import audit_entries, schedules_once_called
from onbeat.core.durations import parse_duration
from onbeat.core.errors import NotFound, about
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.arguments import Query
from onbeat.server.api.base import Routes, system_of
from onbeat.server.api.paging import Cursor, Label, Limit, page
from onbeat.storage.transaction import Tx

routes = Routes("operations")


@routes.add("GET", "/audit", "admin", records.Page[records.AuditEntry])
async def list_audit(
    request: Request,
    schedule: Label = None,
    workflow: Label = None,
    subject: records.AuditSubject | None = None,
    name: Label = None,
    q: Label = None,
    by: Label = None,
    since: Annotated[str | None, Query(max_length=100, description="a duration, such as 7d")] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Response:
    """Newest first. `schedule` also finds those that were renamed or deleted.

    `q` is a part of the name, and `by` a part of who did it, in any letter case.
    """
    with about("since"):
        since_ms = None if since is None else parse_duration(since)

    def read(tx: Tx) -> list[records.AuditEntry]:
        return audit_entries(
            tx,
            schedule_ids=None if schedule is None else _schedule_ids(tx, schedule),
            workflow=workflow,
            subject=subject,
            name=name,
            name_part=q,
            by=by,
            since=None if since_ms is None else tx.now - since_ms,
            before=int(cursor) if cursor else None,
            limit=limit + 1,
        )

    return page(await system_of(request).read(read), limit, lambda entry: entry["id"])


def _schedule_ids(tx: Tx, reference: str) -> set[str]:
    ids = schedules_once_called(tx, reference)
    try:
        return ids | {Schedules.of(tx).find(reference).id}
    except NotFound:
        if not ids:
            raise
        return ids
