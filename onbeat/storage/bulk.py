"""Statements that write many rows at once. Rows are plain tuples."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Column, Table

Rows = Sequence[tuple[Any, ...]]


class Bulk:
    """Compared by identity, so that a backend compiles each one once."""

    def __init__(self, table: Table, values: Sequence[str], keys: Sequence[str]) -> None:
        self.table = table
        self.values: list[Column[Any]] = [table.c[name] for name in values]
        self.keys: list[Column[Any]] = [table.c[name] for name in keys]


class Insert(Bulk):
    """Rows hold every column, in the table's order."""

    def __init__(self, table: Table) -> None:
        super().__init__(table, table.c.keys(), ())


class Update(Bulk):
    """Rows hold the new `values`, then the `keys` that must match."""


class Delete(Bulk):
    """Rows hold a primary key each."""

    def __init__(self, table: Table) -> None:
        super().__init__(table, (), table.primary_key.columns.keys())
