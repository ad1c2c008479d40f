"""Column types and index shapes that behave alike on every database.

They name no class or option of a dialect, which would have every process import all three.
"""

from typing import Any

from sqlalchemy import Index, LargeBinary, String, Text
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateIndex

# SQLite stores such a table in its primary key, which saves a tree per insert.
CLUSTERED: dict[str, Any] = {"sqlite_with_rowid": False}


class LongText(Text):
    pass


@compiles(LongText, "mysql")
def _compile_text(*_details: Any, **_options: Any) -> str:
    return "LONGTEXT CHARACTER SET utf8mb4"


class LongBytes(LargeBinary):
    pass


@compiles(LongBytes, "mysql")
def _compile_bytes(*_details: Any, **_options: Any) -> str:
    return "LONGBLOB"


class _MySqlKey(String):
    pass


@compiles(_MySqlKey)
def _compile_key(key: _MySqlKey, compiler: Any, **_options: Any) -> str:
    # utf8mb4_bin, the one that both have, takes "a" and "a " for the same key.
    collation = "utf8mb4_nopad_bin" if compiler.dialect.is_mariadb else "utf8mb4_0900_bin"
    return f"VARCHAR({key.length}) CHARACTER SET utf8mb4 COLLATE {collation}"


def key_type(length: int) -> String:
    """Text that is compared and sorted byte by byte."""
    return (
        String(length)
        .with_variant(String(length, collation="C"), "postgresql")
        .with_variant(_MySqlKey(length), "mysql")
    )


def only(where: str) -> dict[str, Any]:
    """Index options that leave other rows out. MySQL has no such thing, and indexes them all."""
    return {"info": {"onbeat_where": where}}


@compiles(CreateIndex, "sqlite", "postgresql")
def _compile_index(create: CreateIndex, compiler: Any, **options: Any) -> str:
    sql: str = compiler.visit_create_index(create, **options)
    return f"{sql} WHERE {where}" if (where := create.element.info.get("onbeat_where")) else sql


def sparse_index(name: str, first: str, *rest: str) -> Index:
    return Index(name, first, *rest, **only(f"{first} IS NOT NULL"))


def live_index(name: str, column: str) -> Index:
    """Finds unfinished runs by `column` without growing with history."""
    return Index(name, "finished_at", column, **only(f"finished_at IS NULL AND {column} IS NOT NULL"))
