"""One turn's share of an apply."""

from collections.abc import Collection

from msgspec import Struct
from sqlalchemy import select

from onbeat.engine.events.handlers import all_handlers
from onbeat.schedules.sources.file_sync import ScheduleEdit, write_schedules
from onbeat.schedules.sources.plans import rows_for
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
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
_INSERT, _DELETE = Insert(applied), Delete(applied)


class DefinitionEdit(Struct):
    row: AppliedRow
    graph: EncodedGraph | None = None  # to publish
    is_removed: bool = False
    is_needed: bool = False  # it then stays, as a workflow that no file defines

    @property
    def rows(self) -> int:
        if self.is_removed and self.row.subject == "workflow":
            return _ROWS_PER_DELETED_WORKFLOW
        return 2 * rows_for(self.graph.document if self.graph else self.row.content)


Edit = DefinitionEdit | ScheduleEdit


def forget_workflow(tx: Tx, name: str) -> None:
    """A deleted workflow is new to the next apply."""
    tx.write_many(_DELETE, [("workflow", name)])


def write_edits(edits: list[Edit], leaving: Collection[str], tx: Tx) -> None:
    workflows = tx.service(Workflows)
    definitions = [edit for edit in edits if isinstance(edit, DefinitionEdit)]
    graphs = {edit.row.name: edit.graph for edit in definitions if edit.graph}
    workflows.store_many(tx, graphs, publish=True)
    tx.save(_DELETE, [edit.row for edit in definitions])
    tx.save(_INSERT, [edit.row for edit in definitions if not edit.is_removed])
    write_schedules(tx, [edit for edit in edits if isinstance(edit, ScheduleEdit)], leaving)
    unneeded = (edit.row for edit in definitions if edit.is_removed and not edit.is_needed)
    removed = [row.name for row in unneeded if row.subject == "workflow"]
    workflows.delete_many(tx, [name for name in workflows.existing(tx, removed) if not _is_in_use(tx, name)])


def _is_in_use(tx: Tx, workflow: str) -> bool:
    """It may have come into use since the plan was made."""
    return workflow in handled_targets(tx) or bool(Schedules.of(tx).page(Filter(target=workflow), None, 1))


def handled_targets(tx: Tx) -> set[str]:
    return {handler.body.target for handler in all_handlers(tx)}
