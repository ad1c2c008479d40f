"""The hooks that a database provides. The defaults suit any SQL database."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

from sqlalchemy import URL, Connection, Engine, bindparam, event
from sqlalchemy.ext.asyncio import AsyncEngine

from onbeat.core.errors import Invalid
from onbeat.storage.bulk import Bulk, Delete, Insert, Rows

LOCK_WAIT_SECONDS = 20
# A process that freezes while it holds the writer's lock is cut off by the server after this long.
FROZEN_SECONDS = 15


class Backend(ABC):
    def __init__(self, url: URL) -> None:
        self.url = url
        self._compiled: dict[Bulk, str] = {}

    def describe(self) -> str:
        """The address without its password, which may also be in the query."""
        return self.url.set(query={}).render_as_string(hide_password=True)

    @abstractmethod
    def writing_engine(self) -> Engine: ...

    @abstractmethod
    def reading_engine(self) -> AsyncEngine: ...

    @abstractmethod
    def check_version(self, connection: Connection) -> None: ...

    @contextmanager
    def migration_lock(self, connection: Connection) -> Iterator[None]:
        """A transaction that no other migration runs beside."""
        with connection.begin():
            yield

    def announce(self, connection: Connection) -> None:  # noqa: B027
        """Tell other processes about the transaction that is about to commit."""

    def wait_for_news(self, driver_connection: Any) -> None:
        """Return when another process may have committed."""
        time.sleep(0.1)

    def write_many(self, connection: Connection, bulk: Bulk, rows: Rows) -> int:
        """The number of rows matched."""
        if bulk not in self._compiled:
            self._compiled[bulk] = self.compile_bulk(connection, bulk)
        return connection.exec_driver_sql(self._compiled[bulk], self.bulk_parameters(rows)).rowcount

    def compile_bulk(self, connection: Connection, bulk: Bulk) -> str:
        values: dict[Any, Any] = {column: bindparam(f"new_{column.name}") for column in bulk.values}
        keys = [column == bindparam(f"old_{column.name}") for column in bulk.keys]
        table = bulk.table
        statement: Any
        if isinstance(bulk, Insert):
            statement = table.insert().values(values)
        elif isinstance(bulk, Delete):
            statement = table.delete().where(*keys)
        else:
            statement = table.update().ordered_values(*values.items()).where(*keys)
        positional = type(connection.dialect)(paramstyle="qmark")  # type: ignore[call-arg]
        return str(statement.compile(dialect=positional))

    def bulk_parameters(self, rows: Rows) -> Any:
        return rows


def on_connect(engine: Engine, *statements: str) -> None:
    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _record: Any) -> None:
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        cursor.close()
        connection.commit()


def require_extra(extra: str, *modules: str) -> None:
    if not all(find_spec(module) for module in modules):
        raise Invalid(f"this needs onbeat's `{extra}` extra: run `pip install '.[{extra}]'` in a clone of onbeat")


def require_version(product: str, found: tuple[Any, ...] | None, oldest: tuple[int, ...]) -> None:
    if found and found[: len(oldest)] < oldest:
        spell = ".".join
        raise Invalid(
            f"{product} {spell(map(str, found[:3]))} is too old: onbeat needs {spell(map(str, oldest))} or later"
        )
