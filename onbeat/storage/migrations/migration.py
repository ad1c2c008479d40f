"""What a migration script is given: a way to move any number of rows, and to say how far it is."""

import logging
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import Any

from sqlalchemy import Connection, MetaData, String, Table, func, inspect, literal, select, true, tuple_

from onbeat.core.clock import SECOND, Clock
from onbeat.storage.backends.base import Backend, Command
from onbeat.storage.statements import Insert

log = logging.getLogger("onbeat")

Row = dict[str, Any]
BATCH_ROWS = 5_000
_BATCH_CHARACTERS = 4 << 20
_FIRST_REPORT_MS, _BETWEEN_REPORTS_MS = 2 * SECOND, 5 * SECOND


class Migration:
    def __init__(self, backend: Backend, connection: Connection, clock: Clock) -> None:
        self.backend = backend
        self.connection = connection
        self._clock = clock
        self._report_at = clock.monotonic() + _FIRST_REPORT_MS
        self._has_reported = False
        self._insert_into = cache(lambda name: Insert(self.table(name)))

    def has_table(self, name: str) -> bool:
        return inspect(self.connection).has_table(f"onbeat_{name}")

    def table(self, name: str) -> Table:
        """As it is now, which need not be as `storage/tables` declares it."""
        return Table(f"onbeat_{name}", MetaData(), autoload_with=self.connection)

    def set_aside(self, *names: str) -> None:
        """Rename tables for `drain`. An earlier release that wakes up then fails, and never acts on half their rows."""
        for name in filter(self.has_table, names):
            self.connection.exec_driver_sql(f"ALTER TABLE onbeat_{name} RENAME TO onbeat_old_{name}")

    def drain(self, name: str, what: str) -> Iterator[list[Row]]:
        """The rows of a table that was set aside, in batches; then it is dropped. `what` names them for people.

        A batch is deleted in the same commit as whatever the caller writes for it, so a kill loses and doubles nothing.
        """
        connection, old = self.connection, f"old_{name}"
        if not self.has_table(old):
            return
        if connection.exec_driver_sql(f"SELECT 1 FROM onbeat_{old} LIMIT 1").first():
            table = self.table(old)
            total, moved = connection.scalar(select(func.count()).select_from(table)), 0
            for rows in self._batches(table):
                yield rows
                moved += len(rows)
                self.report(f"migrating {what}: {moved:,} of {total:,}")
        connection.exec_driver_sql(f"DROP TABLE onbeat_{old}")

    def insert(self, name: str, rows: list[Row]) -> None:
        """A column that a row lacks is null, and a key that is no column is ignored."""
        if rows:
            statement = self._insert_into(name)
            names = statement.table.c.keys()
            values = [tuple(map(row.get, names)) for row in rows]
            self.backend.send(self.connection, self.backend.bulk_commands(*statement.by_column(values)))

    def commit(self) -> None:
        """The next transaction begins in the same round trip, so that a pooler leaves the session to this client."""
        self.backend.send(self.connection, [Command("COMMIT"), Command(self.backend.begin)])

    def report(self, state: str) -> None:
        """Now and then, and not at all if everything is over in a moment."""
        if self._clock.monotonic() >= self._report_at:
            self._report_at, self._has_reported = self._clock.monotonic() + _BETWEEN_REPORTS_MS, True
            self._say(state)

    def report_end(self, state: str) -> None:
        if self._has_reported:
            self._say(state)

    def _say(self, state: str) -> None:
        log.warning("the database %s: %s", self.backend.describe(), state)  # commands show nothing below a warning

    def _batches(self, table: Table) -> Iterator[list[Row]]:
        connection, key, names = self.connection, list(table.primary_key), table.c.keys()
        texts = (column for column in table.c if isinstance(column.type, String))
        size = sum((func.coalesce(func.length(column), 0) for column in texts), literal(0))
        rest: Any = true()
        most = BATCH_ROWS
        while sizes := connection.scalars(select(size).select_from(table).where(rest).order_by(*key).limit(most)).all():
            count = max(1, sum(total <= _BATCH_CHARACTERS for total in accumulate(sizes)))
            found = connection.execute(table.select().where(rest).order_by(*key).limit(count)).all()
            rows = [dict(zip(names, row, strict=True)) for row in found]
            last = [rows[-1][column.name] for column in key]
            self.commit()  # first, because on MySQL any DDL has ended the transaction
            yield rows
            # The bounds on the first column are what every database finds by the key, without passing deleted rows.
            connection.execute(table.delete().where(rest, key[0] <= last[0], tuple_(*key) <= tuple_(*last)))
            rest, most = key[0] >= last[0], min(BATCH_ROWS, 2 * count)
