"""Column types and index shapes that behave alike on every database."""

from typing import Any

from sqlalchemy import Index, LargeBinary, String, Text, text
from sqlalchemy.dialects.mysql import LONGBLOB, LONGTEXT
from sqlalchemy.ext.compiler import compiles

LongText = Text().with_variant(LONGTEXT(charset="utf8mb4"), "mysql")
LongBytes = LargeBinary().with_variant(LONGBLOB(), "mysql")
# SQLite stores such a table in its primary key, which saves a tree per insert.
CLUSTERED: dict[str, Any] = {"sqlite_with_rowid": False}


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
    return {"sqlite_where": text(where), "postgresql_where": text(where)}


def sparse_index(name: str, first: str, *rest: str) -> Index:
    return Index(name, first, *rest, **only(f"{first} IS NOT NULL"))


def live_index(name: str, column: str) -> Index:
    """Finds unfinished runs by `column` without growing with history."""
    return Index(name, "finished_at", column, **only(f"finished_at IS NULL AND {column} IS NOT NULL"))
