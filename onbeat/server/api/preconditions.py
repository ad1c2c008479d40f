"""Keeps a PUT from undoing an edit that its sender has not seen."""

from typing import Annotated

from sqlalchemy import Table, select

from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict
from onbeat.server.api.arguments import Query
from onbeat.storage.transaction import Tx

_NEVER = "never"
IfUpdatedAt = Annotated[
    str | None,
    Query(
        alias="ifUpdatedAt",
        max_length=40,
        description=f"refuse unless this is still its `updatedAt`; with `{_NEVER}`, unless it does not exist",
    ),
]


def refuse_if_changed(subject: str, name: str, updated_at: int | None, seen: str | None) -> None:
    if seen is None or seen == (to_iso(updated_at) or _NEVER):
        return
    if seen == _NEVER:
        raise Conflict(f"there is already a {subject} {name}; choose another name", code="exists", field="name")
    if updated_at is None:
        raise Conflict(f"{subject} {name} was deleted in the meantime", code="deleted")
    raise Conflict(f"{subject} {name} was changed in the meantime, at {to_iso(updated_at)}", code="changed")


def refuse_if_row_changed(tx: Tx, subject: str, table: Table, name: str, seen: str | None) -> None:
    if seen is not None:
        refuse_if_changed(subject, name, tx.scalar(select(table.c.updated_at).where(table.c.name == name)), seen)
