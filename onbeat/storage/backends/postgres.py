"""PostgreSQL, through psycopg."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Boolean, Column, Connection, Engine, LargeBinary, String, create_engine
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from onbeat.core.errors import Invalid
from onbeat.storage.address import Address, require_extra
from onbeat.storage.backends.base import (
    FROZEN_SECONDS,
    LOCK_WAIT_SECONDS,
    Command,
    Server,
    json_arrays,
    on_connect,
    require_version,
)
from onbeat.storage.statements import Bulk, Delete, Insert, Rows

_DRIVER_OPTIONS = {
    "connect_timeout": 5,
    "client_encoding": "utf8",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
    "application_name": "onbeat",
}
_LARGEST_ARRAY = 16 << 20  # characters; a jsonb value ends at 256 MiB


class Postgres(Server):
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    can_notify = True

    def __init__(self, address: Address) -> None:
        require_extra("postgres", "psycopg")
        super().__init__(address)
        self._driver_url = self.url.set(drivername="postgresql+psycopg")
        self._options = self.unless_in_url(_DRIVER_OPTIONS)

    def writing_engine(self) -> Engine:
        engine = create_engine(self._driver_url, connect_args=self._options, isolation_level="AUTOCOMMIT")
        on_connect(
            engine,
            f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'",
            f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'",
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            # Tables grow faster than their statistics, and every statement here has an index.
            "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off",
            "SET enable_mergejoin = off; SET jit = off",
        )
        return engine

    def reading_engine(self) -> AsyncEngine:
        return create_async_engine(
            self._driver_url,
            connect_args=self._options,
            isolation_level="REPEATABLE READ",
            pool_pre_ping=True,
        )

    def check_server(self, connection: Connection) -> None:
        require_version("PostgreSQL", connection.dialect.server_version_info, (13,))
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise Invalid(f"{self.describe()} is encoded in {encoding}; use a database created with ENCODING 'UTF8'")

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        with super().migration_lock(connection):
            connection.exec_driver_sql("SELECT pg_advisory_xact_lock(hashtext('onbeat migrations'))")
            yield

    def notification(self, instance_id: str, message: str) -> Command:
        return Command("SELECT pg_notify(%s, %s)", (instance_id, message))

    def cursor(self, driver_connection: Any) -> Any:
        from psycopg import ClientCursor

        return ClientCursor(driver_connection)

    def listen(self, driver_connection: Any, instance_id: str) -> None:
        driver_connection.execute(f'LISTEN "{instance_id}"')

    def wait_for_messages(self, driver_connection: Any, seconds: float) -> list[str]:
        return [each.payload for each in driver_connection.notifies(timeout=seconds, stop_after=1)]

    def compile_bulk(self, connection: Connection, bulk: Bulk) -> str:
        """All rows travel as one JSON array, so that a batch is one statement."""
        quote = connection.dialect.identifier_preparer.quote
        cells = [_cell(position, column) for position, column in enumerate(bulk.values + bulk.keys)]
        pairs = [f"{quote(column.name)} = {cell}" for column, cell in zip(bulk.values + bulk.keys, cells, strict=True)]
        rows = "jsonb_array_elements(CAST(%s AS jsonb)) AS given(cells)"
        table = bulk.table.name
        if isinstance(bulk, Insert):
            names = ", ".join(quote(column.name) for column in bulk.values)
            return f"INSERT INTO {table} ({names}) SELECT {', '.join(cells)} FROM {rows}"
        # Each row is looked up by itself. Left to join, the planner scans a table that was empty when it last looked.
        place = f"(SELECT ctid FROM {table} WHERE {' AND '.join(pairs[len(bulk.values) :])})"
        if isinstance(bulk, Delete):
            return f"DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT {place} FROM {rows}))"
        found = f"(SELECT cells, {place} AS row_at FROM {rows} OFFSET 0) AS found"
        return f"UPDATE {table} SET {', '.join(pairs[: len(bulk.values)])} FROM {found} WHERE {table}.ctid = row_at"

    def bulk_executions(self, sql: str, bulk: Bulk, rows: Rows) -> list[Command]:
        return [Command(sql, array) for array in json_arrays(rows, _LARGEST_ARRAY)]


def _cell(position: int, column: Column[Any]) -> str:
    if isinstance(column.type, String):
        return f"(cells ->> {position})"
    if isinstance(column.type, LargeBinary):
        return f"decode(cells ->> {position}, 'base64')"
    return f"CAST(cells ->> {position} AS {'boolean' if isinstance(column.type, Boolean) else 'bigint'})"
