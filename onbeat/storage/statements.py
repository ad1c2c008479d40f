"""Statements that are compiled once, and can share a round trip with others."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from operator import attrgetter
from typing import Any

from msgspec import Struct
from sqlalchemy import Alias, Column, ColumnClause, Dialect, Table
from sqlalchemy.sql import visitors

Rows = Sequence[tuple[Any, ...]]


def tables_of(statement: Any) -> frozenset[Table]:
    sources = (each.table if isinstance(each, ColumnClause) else each for each in visitors.iterate(statement))
    named = (source.element if isinstance(source, Alias) else source for source in sources)
    return frozenset(source for source in named if isinstance(source, Table))


def columns_of(kind: type[Struct], table: Table, **fields: str) -> list[Column[Any]]:
    """The columns of `table` in the order of `kind`'s leading fields. `fields` names the field of a column."""
    by_field = {fields.get(column.name, column.name): column for column in table.c}
    return [by_field[field] for field in kind.__struct_fields__[: len(by_field)]]


class Prepared:
    """`make` turns a row's values into a result, after `convert` has been applied to the columns that it names."""

    def __init__(
        self,
        statement: Any,
        make: Callable[..., Any] | None = None,
        convert: Mapping[str, Callable[[Any], Any]] | None = None,
    ) -> None:
        self.statement = statement
        self._make = make
        self._convert = convert or {}
        self._compiled: dict[tuple[str, Any], tuple[Any, dict[str, Any]]] = {}

    def compiled_for(self, dialect: Dialect) -> tuple[Any, dict[str, Any]]:
        """With the parameters that the statement itself gives."""
        server = dialect.name, dialect.server_version_info
        if server not in self._compiled:
            compiled = self.statement.compile(dialect=dialect)
            self._compiled[server] = compiled, compiled.params
        return self._compiled[server]

    @cached_property
    def tables(self) -> frozenset[Table]:
        return tables_of(self.statement)

    def results(self, rows: Sequence[Any]) -> Sequence[Any]:
        if converters := self._converters:
            rows = list(map(list, rows))
            for position, convert in converters:
                for row in rows:
                    row[position] = convert(row[position])
        return [self._make(*row) for row in rows] if self._make else rows

    @cached_property
    def _converters(self) -> list[tuple[int, Callable[[Any], Any]]]:
        columns = self.statement.exported_columns
        # Only PostgreSQL's driver knows a flag from a number.
        convert = {column.key: bool for column in columns if column.type.python_type is bool} | dict(self._convert)
        return [(position, convert[column.key]) for position, column in enumerate(columns) if column.key in convert]


class Bulk:
    """Writes many rows at once. A row holds the `values`, then the `keys` that must match."""

    def __init__(self, table: Table, values: Sequence[str], keys: Sequence[str], fields: Mapping[str, str]) -> None:
        self.table = table
        self.values: list[Column[Any]] = [table.c[name] for name in values]
        self.keys: list[Column[Any]] = [table.c[name] for name in keys]
        names = [fields.get(name, name) for name in values] + list(keys)
        self._cells = attrgetter(*names)
        self._is_single = len(names) == 1
        self._shapes: dict[tuple[bool, ...], Shape] = {}

    def by_column(self, rows: Rows) -> tuple["Shape", list[Sequence[Any]]]:
        """Most columns of a batch are null in every row, and those are not sent."""
        columns = list(zip(*rows, strict=True))
        is_given = tuple([column[0] is not None or column.count(None) < len(rows) for column in columns])
        if is_given not in self._shapes:
            values = list(compress(self.values, is_given))
            nulls = [column for column, given in zip(self.values, is_given, strict=False) if not given]
            self._shapes[is_given] = Shape(type(self), self.table, values, nulls, self.keys)
        return self._shapes[is_given], list(compress(columns, is_given))

    def rows_of(self, objects: Iterable[Any]) -> Rows:
        """From the attributes that are named as the columns are, or as `fields` said."""
        cells = map(self._cells, objects)
        return list(zip(cells) if self._is_single else cells)


class Shape(Struct, eq=False):
    """A bulk statement as one batch needs it. Its columns are the `values`, then the `keys`."""

    kind: type[Bulk]
    table: Table
    values: list[Column[Any]]
    nulls: list[Column[Any]]
    keys: list[Column[Any]]


class Insert(Bulk):
    def __init__(self, table: Table, **fields: str) -> None:
        super().__init__(table, table.c.keys(), (), fields)


class Update(Bulk):
    """By default it matches the primary key, and sets every other column."""

    def __init__(self, table: Table, values: Sequence[str] = (), keys: Sequence[str] = (), **fields: str) -> None:
        others = [column.name for column in table.c if not column.primary_key]
        super().__init__(table, values or others, keys or table.primary_key.columns.keys(), fields)


class Delete(Bulk):
    def __init__(self, table: Table) -> None:
        super().__init__(table, (), table.primary_key.columns.keys(), {})
