"""The hooks that a database provides. The defaults suit any SQL database."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, closing
from typing import Any

from msgspec import Struct
from sqlalchemy import Column, Connection, Engine, event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncEngine

from onbeat.core.errors import Invalid, Unavailable
from onbeat.core.values import to_json
from onbeat.storage.address import Address, first_line
from onbeat.storage.statements import Prepared, Shape

LOCK_WAIT_SECONDS = 20
# A process that freezes while it holds the writer's lock is cut off by the server after this long.
FROZEN_SECONDS = 15


_LARGEST_MESSAGE = 2 << 20  # characters; statements are not joined beyond it


class Command(Struct, eq=False):
    """SQL for the driver, and once it is done, what came of it."""

    sql: str
    parameters: Any = None
    rows: Sequence[Any] = ()
    count: int = 0
    is_done: bool = False


class Backend(ABC):
    begin = "BEGIN"
    can_notify = False
    can_listen = False

    @abstractmethod
    def describe(self) -> str:
        """The address, without any password."""

    def unavailable(self, error: BaseException) -> Unavailable:
        return Unavailable(f"cannot use the database {self.describe()}: {first_line(error)}")

    @abstractmethod
    def writing_engine(self) -> Engine:
        """Its connections commit each statement, unless they are sent `begin`."""

    @abstractmethod
    def reading_engine(self) -> AsyncEngine: ...

    @abstractmethod
    def check_server(self, connection: Connection) -> None:
        """Refuse one that is too old, or is set up in a way that would harm data."""

    def note_opened(self) -> None:  # noqa: B027
        """From now on `check_intact` watches over the database that has been opened."""

    def check_intact(self) -> None:  # noqa: B027
        """Before each transaction. Raise `DataLost` if a commit would reach something that nobody can open again."""

    @abstractmethod
    def migration_lock(self, connection: Connection) -> AbstractContextManager[bool]:
        """Gives whether it was free, without waiting. It outlasts commits, but not its connection or process."""

    def notification(self, instance_id: str, message: str) -> Command:
        """For a database that `can_notify`. The next two are for one that `can_listen`; elsewhere processes poll."""
        raise NotImplementedError

    def listen(self, driver_connection: Any, instance_id: str) -> None:
        raise NotImplementedError

    def wait_for_messages(self, driver_connection: Any, seconds: float) -> list[str]:
        raise NotImplementedError

    def send(self, connection: Connection, commands: list[Command]) -> None:
        """Execute them in order, in as few round trips as their size allows, and stop at the first error."""
        dialect, driver = connection.dialect, connection.connection
        try:
            self.execute(driver.driver_connection, commands)
        except dialect.loaded_dbapi.Error as error:
            is_lost = dialect.is_disconnect(error, driver, None)
            raise DBAPIError.instance(
                None, None, error, dialect.loaded_dbapi.Error, connection_invalidated=is_lost, dialect=dialect
            ) from None

    @abstractmethod
    def execute(self, driver_connection: Any, commands: list[Command]) -> None: ...

    def command(self, connection: Connection, prepared: Prepared, parameters: dict[str, Any]) -> Command:
        compiled, constants = prepared.compiled_for(connection.dialect)
        if compiled.post_compile_params:  # a list that is spelled out
            expanded = compiled.construct_expanded_state(parameters)
            sql, values, order = expanded.statement, expanded.parameters, expanded.positiontup
        else:
            lists = {name: to_json(value) for name, value in parameters.items() if type(value) is list}
            sql, values, order = compiled.string, constants | parameters | lists, compiled.positiontup
        return Command(sql, values if order is None else [values[name] for name in order])

    @abstractmethod
    def bulk_commands(self, shape: Shape, columns: list[Sequence[Any]]) -> list[Command]: ...

    def quoted(self, column: Column[Any]) -> str:
        return f'"{column.name}"'

    def assignments(self, shape: Shape, cells: Sequence[str], prefix: str = "") -> tuple[str, str]:
        """What to set and what must match, given the SQL for each of the shape's columns."""
        pairs = [
            f"{prefix}{self.quoted(column)} = {cell}"
            for column, cell in zip(shape.values + shape.keys, cells, strict=True)
        ]
        nulls = [f"{prefix}{self.quoted(column)} = NULL" for column in shape.nulls]
        return ", ".join(pairs[: len(shape.values)] + nulls), " AND ".join(pairs[len(shape.values) :])

    def insert_into(self, shape: Shape) -> str:
        return f"INSERT INTO {shape.table.name} ({', '.join(map(self.quoted, shape.values))})"


class Server(Backend):
    """A database that is reached by a URL, which may hold a password."""

    def __init__(self, address: Address) -> None:
        self._address = address

    def describe(self) -> str:
        return str(self._address)

    def unavailable(self, error: BaseException) -> Unavailable:
        return self._address.unavailable("the database", error)

    def execute(self, driver_connection: Any, commands: list[Command]) -> None:
        """Statements travel as one text. A process that freezes in a pipeline's middle would never be cut off."""
        with closing(self.cursor(driver_connection)) as cursor:
            texts: list[str] = []
            size = first = 0
            for position, command in enumerate(commands):
                text = cursor.mogrify(command.sql, command.parameters)
                if texts and size + len(text) > _LARGEST_MESSAGE:
                    _exchange(cursor, texts, commands[first:position])
                    texts, size, first = [], 0, position
                texts.append(text)
                size += len(text)
            _exchange(cursor, texts, commands[first:])

    def cursor(self, driver_connection: Any) -> Any:
        """One that writes parameters into the statement, and takes several statements at once."""
        return driver_connection.cursor()


def _exchange(cursor: Any, texts: list[str], commands: list[Command]) -> None:
    cursor.execute(";".join(texts))
    for command in commands:
        command.rows = cursor.fetchall() if cursor.description else ()
        command.count, command.is_done = cursor.rowcount, True
        cursor.nextset()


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
