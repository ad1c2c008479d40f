"""Finds what belongs to a run's steps. That of a reused step is under the run that executed it."""

from typing import Any

from sqlalchemy import ColumnElement, exists, select

from onbeat.storage.tables import runs, steps
from onbeat.storage.transaction import Tx


def rows_of_run(
    tx: Tx, table: Any, run_id: str, step: str | None = None, item: int | None = None
) -> list[ColumnElement[bool]]:
    """Conditions on a table of logs or artifacts: one for each run that executed some of the steps, oldest first."""
    reused = select(steps.c.reused_from).where(steps.c.run_id == run_id, steps.c.reused_from.is_not(None))
    earlier = tx.scalars(reused.distinct())
    if len(earlier) > 1:
        earlier = tx.scalars(select(runs.c.id).where(runs.c.id.in_(earlier)).order_by(runs.c.serial))
    same_step = steps.c.run_id == run_id, steps.c.step == table.c.step, steps.c.item == table.c.item
    found = [(table.c.run_id == each) & exists().where(*same_step, steps.c.reused_from == each) for each in earlier]
    return [narrowed(condition, table, step, item) for condition in (*found, table.c.run_id == run_id)]


def narrowed(condition: ColumnElement[bool], table: Any, step: str | None, item: int | None) -> ColumnElement[bool]:
    for column, value in ((table.c.step, step), (table.c.item, item)):
        if value is not None:
            condition &= column == value
    return condition
