"""Short ways to make tables and indexes. MySQL cannot roll DDL back, so each of them can be repeated."""

from typing import Any

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, inspect

from onbeat.storage.columns import LongBytes, LongText, key_type

_TYPES: dict[str, Any] = {
    "id": key_type(40),
    "name": key_type(320),
    "path": key_type(700),
    "number": BigInteger,
    "flag": Boolean,
    "text": LongText,
    "bytes": LongBytes,
}


def create_table(name: str, key: str, columns: str, **options: Any) -> None:
    """Columns are `name:type`, with `?` if nullable."""
    made: list[Column[Any]] = []
    for spec in f"{key} {columns}".split():
        label, kind = spec.split(":")
        primary = spec in key.split()
        made.append(
            Column(label, _TYPES[kind.rstrip("?")], primary_key=primary, nullable="?" in kind, autoincrement=False)
        )
    op.create_table(f"onbeat_{name}", *made, if_not_exists=True, **options)


def create_index(name: str, on: str, columns: str, **options: Any) -> None:
    if not inspect(op.get_bind()).has_index(f"onbeat_{on}", f"onbeat_{name}"):
        op.create_index(f"onbeat_{name}", f"onbeat_{on}", columns.split(), **options)


def add_column(on: str, spec: str) -> None:
    label, kind = spec.split(":")
    if label not in {column["name"] for column in inspect(op.get_bind()).get_columns(f"onbeat_{on}")}:
        op.add_column(f"onbeat_{on}", Column(label, _TYPES[kind.rstrip("?")]))
