"""What a process knows from earlier transactions, and when that stops being true."""

from collections.abc import Callable, Iterable
from functools import wraps
from sys import getsizeof
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

from sqlalchemy import Table

from onbeat.core.values import from_json, to_json
from onbeat.storage.tables import CACHEABLE

T = TypeVar("T")
P = ParamSpec("P")

_MOST_BYTES = 8 << 20
_BYTES_PER_ENTRY = 1_000


class Memory:
    def __init__(self) -> None:
        self.kept: dict[Any, Any] = {}  # the writer keeps these current itself, so any other writer spoils them
        self.cached: dict[Any, tuple[Any, set[Table]]] = {}
        self.loading: list[set[Table]] = []  # the tables read so far by each `cached` function under way
        self._readers: dict[str, set[Any]] = {}  # by table, the keys of `cached` that depend on it
        self._size = 0
        self._revision: int | None = None
        self._table_revisions = "{}"

    def catch_up(self, revision: int, table_revisions: str) -> None:
        """Drop whatever another process has outdated. The arguments are the writer's row."""
        if revision != self._revision:
            self.kept = {}
        if table_revisions != self._table_revisions:
            for name, _ in from_json(table_revisions).items() - from_json(self._table_revisions).items():
                self.outdate(name)
        if self._size > _MOST_BYTES:
            self.cached, self._readers, self._size = {}, {}, 0
        self._revision, self._table_revisions = revision, table_revisions

    def advance(self, revision: int, written: Iterable[Table]) -> str:
        """This process is committing `revision`. Returns what the writer's row is to say about the tables."""
        if changed := {table.name: revision for table in written if table in CACHEABLE}:
            self._table_revisions = to_json(from_json(self._table_revisions) | changed)
        self._revision = revision
        return self._table_revisions

    def outdate(self, table_name: str) -> None:
        for key in self._readers.pop(table_name, ()):
            self.cached.pop(key, None)

    def load(self, key: tuple[Any, ...], work: Callable[[], T]) -> tuple[T, set[Table]]:
        tables: set[Table] = set()
        self.loading.append(tables)
        try:
            value = work()
        finally:
            self.loading.pop()
        assert tables <= CACHEABLE, f"{key[0].__name__} reads a table whose changes no cache hears of"
        for table in tables:
            self._readers.setdefault(table.name, set()).add(key)
        self._size += _BYTES_PER_ENTRY + sum(map(getsizeof, key))
        self.cached[key] = value, tables
        return value, tables


class _HasMemory(Protocol):
    memory: Memory


Transaction = TypeVar("Transaction", bound=_HasMemory)


def cached(load: Callable[Concatenate[Transaction, P], T]) -> Callable[Concatenate[Transaction, P], T]:
    """Keeps a function's result until any process writes to a table that it read. Arguments go by position."""

    @wraps(load)
    def recall(tx: Transaction, /, *arguments: P.args, **keywords: P.kwargs) -> T:
        memory, key = tx.memory, (load, *arguments)
        value: T
        value, tables = memory.cached.get(key) or memory.load(key, lambda: load(tx, *arguments, **keywords))
        if memory.loading:
            memory.loading[-1] |= tables
        return value

    return recall
