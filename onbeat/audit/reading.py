"""Reads the audit log, and prunes it."""

from collections.abc import Collection
from functools import partial

from sqlalchemy import select

from onbeat.api.records import AuditEntry
from onbeat.audit.recording import masked
from onbeat.core.clock import DAY, to_iso
from onbeat.storage.database import Database
from onbeat.storage.statements import Delete
from onbeat.storage.tables import audit
from onbeat.storage.transaction import Tx

_KEPT_MS = 366 * DAY
_PRUNED_PER_TURN = 500
_DELETE = Delete(audit)


def audit_entries(
    tx: Tx,
    *,
    schedule_ids: Collection[str] | None,
    workflow: str | None,
    subject: str | None,
    name: str | None,
    name_part: str | None,
    by: str | None,
    since: int | None,
    before: int | None,
    limit: int,
) -> list[AuditEntry]:
    """Newest first. They are masked again, for a value may have become a secret since."""
    query = audit.select().order_by(audit.c.serial.desc()).limit(limit)
    if schedule_ids is not None:
        query = query.where(audit.c.schedule_id.in_(schedule_ids))
    if workflow is not None:
        query = query.where(audit.c.workflow == workflow)
    if subject is not None:
        query = query.where(audit.c.subject == subject)
    if name is not None:
        query = query.where(audit.c.name == name)
    for column, part in ((audit.c.name, name_part), (audit.c.actor, by)):
        if part:
            query = query.where(column.icontains(part, autoescape=True))
    if since is not None:
        query = query.where(audit.c.made_at >= since)
    if before is not None:
        query = query.where(audit.c.serial < before)
    return [
        {
            "id": str(row.serial),
            "at": to_iso(row.made_at),
            "by": row.actor,
            "action": row.action,
            "subject": row.subject,
            "name": row.name,
            "scheduleId": row.schedule_id,
            "workflow": row.workflow,
            "before": row.old_values and masked(tx, row.old_values),
            "after": row.new_values and masked(tx, row.new_values),
        }
        for row in tx.rows(query)
    ]


def schedules_once_called(tx: Tx, reference: str) -> set[str]:
    """The ids of those that have had this name or id, deleted ones too."""
    ids = select(audit.c.schedule_id).where(audit.c.subject == "schedule").distinct()
    return {each for column in ("name", "schedule_id") for each in tx.scalars(ids.where(audit.c[column] == reference))}


async def prune_audit(database: Database, keep_ms: int, cutoff: int) -> None:
    """`cutoff` is that of history, which is kept for `keep_ms`. It allows for a clock that was wrong."""
    is_old = audit.c.made_at < cutoff + keep_ms - max(keep_ms, _KEPT_MS)
    old = select(audit.c.serial).where(is_old).limit(_PRUNED_PER_TURN)
    while serials := await database.read(lambda tx: tx.scalars(old)):
        await database.write(partial(_delete, serials))


def _delete(serials: list[int], tx: Tx) -> None:
    tx.write_many(_DELETE, [(serial,) for serial in serials])
