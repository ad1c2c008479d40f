"""One transaction, as the rest of onbeat sees it."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from sqlalchemy import Connection, Executable, Table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import await_only

from onbeat.core.errors import Unavailable
from onbeat.storage.backends.base import Backend
from onbeat.storage.bulk import Bulk, Rows

T = TypeVar("T")

_SERIALS_PER_TRANSACTION = 1 << 20


class Tx:
    def __init__(
        self, connection: Connection, backend: Backend, now: int, revision: int | None, memory: dict[Any, Any]
    ) -> None:
        self.now = now
        self.writable = revision is not None
        self.wrote = False
        self.dry_run = False  # set it to roll back instead of committing
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[], None]] = []
        self._connection = connection
        self._backend = backend
        self._serial = (revision or 0) * _SERIALS_PER_TRANSACTION
        self._memory = memory
        self._locals: dict[Any, Any] = {}

    def rows(self, query: Executable, **parameters: Any) -> Sequence[Any]:
        return self._connection.execute(query, parameters).all()

    def first(self, query: Executable, **parameters: Any) -> Any:
        return self._connection.execute(query, parameters).first()

    def scalar(self, query: Executable, **parameters: Any) -> Any:
        return self._connection.execute(query, parameters).scalar()

    def scalars(self, query: Executable, **parameters: Any) -> Sequence[Any]:
        return self._connection.execute(query, parameters).scalars().all()

    def write(self, statement: Executable, **parameters: Any) -> int:
        """The number of rows matched."""
        matched = self._connection.execute(statement, parameters).rowcount
        self.wrote = self.wrote or matched != 0
        return matched

    def put(self, table: Table, **row: Any) -> None:
        """Update the row with this primary key, or else insert it."""
        same_key = [column == row[column.name] for column in table.primary_key]
        if not self.write(table.update().where(*same_key).values(row)):
            self.write(table.insert().values(row))

    def write_many(self, bulk: Bulk, rows: Rows) -> int:
        if not rows:
            return 0
        self.wrote = True
        return self._backend.write_many(self._connection, bulk, rows)

    def wait_for(self, call: Callable[[], T]) -> T:
        """Make a blocking call to another server. Readers run on the event loop, which must not wait with them."""
        return call() if self.writable else await_only(asyncio.to_thread(call))

    def serial(self) -> int:
        """A number greater than any that an earlier write was given, whatever the clocks did."""
        self._serial += 1
        return self._serial

    def remembered(self, load: Callable[["Tx"], T]) -> T:
        """`load(self)`, kept from one transaction to the next until another process writes or one fails."""
        if load not in self._memory:
            self._memory[load] = load(self)
        value: T = self._memory[load]
        return value

    def forget(self, load: Callable[["Tx"], Any]) -> None:
        self._memory.pop(load, None)

    def local(self, make: Callable[["Tx"], T]) -> T:
        """`make(self)`, once in this transaction."""
        if make not in self._locals:
            self._locals[make] = make(self)
        value: T = self._locals[make]
        return value


def is_database_error(error: Exception) -> bool:
    """Such an error ends the transaction, so code that shields a batch from one bad row lets it pass."""
    return isinstance(error, DBAPIError | Unavailable)
