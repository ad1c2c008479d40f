"""The few SQL expressions that each database spells differently."""

import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Dialect,
    Select,
    Table,
    TypeDecorator,
    Update,
    any_,
    bindparam,
    func,
    literal_column,
    select,
    tuple_,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement
from sqlalchemy.types import NullType

from onbeat.core.values import to_json


class _List(TypeDecorator[Any]):
    impl = NullType
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return to_json(value)


class _Among(FunctionElement[Any]):
    inherit_cache = True


def among(column: ColumnElement[Any], name: str) -> ColumnElement[Any]:
    """`column IN` the list of strings passed as `name`, with no limit on its length."""
    return _Among(column, bindparam(name, type_=_List()), column.in_(bindparam(name, expanding=True)))


@compiles(_Among)
def _compile_among(element: _Among, compiler: SQLCompiler, **options: Any) -> str:
    column, json_list, spelled_out = element.clauses
    if compiler.dialect.name == "mysql":
        return compiler.process(spelled_out, **options)
    return {
        "sqlite": "{} IN (SELECT value FROM json_each({}))",
        "postgresql": "{} = ANY(ARRAY(SELECT jsonb_array_elements_text(CAST({} AS jsonb))))",
    }[compiler.dialect.name].format(compiler.process(column, **options), compiler.process(json_list, **options))


def earliest(column: ColumnElement[Any]) -> Select[Any]:
    """The least value of a sparse index. MariaDB would answer `MIN ... IS NOT NULL` by reading all of it."""
    return select(column).where(column.is_not(None)).order_by(column).limit(1)


class DatabaseNow(FunctionElement[int]):
    """The database's own clock, which every machine agrees on."""

    type = BigInteger()
    inherit_cache = True


@compiles(DatabaseNow)
def _compile_now(_element: DatabaseNow, compiler: SQLCompiler, **_options: Any) -> str:
    return {
        "sqlite": "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)",
        "postgresql": "CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS bigint)",
        "mysql": "TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(3)) DIV 1000",
    }[compiler.dialect.name]


def update_first(dialect: str, table: Table, first: Select[Any]) -> Update:
    """An update of the rows that `first` selects from `table`, less those that others have locked."""
    key = list(table.primary_key)
    first = first.with_for_update(skip_locked=True)
    if dialect == "postgresql":
        # As an array it is evaluated once. In a join, the limit might be applied again for each row.
        place: Any = literal_column("ctid")
        places = first.with_only_columns(place, maintain_column_froms=True).correlate(None).scalar_subquery()
        return table.update().where(place == any_(func.array(places)))
    first = first.with_only_columns(*key).correlate(None)
    if dialect == "sqlite":
        return table.update().where(tuple_(*key).in_(first))
    chosen = first.subquery("chosen")
    return _UpdateByKey(table).where(*(column == chosen.c[column.name] for column in key))


class _UpdateByKey(Update):
    inherit_cache = True


@compiles(_UpdateByKey)
def _compile_update_by_key(element: _UpdateByKey, compiler: SQLCompiler, **options: Any) -> str:
    """Left to choose, MySQL scans a small table and waits at every locked row. SQLAlchemy cannot spell this join."""
    sql = compiler.visit_update(element, **options)
    return re.sub(r"(?s)^UPDATE (\w+), (.+? AS chosen)", r"UPDATE \2 STRAIGHT_JOIN \1 FORCE INDEX (PRIMARY)", sql)


def least_of_each(dialect: str, group: Column[Any], value: Column[Any], *conditions: Any, most: int) -> Select[Any]:
    """The first values of `group` above the parameter `after`, each with its least `value`.

    It hops along their index, so the cost does not grow with the rows.
    """
    after = bindparam("after", "", type_=group.type)
    if dialect == "mysql":
        found = select(group, func.min(value)).where(*conditions, group > after)
        return found.group_by(group).order_by(group).limit(most)

    def first(column: Column[Any], condition: Any) -> Any:
        return select(column).where(*conditions, condition).order_by(column).limit(1).scalar_subquery()

    groups = select(first(group, group > after).label("name")).cte("hops", recursive=True)
    groups = groups.union_all(select(first(group, group > groups.c.name)).where(groups.c.name.is_not(None)))
    return select(groups.c.name, first(value, group == groups.c.name)).where(groups.c.name.is_not(None)).limit(most)
