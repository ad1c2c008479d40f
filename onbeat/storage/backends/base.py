"""The hooks that a database provides. The defaults suit any SQL database."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, Connection, Engine, bindparam, event, make_url
from sqlalchemy.ext.asyncio import AsyncEngine

from onbeat.core.errors import Invalid, Unavailable
from onbeat.core.values import to_json
from onbeat.storage.address import Address, first_line
from onbeat.storage.bulk import Bulk, Delete, Insert, Rows

LOCK_WAIT_SECONDS = 20
# A process that freezes while it holds the writer's lock is cut off by the server after this long.
FROZEN_SECONDS = 15


class Backend(ABC):
    def __init__(self, url: URL) -> None:
        self.url = url
        self._compiled: dict[Bulk, str] = {}

    @abstractmethod
    def describe(self) -> str:
        """The address, without any password."""

    def unavailable(self, error: BaseException) -> Unavailable:
        return Unavailable(f"cannot use the database {self.describe()}: {first_line(error)}")

    @abstractmethod
    def writing_engine(self) -> Engine: ...

    @abstractmethod
    def reading_engine(self) -> AsyncEngine: ...

    @abstractmethod
    def check_server(self, connection: Connection) -> None:
        """Refuse one that is too old, or is set up in a way that would harm data."""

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
        statement = self._compiled[bulk]
        return sum(connection.exec_driver_sql(statement, part).rowcount for part in self.bulk_parameters(bulk, rows))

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

    def bulk_parameters(self, bulk: Bulk, rows: Rows) -> Iterator[Any]:
        """For each execution of the compiled statement."""
        yield rows


class Server(Backend):
    """A database that is reached by a URL, which may hold a password."""

    def __init__(self, address: Address) -> None:
        super().__init__(make_url(address.for_driver()))
        self._address = address

    def describe(self) -> str:
        return str(self._address)

    def unavailable(self, error: BaseException) -> Unavailable:
        return self._address.unavailable("the database", error)

    def unless_in_url(self, options: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in options.items() if name not in self.url.query}


def json_arrays(rows: Rows, most_characters: int) -> Iterator[tuple[str]]:
    """The rows as one JSON array, or as several where a server would refuse one so large."""
    text = to_json(rows)
    if len(text) <= most_characters or len(rows) == 1:
        yield (text,)
        return
    size = max(1, len(rows) * most_characters // len(text))
    del text
    for start in range(0, len(rows), size):
        yield from json_arrays(rows[start : start + size], most_characters)


def on_connect(engine: Engine, *statements: str) -> None:
    @event.listens_for(engine, "connect")
    def prepare(connection: Any, _record: Any) -> None:
        cursor = connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        cursor.close()
        connection.commit()


def require_version(product: str, found: tuple[Any, ...] | None, oldest: tuple[int, ...]) -> None:
    if found and found[: len(oldest)] < oldest:
        spell = ".".join
        raise Invalid(
            f"{product} {spell(map(str, found[:3]))} is too old: onbeat needs {spell(map(str, oldest))} or later"
        )
