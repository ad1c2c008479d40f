"""One turn's share of an apply."""

from collections.abc import Callable, Collection
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from onbeat.audit.recording import record_change
from onbeat.core.errors import Conflict
from onbeat.core.names import check_name
from onbeat.core.values import from_json
from onbeat.engine.events.handlers import all_handlers
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.schedules.sources.file_sync import ScheduleEdit, write_schedules
from onbeat.schedules.sources.plans import rows_for
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert, Prepared, columns_of
from onbeat.storage.tables import applied
from onbeat.storage.transaction import Tx
from onbeat.workflows.stored_graphs import EncodedGraph
from onbeat.workflows.versions import Workflows

_ROWS_PER_DELETED_WORKFLOW = 25  # each takes round trips of its own


class AppliedRow(Struct, frozen=True):
    subject: str
    name: str
    source: str
    content: str
    scheduled: bool


APPLIED_ROWS = Prepared(select(*columns_of(AppliedRow, applied)), AppliedRow)
_SIGNALS = Prepared(
    APPLIED_ROWS.statement.where(applied.c.subject == "signal", among(applied.c.name, "names")), AppliedRow
)
_INSERT, _DELETE = Insert(applied), Delete(applied)


class Write(Struct):
    """Stores or deletes a var, a calendar or a handler."""

    work: Callable[[Tx], None]
    rows: int


class DefinitionEdit(Struct):
    row: AppliedRow
    graph: EncodedGraph | None = None  # to publish
    is_removed: bool = False
    is_needed: bool = False  # it then stays, as a workflow that no file defines
    write: Write | None = None

    @property
    def is_for_schedules(self) -> bool:
        """Whether schedules may need it, and so it is written before them."""
        return self.row.subject in ("var", "calendar") and not self.is_removed

    @property
    def rows(self) -> int:
        if self.write:
            return self.write.rows
        if self.is_removed and self.row.subject == "workflow":
            return _ROWS_PER_DELETED_WORKFLOW
        return 2 * rows_for(self.graph.document if self.graph else self.row.content)


Edit = DefinitionEdit | ScheduleEdit


def forget_workflow(tx: Tx, name: str) -> None:
    """A deleted workflow is new to the next apply."""
    tx.write_many(_DELETE, [("workflow", name)])


def refuse_if_applied(tx: Tx, subject: str, name: str, verb: str) -> None:
    is_it = applied.c.subject == subject, applied.c.name == check_name(name, f"{subject} name")
    if source := tx.scalar(select(applied.c.source).where(*is_it)):
        raise Conflict(
            f"{subject} {name} is defined in {source}; {verb} it there and run `onbeat apply`", code="file_defined"
        )


def write_edits(edits: list[Edit], leaving: Collection[str], tx: Tx) -> None:
    workflows = tx.service(Workflows)
    definitions = [edit for edit in edits if isinstance(edit, DefinitionEdit)]
    graphs = {edit.row.name: edit.graph for edit in definitions if edit.graph}
    workflows.store_many(tx, graphs, publish=True)
    _record_signals(tx, [edit for edit in definitions if edit.row.subject == "signal"])
    tx.save(_DELETE, [edit.row for edit in definitions])
    tx.save(_INSERT, [edit.row for edit in definitions if not edit.is_removed])
    for write in (edit.write for edit in definitions if edit.write and edit.is_for_schedules):
        write.work(tx)
    write_schedules(tx, [edit for edit in edits if isinstance(edit, ScheduleEdit)], leaving)
    for write in (edit.write for edit in definitions if edit.write and not edit.is_for_schedules):
        write.work(tx)
    unneeded = (edit.row for edit in definitions if edit.is_removed and not edit.is_needed)
    removed = [row.name for row in unneeded if row.subject == "workflow"]
    workflows.delete_many(tx, [name for name in workflows.existing(tx, removed) if not _is_in_use(tx, name)])


def _record_signals(tx: Tx, edits: list[DefinitionEdit]) -> None:
    def values(row: AppliedRow) -> dict[str, Any]:
        return {**from_json(row.content), "source": row.source}

    stored = tx.rows(_SIGNALS, names=[edit.row.name for edit in edits]) if edits else ()
    before = {row.name: values(row) for row in stored}
    for edit in edits:
        record_change(
            tx, "signal", edit.row.name, before.get(edit.row.name), None if edit.is_removed else values(edit.row)
        )


def _is_in_use(tx: Tx, workflow: str) -> bool:
    """It may have come into use since the plan was made."""
    is_handled = any(each.body.kind in WORKFLOW_KINDS and each.body.target == workflow for each in all_handlers(tx))
    return is_handled or bool(Schedules.of(tx).page(Filter(target=workflow, kinds=WORKFLOW_KINDS), None, 1))
