"""PostgreSQL, through psycopg."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Boolean, Column, Connection, Engine, LargeBinary, String, create_engine
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from onbeat.core.errors import Invalid
from onbeat.core.values import to_json
from onbeat.storage.address import Address, require_extra
from onbeat.storage.backends.base import FROZEN_SECONDS, LOCK_WAIT_SECONDS, Command, Server, on_connect, require_version
from onbeat.storage.statements import Delete, Insert, Shape

_DRIVER_OPTIONS = {
    "connect_timeout": 5,
    "client_encoding": "utf8",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
    "application_name": "onbeat",
}
_MOST_PREPARED = 500
_MIGRATIONS = "hashtext('onbeat migrations')"
_LARGEST_ARRAY = 16 << 20  # characters in one statement


class Postgres(Server):
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    can_notify = True

    def __init__(self, address: Address) -> None:
        require_extra("postgres", "psycopg")
        super().__init__(address)
        self._driver_url = self.url.set(drivername="postgresql+psycopg")
        self._options = self.unless_in_url(_DRIVER_OPTIONS)
        self._executions: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()  # by connection, then by SQL
        self._numbers = count()
        self._bulk_sql = lru_cache(maxsize=1024)(self._compile_bulk)

    def writing_engine(self) -> Engine:
        # If psycopg had prepared anything itself, it would answer a rollback by dropping every prepared statement.
        options = {**self._options, "prepare_threshold": None}
        engine = create_engine(self._driver_url, connect_args=options, isolation_level="AUTOCOMMIT")
        on_connect(
            engine,
            f"SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s'",
            f"SET lock_timeout = '{LOCK_WAIT_SECONDS}s'",
            "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
            # Tables grow faster than their statistics, and every statement here has an index.
            "SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off",
            "SET enable_mergejoin = off; SET jit = off; SET plan_cache_mode = force_generic_plan",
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
    def migration_lock(self, connection: Connection) -> Iterator[bool]:
        yield (is_held := bool(connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({_MIGRATIONS})").scalar()))
        if is_held:
            connection.exec_driver_sql(f"SELECT pg_advisory_unlock({_MIGRATIONS})")

    def notification(self, instance_id: str, message: str) -> Command:
        return Command("SELECT pg_notify(%s, %s)", (instance_id, message))

    def execute(self, driver_connection: Any, commands: list[Command]) -> None:
        """Planning a statement costs more than a few rows do, so each is prepared once for the connection."""
        known = self._executions.setdefault(driver_connection, {})
        new: dict[str, str] = {}
        preparations: list[Command] = []
        for command in commands:
            if not isinstance(command.parameters, dict):
                continue
            sql = command.sql
            if sql not in known and sql not in new and len(known) < _MOST_PREPARED:
                preparation, new[sql] = _prepare(f"onbeat_{next(self._numbers)}", sql)
                preparations.append(preparation)
            command.sql = known.get(sql) or new.get(sql, sql)
        first = commands[0].sql == self.begin  # it sets the isolation level, which must precede any other statement
        super().execute(driver_connection, [*commands[:first], *preparations, *commands[first:]])
        known |= new

    def cursor(self, driver_connection: Any) -> Any:
        from psycopg import ClientCursor

        return ClientCursor(driver_connection)

    def listen(self, driver_connection: Any, instance_id: str) -> None:
        driver_connection.execute(f'LISTEN "{instance_id}"')

    def wait_for_messages(self, driver_connection: Any, seconds: float) -> list[str]:
        return [each.payload for each in driver_connection.notifies(timeout=seconds, stop_after=1)]

    def bulk_commands(self, shape: Shape, columns: list[Sequence[Any]]) -> list[Command]:
        """Each column travels as one JSON array, or as one value if that is all it holds."""
        length = len(columns[0])
        varies = tuple([column.count(column[0]) < length for column in columns[:-1]] + [True])
        cells = [to_json(column) if vary else column[0] for column, vary in zip(columns, varies, strict=True)]
        if length > 1 and sum(len(cell) for cell in cells if type(cell) is str) > _LARGEST_ARRAY:
            del cells
            halves = (slice(length // 2), slice(length // 2, None))
            return [each for half in halves for each in self.bulk_commands(shape, [column[half] for column in columns])]
        return [Command(self._bulk_sql(shape, varies), {f"c{at}": cell for at, cell in enumerate(cells)})]

    def _compile_bulk(self, shape: Shape, varies: tuple[bool, ...]) -> str:
        columns, table = shape.values + shape.keys, shape.table.name
        cells = [_cell(f"c{at}", column, varies[at]) for at, column in enumerate(columns)]
        names = [f"c{at}" for at, vary in enumerate(varies) if vary]
        arrays = ", ".join(f"json_array_elements_text(%({name})s)" for name in names)
        rows = f"ROWS FROM ({arrays}) AS given({', '.join(names)})"
        if shape.kind is Insert:
            return f"{self.insert_into(shape)} SELECT {', '.join(cells)} FROM {rows}"
        changes, matching = self.assignments(shape, cells)
        # Each row is looked up by itself. Left to join, the planner scans a table that was empty when it last looked.
        place = f"(SELECT ctid FROM {table} WHERE {matching})"
        if shape.kind is Delete:
            return f"DELETE FROM {table} WHERE ctid = ANY(ARRAY(SELECT {place} FROM {rows}))"
        found = f"(SELECT given.*, {place} AS row_at FROM {rows} OFFSET 0) AS found"
        return f"UPDATE {table} SET {changes} FROM {found} WHERE {table}.ctid = row_at"


def _prepare(name: str, sql: str) -> tuple[Command, str]:
    """The command that prepares `sql`, and the SQL that then stands for it."""
    parameters = list(dict.fromkeys(re.findall(r"%\((\w+)\)s", sql)))
    numbered = sql % {parameter: f"${number}" for number, parameter in enumerate(parameters, 1)}
    arguments = ", ".join(f"%({parameter})s" for parameter in parameters)
    return Command(f"PREPARE {name} AS {numbered}"), f"EXECUTE {name}" + (arguments and f"({arguments})")


def _cell(name: str, column: Column[Any], is_in_array: bool) -> str:
    if not is_in_array:
        return f"%({name})s"
    if isinstance(column.type, String):
        return name
    if isinstance(column.type, LargeBinary):
        return f"decode({name}, 'base64')"
    return f"CAST({name} AS {'boolean' if isinstance(column.type, Boolean) else 'bigint'})"
