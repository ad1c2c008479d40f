"""Records a change in the commit that makes it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from onbeat.api.records import AuditAction, AuditSubject
from onbeat.core.digests import digest
from onbeat.core.values import canonical_json, from_json, to_json
from onbeat.secrets.vault import vault_of
from onbeat.storage.changes import Changes
from onbeat.storage.statements import Insert
from onbeat.storage.tables import audit
from onbeat.storage.transaction import Part, Tx

Values = Mapping[str, Any]
_LONGEST_VALUE = 10_000  # characters of JSON
_INSERT = Insert(audit)


class Author(NamedTuple):
    """Who made a change, and its place in the log."""

    actor: str
    serial: int

    @classmethod
    def of(cls, tx: Tx) -> "Author":
        return cls(tx.actor, tx.serial())


class _Unwritten(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self.rows = Changes[tuple[Any, ...]]()
        tx.track([audit], [self.rows], self._flush)

    def _flush(self) -> None:
        self.tx.write_many(_INSERT, list(self.rows.take()))


def record_change(
    tx: Tx, subject: AuditSubject, name: str, before: Values | None, after: Values | None, **about: Any
) -> None:
    """`before` is None for what is new, and `after` for what is deleted. Only the values that differ are kept."""
    if before is None or after is None:
        before, after = (each and {k: v for k, v in each.items() if v is not None} for each in (before, after))
        record(tx, subject, name, "create" if before is None else "delete", before, after, **about)
    elif differing := [key for key in {**before, **after} if not _same(before.get(key), after.get(key))]:
        before, after = ({key: each.get(key) for key in differing} for each in (before, after))
        record(tx, subject, name, "update", before, after, **about)


def record(
    tx: Tx,
    subject: AuditSubject,
    name: str,
    action: AuditAction,
    before: Values | None = None,
    after: Values | None = None,
    *,
    schedule_id: str | None = None,
    workflow: str | None = None,
    author: Author | None = None,
) -> None:
    """The log is searched by `schedule_id` and `workflow`. By default the author is whoever is acting now."""
    actor, serial = author or Author.of(tx)
    row = serial, tx.now, actor, subject, name, action, schedule_id, workflow, _stored(tx, before), _stored(tx, after)
    _Unwritten.of(tx).rows.add(row)


def masked(tx: Tx, document: str) -> Any:
    """The names of the values are onbeat's own, and stay."""
    values, vault = from_json(document), vault_of(tx)
    if vault.masks_anything and vault.masker.occurs_in_json(document):
        return {key: vault.masker.mask_value(value) for key, value in values.items()}
    return values


def _same(one: Any, other: Any) -> bool:
    """As JSON, in which 1 and true differ."""
    return one is other or canonical_json(one) == canonical_json(other)


def _stored(tx: Tx, values: Values | None) -> str | None:
    if not values:
        return None
    if len(document := to_json(values)) > _LONGEST_VALUE:
        document = to_json({key: _bounded(value) for key, value in values.items()})
    return to_json(masked(tx, document)) if vault_of(tx).masks_anything else document


def _bounded(value: Any) -> Any:
    size = len(to_json(value))
    return value if size <= _LONGEST_VALUE else f"({size:,} characters, with the digest {digest(value, size=6)})"
