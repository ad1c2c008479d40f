"""MySQL and MariaDB, through PyMySQL and its asynchronous twin."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Engine, String, create_engine, event, make_url
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine
from sqlalchemy.types import TypeEngine

from onbeat.core.batches import batches_by_weight
from onbeat.core.errors import Invalid, Unavailable
from onbeat.core.extras import require_extra
from onbeat.core.values import to_json
from onbeat.storage.address import Address
from onbeat.storage.backends.base import FROZEN_SECONDS, LOCK_WAIT_SECONDS, Command, Server, on_connect, require_version
from onbeat.storage.backends.mysql_tls import is_tls_option, read_tls
from onbeat.storage.columns import LongText
from onbeat.storage.statements import Delete, Insert, Shape

_DRIVER_OPTIONS = {"charset": "utf8mb4", "connect_timeout": 5}
_PYMYSQL_ONLY = ("read_timeout", "write_timeout")
_MIGRATIONS = "CONCAT('onbeat.', SHA2(DATABASE(), 224))"  # named locks are server-wide, and 64 long at most
_SMALLEST_PACKET = 16 << 20
_LARGEST_ARRAY = 2 << 20  # characters, of up to six bytes each when escaped
_JSON_TABLE_PROBE = """SELECT * FROM JSON_TABLE(%s, '$' COLUMNS (
    a BIGINT PATH '$[0]', b BIGINT PATH '$[1]', c LONGTEXT PATH '$[2]', d LONGTEXT PATH '$[3]')) AS given"""


class MySql(Server):
    def __init__(self, address: Address) -> None:
        require_extra("mysql", "pymysql", "aiomysql")
        super().__init__(address)
        self._tls = read_tls(address.options)
        self._uses_tls = self._tls.is_required
        self._url = make_url(address.for_driver()).difference_update_query(filter(is_tls_option, address.options))
        if not self._url.database:
            raise Invalid(f"ONBEAT_DB names no database; write it as {str(address).rstrip('/')}/onbeat")
        self._options = {name: value for name, value in _DRIVER_OPTIONS.items() if name not in address.options}
        self._has_json_table = False
        self._bulk_sql = cache(self._compile_join)

    def writing_engine(self) -> Engine:
        from pymysql.constants import CLIENT  # type: ignore[import-untyped]

        flags = CLIENT.MULTI_STATEMENTS | CLIENT.FOUND_ROWS
        read_timeout = int(self._address.options.get("read_timeout", 6 * LOCK_WAIT_SECONDS))
        # Given no context, PyMySQL uses TLS if the server offers it.
        tls = {"ssl": self._tls.context} if self._tls.is_required else {"ssl_disabled": self._tls.context is None}
        engine = create_engine(
            self._url.set(drivername="mysql+pymysql"),
            connect_args={**self._options, **tls, "read_timeout": read_timeout, "client_flag": flags},
            isolation_level="AUTOCOMMIT",
            pool_pre_ping=True,
        )
        on_connect(
            engine,
            "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
            f"SET SESSION wait_timeout = {FROZEN_SECONDS}, innodb_lock_wait_timeout = {LOCK_WAIT_SECONDS}",
            "SET SESSION sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', default_storage_engine = InnoDB",
        )
        return engine

    def reading_engine(self) -> AsyncEngine:
        engine = create_async_engine(
            self._url.set(drivername="mysql+aiomysql").difference_update_query(_PYMYSQL_ONLY),
            connect_args=self._options,
            isolation_level="REPEATABLE READ",
            pool_pre_ping=True,
        )

        @event.listens_for(engine.sync_engine, "do_connect")
        def follow_writer(_dialect: Any, _record: Any, _arguments: Any, options: dict[str, Any]) -> None:
            options["ssl"] = self._tls.context if self._uses_tls else None

        @event.listens_for(engine.sync_engine, "connect", insert=True)
        def require_tls(connection: Any, _record: Any) -> None:
            # aiomysql goes on in the clear if the server offers nothing else.
            if self._tls.is_required and not _offers_tls(connection.driver_connection):
                raise Unavailable(f"cannot use the database {self.describe()}: it no longer offers TLS")

        return engine

    def check_server(self, connection: Connection) -> None:
        self._uses_tls = _offers_tls(connection.connection.driver_connection)
        self._dialect = connection.dialect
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
    def migration_lock(self, connection: Connection) -> Iterator[bool]:
        yield (is_held := bool(connection.exec_driver_sql(f"SELECT GET_LOCK({_MIGRATIONS}, 0)").scalar()))
        if is_held:
            connection.exec_driver_sql(f"SELECT RELEASE_LOCK({_MIGRATIONS})")

    def quoted(self, column: Column[Any]) -> str:
        return f"`{column.name}`"

    def bulk_commands(self, shape: Shape, columns: list[Sequence[Any]]) -> list[Command]:
        packets = batches_by_weight(zip(*columns, strict=True), _size, _LARGEST_ARRAY)
        if shape.kind is Insert:
            sql, row = f"{self.insert_into(shape)} VALUES ", f"({','.join(['%s'] * len(columns))})"
            return [Command(sql + ",".join([row] * len(rows)), list(chain(*rows))) for rows in packets]
        if self._has_json_table:
            return [Command(self._bulk_sql(shape), (to_json(rows),)) for rows in packets]
        changes, matching = self.assignments(shape, ["%s"] * len(columns))
        change = (
            f"DELETE FROM {shape.table.name}" if shape.kind is Delete else f"UPDATE {shape.table.name} SET {changes}"
        )
        return [Command(f"{change} WHERE {matching}", row) for row in chain(*packets)]

    def _compile_join(self, shape: Shape) -> str:
        table, columns = shape.table.name, list(enumerate(shape.values + shape.keys))
        cells = ", ".join(f"c{at} {_cell_type(column).compile(self._dialect)} PATH '$[{at}]'" for at, column in columns)
        changes, matching = self.assignments(shape, [f"given.c{at}" for at, _ in columns], f"{table}.")
        joined = (
            f"JSON_TABLE(%s, '$[*]' COLUMNS ({cells})) AS given "
            f"STRAIGHT_JOIN {table} FORCE INDEX (PRIMARY) ON {matching}"
        )
        return f"DELETE {table} FROM {joined}" if shape.kind is Delete else f"UPDATE {joined} SET {changes}"


def _offers_tls(driver_connection: Any) -> bool:
    from pymysql.constants import CLIENT

    return bool(driver_connection.server_capabilities & CLIENT.SSL)


def _size(row: tuple[Any, ...]) -> int:
    return sum(len(cell) if isinstance(cell, str | bytes) else 20 for cell in row)


def _cell_type(column: Column[Any]) -> TypeEngine[Any]:
    """A key has its column's collation. Other text is unbounded, as JSON_TABLE would cut it short in silence."""
    if not isinstance(column.type, String):
        return BigInteger()
    return column.type if column.primary_key else LongText()
