"""MySQL and MariaDB, through PyMySQL and its asynchronous twin."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Engine, String, create_engine
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.types import TypeEngine

from onbeat.core.errors import Invalid, Unavailable
from onbeat.core.values import to_json
from onbeat.storage.address import Address, require_extra
from onbeat.storage.backends.base import (
    FROZEN_SECONDS,
    LOCK_WAIT_SECONDS,
    Server,
    json_arrays,
    on_connect,
    require_version,
)
from onbeat.storage.bulk import Bulk, Delete, Insert, Rows
from onbeat.storage.columns import LongText

_DRIVER_OPTIONS = {"charset": "utf8mb4", "connect_timeout": 5}
_MIGRATIONS = "CONCAT('onbeat.', SHA2(DATABASE(), 224))"  # named locks are server-wide, and 64 long at most
_SMALLEST_PACKET = 16 << 20
_LARGEST_ARRAY = 2 << 20  # characters, of up to four bytes each
_JSON_TABLE_PROBE = """SELECT * FROM JSON_TABLE(%s, '$' COLUMNS (
    a BIGINT PATH '$[0]', b BIGINT PATH '$[1]', c LONGTEXT PATH '$[2]', d LONGTEXT PATH '$[3]')) AS given"""


class MySql(Server):
    def __init__(self, address: Address) -> None:
        require_extra("mysql", "pymysql", "aiomysql")
        super().__init__(address)
        if not self.url.database:
            raise Invalid(f"ONBEAT_DB names no database; write it as {str(address).rstrip('/')}/onbeat")
        self._options = self.unless_in_url(_DRIVER_OPTIONS)
        self._has_json_table = False

    def writing_engine(self) -> Engine:
        engine = create_engine(
            self.url.set(drivername="mysql+pymysql"),
            connect_args={**self._options, "read_timeout": 6 * LOCK_WAIT_SECONDS},
            isolation_level="READ COMMITTED",
            pool_pre_ping=True,
        )
        on_connect(
            engine,
            f"SET SESSION wait_timeout = {FROZEN_SECONDS}, innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}",
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', default_storage_engine = InnoDB",
        )
        return engine

    def reading_engine(self) -> AsyncEngine:
        return create_async_engine(
            self.url.set(drivername="mysql+aiomysql"),
            connect_args=self._options,
            isolation_level="REPEATABLE READ",
            pool_pre_ping=True,
        )

    def check_server(self, connection: Connection) -> None:
        found = connection.dialect.server_version_info
        if getattr(connection.dialect, "is_mariadb", False):
            require_version("MariaDB", found, (10, 6))
        else:
            require_version("MySQL", found, (8, 0, 17))  # the first with a binary collation that does not pad
        if connection.exec_driver_sql("SELECT @@max_allowed_packet").scalar_one() < _SMALLEST_PACKET:
            raise Invalid(f"{self.describe()} cannot take large values; set max_allowed_packet to 16M or more")
        # Early releases of JSON_TABLE got nulls and escapes wrong. There, updates are sent row by row.
        sample = (None, True, None, '"\\\n')
        self._has_json_table = connection.exec_driver_sql(_JSON_TABLE_PROBE, (to_json(sample),)).one() == sample

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        with connection.begin():
            if not connection.exec_driver_sql(f"SELECT GET_LOCK({_MIGRATIONS}, 100)").scalar():
                raise Unavailable("another process is still migrating the database; try again when it has finished")
        try:
            with connection.begin():
                yield
        finally:
            with connection.begin():
                connection.exec_driver_sql(f"SELECT RELEASE_LOCK({_MIGRATIONS})")

    def compile_bulk(self, connection: Connection, bulk: Bulk) -> str:
        if not self._joins_json(bulk):
            return super().compile_bulk(connection, bulk).replace("?", "%s")
        quote, table = connection.dialect.identifier_preparer.quote, bulk.table.name
        columns = list(enumerate(bulk.values + bulk.keys))
        cells = ", ".join(
            f"c{at} {_cell_type(column).compile(connection.dialect)} PATH '$[{at}]'" for at, column in columns
        )
        pairs = [f"{table}.{quote(column.name)} = given.c{at}" for at, column in columns]
        joined = (
            f"JSON_TABLE(%s, '$[*]' COLUMNS ({cells})) AS given "
            f"STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {' AND '.join(pairs[len(bulk.values) :])}"
        )
        if isinstance(bulk, Delete):
            return f"DELETE {table} FROM {joined}"
        return f"UPDATE {joined} SET {', '.join(pairs[: len(bulk.values)])}"

    def bulk_parameters(self, bulk: Bulk, rows: Rows) -> Iterator[Any]:
        return json_arrays(rows, _LARGEST_ARRAY) if self._joins_json(bulk) else super().bulk_parameters(bulk, rows)

    def _joins_json(self, bulk: Bulk) -> bool:
        """The driver itself gathers the rows of an insert into few statements."""
        return self._has_json_table and not isinstance(bulk, Insert)


def _cell_type(column: Column[Any]) -> TypeEngine[Any]:
    """A key has its column's collation. Other text is unbounded, as JSON_TABLE would cut it short in silence."""
    if not isinstance(column.type, String):
        return BigInteger()
    return column.type if column.primary_key else LongText
