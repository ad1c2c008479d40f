"""The unit of work: one transaction, who is acting in it, and what it has yet to write.

Writes wait for the next round trip, which is usually the commit. A query sees them all the same: whatever is
unwritten in its tables goes first.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

from sqlalchemy import Connection, Result, Table
from sqlalchemy.exc import DBAPIError
from sqlalchemy.util import await_only

from onbeat.core.aside import aside
from onbeat.core.errors import Unavailable
from onbeat.storage.backends.base import Backend, Command
from onbeat.storage.changes import Changes
from onbeat.storage.memory import Memory
from onbeat.storage.statements import Bulk, Prepared, Rows, tables_of

T = TypeVar("T")
ONBEAT = "onbeat"  # the actor when no person is
_SERIALS_PER_TRANSACTION = 1 << 20


class Reply:
    """The answer to a statement that may not have been sent yet. Looking at it sends all that are waiting."""

    def __init__(self, tx: "Tx", commands: list[Command], prepared: Prepared | None = None) -> None:
        self._tx = tx
        self._commands = commands
        self._prepared = prepared

    @property
    def rows(self) -> Sequence[Any]:
        assert self._prepared
        return self._prepared.results(self._sent()[0].rows)

    @property
    def count(self) -> int:
        """The number of rows matched."""
        return sum(command.count for command in self._sent())

    def _sent(self) -> list[Command]:
        if not all(command.is_done for command in self._commands):
            self._tx.send()
        return self._commands


class Tx:
    def __init__(
        self, connection: Connection, backend: Backend, services: Mapping[type, Any], now: int, memory: Memory | None
    ) -> None:
        """Without `memory`, it reads a snapshot."""
        self.now = now
        self.actor = ONBEAT
        self.narrow_key: str | None = None  # if one is acting, it finds only the runs and schedules that it made
        self.request_number = 0
        self.writable = memory is not None
        self.memory = memory or Memory()
        self.dry_run = False  # set it to roll back instead of committing
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[], None]] = []
        self.written: set[Table] = set()
        self.wrote = False  # anything that the writer's revision must count
        self.notified: dict[str, str] = {}  # by instance, the message that it gets after the commit
        self.has_notified = False
        self.round_trip_ms = 0  # to the database, lately
        self.dialect = connection.dialect.name
        self.locals: dict[Any, Any] = {}
        self._connection = connection
        self._backend = backend
        self._services = services
        self._serial = 0
        self._waiting: list[Command] = []
        self._tracked: list[tuple[Collection[Table], Sequence[Changes[Any]], Callable[[], object]]] = []
        self._request_wrote = False

    def rows(self, query: Any, **parameters: Any) -> Sequence[Any]:
        if isinstance(query, Prepared):
            return self.later(query, **parameters).rows
        return self._execute(query, parameters).all()

    def first(self, query: Any, **parameters: Any) -> Any:
        return next(iter(self.rows(query, **parameters)), None)

    def scalar(self, query: Any, **parameters: Any) -> Any:
        row = self.first(query, **parameters)
        return None if row is None else row[0]

    def scalars(self, query: Any, **parameters: Any) -> list[Any]:
        return [row[0] for row in self.rows(query, **parameters)]

    def later(self, prepared: Prepared, *, incidental: bool = False, **parameters: Any) -> Reply:
        """A statement for the next round trip. An `incidental` write outdates nothing that any process remembers,
        and does no harm if its request fails.
        """
        if not self.writable:
            rows = self._connection.execute(prepared.statement, parameters).all()
            return Reply(self, [Command("", rows=rows, is_done=True)], prepared)
        self._bring_up_to_date(prepared.tables)
        if prepared.statement.is_dml and not incidental:
            self._note_write(prepared.statement.table)
        self._waiting.append(command := self._backend.command(self._connection, prepared, parameters))
        return Reply(self, [command], prepared)

    def write(self, statement: Any, **parameters: Any) -> int:
        """Sent at once. Returns the number of rows matched."""
        matched: int = self._execute(statement, parameters).rowcount  # type: ignore[attr-defined]
        if matched:
            self._note_write(statement.table)
        return matched

    def put(self, table: Table, **row: Any) -> None:
        """Update the row with this primary key, or else insert it."""
        same_key = [column == row[column.name] for column in table.primary_key]
        if not self.write(table.update().where(*same_key).values(row)):
            self.write(table.insert().values(row))

    def write_many(self, bulk: Bulk, rows: Rows) -> Reply:
        """For the next round trip."""
        commands = self._backend.bulk_commands(*bulk.by_column(rows)) if rows else []
        if commands:
            self._note_write(bulk.table)
            self._waiting += commands
        return Reply(self, commands)

    def save(self, bulk: Bulk, objects: Iterable[Any]) -> Reply:
        return self.write_many(bulk, bulk.rows_of(objects))

    def track(self, tables: Collection[Table], changes: Sequence[Changes[Any]], flush: Callable[[], object]) -> None:
        """`flush` takes and writes the `changes`. It is called before `tables` are queried, and before the commit."""
        if self.writable:
            self._tracked.append((tables, changes, flush))

    def flush(self, tables: Collection[Table] | None = None) -> None:
        for own_tables, changes, flush in self._tracked:
            is_wanted = tables is None or any(table in tables for table in own_tables)
            if is_wanted and any(each.current or each.earlier for each in changes):
                # What earlier requests left unwritten is not this one's doing.
                request_wrote = self._request_wrote or any(each.current for each in changes)
                self._request_wrote = True  # if it fails halfway, only a rollback keeps their changes
                flush()
                self.wrote, self._request_wrote = True, request_wrote

    def finish(self) -> None:
        """Do all that was put off until the commit."""
        while self.before_commit:
            self.before_commit.pop(0)()
        self.flush()

    def begin_request(self, actor: str) -> None:
        """Several requests may share a transaction, one after another."""
        self.actor, self.narrow_key, self._request_wrote = actor, None, False
        self.request_number += 1
        for _, changes, _ in self._tracked:
            for each in changes:
                if each.current:
                    each.end_request()

    def request_changed_anything(self) -> bool:
        return self._request_wrote or any(each.current for _, changes, _ in self._tracked for each in changes)

    def notify(self, instance_id: str, message: str) -> None:
        """A hint for another process, sent after the commit."""
        self.notified[instance_id] = message

    def begin(self) -> None:
        self._waiting.append(Command(self._backend.begin))

    def commit(self) -> None:
        """With the next round trip."""
        self._waiting.append(Command("COMMIT"))
        if self._backend.can_notify:  # inside a transaction, a notification would hold a global lock through its fsync
            self._waiting += (self._backend.notification(*each) for each in self.notified.items())
        self.has_notified, self.notified = self.has_notified or bool(self.notified), {}

    def send(self) -> None:
        """One round trip."""
        commands, self._waiting = self._waiting, []
        if commands:
            request_wrote, self._request_wrote = self._request_wrote, True  # as in `flush`
            self._backend.send(self._connection, commands)
            self._request_wrote = request_wrote

    def wait_for(self, call: Callable[[], T]) -> T:
        """Make a long or blocking call. Readers run on the event loop, which must not wait with them."""
        return call() if self.writable else await_only(aside(call))

    def number_from(self, revision: int) -> None:
        self._serial = revision * _SERIALS_PER_TRANSACTION

    def serial(self) -> int:
        """A number greater than any that an earlier write was given, whatever the clocks did."""
        self._serial += 1
        return self._serial

    def service(self, kind: type[T]) -> T:
        """The one that the process was wired with."""
        found: T = self._services[kind]
        return found

    def local(self, make: Callable[["Tx"], T]) -> T:
        """`make(self)`, once in this transaction."""
        if make not in self.locals:
            self.locals[make] = make(self)
        value: T = self.locals[make]
        return value

    def kept(self, make: Callable[["Tx"], T]) -> T:
        """`make(self)`, kept current by this process's transactions until another process writes or one fails."""
        kept = self.memory.kept
        if make not in kept:
            kept[make] = make(self)
        value: T = kept[make]
        return value

    def _execute(self, statement: Any, parameters: dict[str, Any]) -> Result[Any]:
        if self._tracked or (self.writable and self.memory.loading):
            self._bring_up_to_date(tables_of(statement))
        self.send()
        return self._connection.execute(statement, parameters)

    def _bring_up_to_date(self, tables: frozenset[Table]) -> None:
        if self.memory.loading:
            self.memory.loading[-1] |= tables
        self.flush(tables)

    def _note_write(self, table: Table) -> None:
        self.wrote = self._request_wrote = True
        self.written.add(table)
        self.memory.outdate(table.name)


class Part:
    """One subject's share of a transaction, made when it is first asked for."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx

    @classmethod
    def of(cls, tx: Tx) -> Self:
        part: Self = tx.locals.get(cls) or tx.local(cls)
        return part


def is_database_error(error: Exception) -> bool:
    """Such an error ends the transaction, so code that shields a batch from one bad row lets it pass."""
    return isinstance(error, DBAPIError | Unavailable)
