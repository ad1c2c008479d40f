"""PostgreSQL, through psycopg."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from sqlalchemy import Boolean, Column, Connection, Engine, LargeBinary, String, create_engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from onbeat.core.errors import Invalid
from onbeat.core.extras import require_extra
from onbeat.core.values import to_json
from onbeat.storage.address import Address
from onbeat.storage.backends.base import FROZEN_SECONDS, LOCK_WAIT_SECONDS, Command, Server, require_version
from onbeat.storage.statements import Delete, Insert, Shape

_DRIVER_OPTIONS = {
    "connect_timeout": 5,
    "client_encoding": "utf8",
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "tcp_user_timeout": 15_000,
}
_DRIVER = "postgresql+psycopg://"
_HOST_AND_PORT = re.compile(r"([\w.-]+):(\d+)")
_SETTINGS = {
    # PgBouncer would pass a name that was given on connecting to the next client that gives none.
    "application_name": "COALESCE(NULLIF(current_setting('application_name'), ''), 'onbeat')",
    "idle_in_transaction_session_timeout": f"'{FROZEN_SECONDS}s'",
    "lock_timeout": f"'{LOCK_WAIT_SECONDS}s'",
    "synchronous_commit": "COALESCE(NULLIF(current_setting('synchronous_commit'), 'off'), 'on')",
    # Tables grow faster than their statistics, and every statement here has an index.
    **dict.fromkeys(("enable_seqscan", "enable_bitmapscan", "enable_hashjoin", "enable_mergejoin", "jit"), "'off'"),
    "plan_cache_mode": "'force_generic_plan'",
}
_MOST_PREPARED = 500
_MIGRATIONS = "hashtext('onbeat migrations')"
_LARGEST_ARRAY = 16 << 20  # characters in one statement


def _set_all(*, for_transaction: bool) -> str:
    return "SELECT " + ", ".join(f"set_config('{name}', {sql}, {for_transaction})" for name, sql in _SETTINGS.items())


_SET_FOR_TRANSACTION = _set_all(for_transaction=True)


class Postgres(Server):
    begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
    can_notify = can_listen = True

    def __init__(self, address: Address) -> None:
        require_extra("postgres", "psycopg")
        super().__init__(address)
        self._options = _DRIVER_OPTIONS | _libpq_options(address)
        self._is_pooled = False
        self._executions: WeakKeyDictionary[Any, dict[str, str]] = WeakKeyDictionary()  # by connection, then by SQL
        self._numbers = count()
        self._bulk_sql = lru_cache(maxsize=1024)(self._compile_bulk)

    def writing_engine(self) -> Engine:
        # If psycopg had prepared anything itself, it would answer a rollback by dropping every prepared statement.
        options = {**self._options, "prepare_threshold": None}
        engine = create_engine(_DRIVER, connect_args=options, isolation_level="AUTOCOMMIT")
        event.listen(engine, "connect", self._set_up_session)
        return engine

    def reading_engine(self) -> AsyncEngine:
        engine = create_async_engine(
            _DRIVER, connect_args=self._options, isolation_level="REPEATABLE READ", pool_pre_ping=True
        )
        event.listen(engine.sync_engine, "do_connect", self._follow_writer)
        return engine

    def _set_up_session(self, connection: Any, _record: Any) -> None:
        """A pooler gives each client a made-up process id. Its sessions serve other clients too, so nothing is set."""
        is_own = f"pg_backend_pid() = {connection.info.backend_pid}"
        if not connection.execute(f"{_set_all(for_transaction=False)} WHERE {is_own}").fetchall():
            self._is_pooled, self.can_listen = True, False

    def _follow_writer(self, _dialect: Any, _record: Any, _arguments: Any, options: dict[str, Any]) -> None:
        options.update({"prepare_threshold": None} if self._is_pooled else {"fallback_application_name": "onbeat"})

    def check_server(self, connection: Connection) -> None:
        require_version("PostgreSQL", connection.dialect.server_version_info, (13,))
        if (encoding := connection.exec_driver_sql("SHOW server_encoding").scalar()) != "UTF8":
            raise Invalid(f"{self.describe()} is encoded in {encoding}; use a database created with ENCODING 'UTF8'")

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[bool]:
        """The lock belongs to a session, and a pooler keeps that for its client only while a transaction is open."""
        attempt = Command(f"SELECT pg_try_advisory_lock({_MIGRATIONS})")
        self.send(connection, [Command(self.begin), attempt])
        ((is_held,),) = attempt.rows
        try:
            yield is_held
        finally:
            release = [Command(f"SELECT pg_advisory_unlock({_MIGRATIONS})")] if is_held else []
            if not connection.invalidated:
                with suppress(DBAPIError):  # a lost connection holds no lock
                    self.send(connection, [Command("ROLLBACK"), *release])

    def notification(self, instance_id: str, message: str) -> Command:
        return Command("SELECT pg_notify(%s, %s)", (instance_id, message))

    def execute(self, driver_connection: Any, commands: list[Command]) -> None:
        if self._is_pooled:
            super().execute(driver_connection, self._with_settings(driver_connection, commands))
        else:
            self._execute_prepared(driver_connection, commands)

    def _with_settings(self, driver_connection: Any, commands: list[Command]) -> list[Command]:
        """Each transaction gets its own, in the same round trip. Statements outside one form an implicit one."""
        is_idle = driver_connection.info.transaction_status.name == "IDLE"
        extended: list[Command] = []
        for command in commands:
            if command.sql == self.begin:
                extended += (command, Command(_SET_FOR_TRANSACTION))
            else:
                extended += (Command(_SET_FOR_TRANSACTION), command) if is_idle else (command,)
            is_idle = command.sql in ("COMMIT", "ROLLBACK")
        return extended

    def _execute_prepared(self, driver_connection: Any, commands: list[Command]) -> None:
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


def _libpq_options(address: Address) -> dict[str, Any]:
    """libpq reads the URL. Of a repeated `host` or `port` it would keep the last alone, so those become its lists."""
    from psycopg import ProgrammingError
    from psycopg.conninfo import conninfo_to_dict

    try:
        options = conninfo_to_dict("postgresql://" + address.for_driver().partition("://")[2])
    except (ProgrammingError, UnicodeError) as error:
        raise address.unavailable("the database", error) from None
    for name in ("host", "hostaddr", "port"):
        if values := address.all_values(name):
            options[name] = ",".join(values)
    # SQLAlchemy's spelling: host=one:5432&host=two:5433
    hosts = [_HOST_AND_PORT.fullmatch(host) or (host, host, None) for host in str(options.get("host", "")).split(",")]
    if any(host[2] for host in hosts):
        options["host"] = ",".join(str(host[1]) for host in hosts)
        options["port"] = ",".join(str(host[2] or options.get("port", "")) for host in hosts)
    return options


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
