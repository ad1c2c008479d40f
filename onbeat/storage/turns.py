"""The writer's turns. Requests that wait together share one transaction, and one that fails still fails alone.

Writers take turns across processes too: each holds one row's lock from its first statement to its commit. So every
decision is made on settled state, on any database, and speed comes from large batches.
"""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from sqlalchemy import bindparam, select
from sqlalchemy.exc import DBAPIError

from onbeat.storage.connection import WritingConnection, is_outage
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import writer
from onbeat.storage.transaction import ONBEAT, Tx

T = TypeVar("T")
log = logging.getLogger("onbeat")
REVISIONS = Prepared(select(writer.c.revision, writer.c.table_revisions))
_LOCK = Prepared(REVISIONS.statement.with_for_update())
_COUNT_COMMIT = Prepared(writer.update().values(revision=bindparam("next"), table_revisions=bindparam("tables")))
_SECONDS_FOR_REQUESTS = 0.025  # in one turn; ticks wait behind them


class Request:
    """`work` may be run again after a rollback, so it changes nothing but its transaction."""

    def __init__(
        self, work: Callable[[Tx], Any], actor: str = ONBEAT, ask_first: Callable[[Tx], None] | None = None
    ) -> None:
        self.work = work
        self.actor = actor
        self.ask_first = ask_first  # adds queries to the round trip that takes the lock
        self.is_done = False
        self.result: Any = None
        self.error: Exception | None = None

    def outcome(self) -> Any:
        if self.error:
            raise self.error
        return self.result


class Turns:
    def __init__(self, connection: WritingConnection) -> None:
        self.revision = -1  # of the last write that this process made or read through
        self._connection = connection
        self._lock_seconds: deque[float] = deque(maxlen=32)  # the quickest met no other writer

    def take(self, requests: list[Request]) -> None:
        """The first and the last get their outcome. Those between that there is no time for are left undone."""
        with self._connection.lock:
            groups = deque(filter(None, [[request for request in requests if not request.is_done]]))
            while groups:
                group = groups.popleft()
                try:
                    tx, taken = self._attempt(group)
                except Exception as error:
                    self._connection.abandon(error)
                    if len(group) > 1 and not is_outage(error):
                        groups.extendleft([request] for request in reversed(group))
                        continue
                    for request in group:
                        request.error, request.is_done = self._connection.explained(error), True
                    continue
                if tx is None and len(taken) > 1:
                    # The last one taken has to be undone, and those before it went with it.
                    apart = (taken[:-1], taken[-1:], [request for request in group if request not in taken])
                    groups.extendleft(filter(None, reversed(apart)))
                    continue
                for request in taken:
                    request.is_done = True
                if tx is None:
                    groups.extendleft(filter(None, [group[1:]]))
                else:
                    _follow_up(tx)

    def bypass(self, work: Callable[[Tx], T]) -> T:
        """Run `work` without the lock. Each statement commits by itself, unless it is between `begin` and `commit`."""
        with self._connection.lock:
            try:
                result = work(tx := self._connection.transaction())
            except Exception as error:
                self._connection.abandon(error)
                raise self._connection.explained(error) from None
            _follow_up(tx)
            return result

    def _attempt(self, group: list[Request]) -> tuple[Tx | None, list[Request]]:
        """The transaction if it committed, and the requests that were run."""
        tx, revision = self._open(group)
        taken: list[Request] = []
        until = time.monotonic() + _SECONDS_FOR_REQUESTS
        for request in group:
            if taken and request is not group[-1] and time.monotonic() > until:
                continue
            taken.append(request)
            if not _run(tx, request):
                self._connection.abandon()
                return None, taken
        tx.begin_request(ONBEAT)
        tx.finish()
        if tx.wrote:
            revision += 1
            tx.later(_COUNT_COMMIT, next=revision, tables=tx.memory.advance(revision, tx.written))
        tx.commit()
        tx.send()
        self.revision = revision
        return tx, taken

    def _open(self, group: list[Request]) -> tuple[Tx, int]:
        try:
            return self._lock(group)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
            self._connection.abandon(error)
        # The server closed the connection while it was idle; nothing was in doubt.
        return self._lock(group)

    def _lock(self, group: list[Request]) -> tuple[Tx, int]:
        tx = self._connection.transaction()
        tx.begin()
        locked = tx.later(_LOCK)
        for request in group:
            if request.ask_first:
                request.ask_first(tx)
        asked_at = time.monotonic()
        ((revision, table_revisions),) = locked.rows
        self._lock_seconds.append(time.monotonic() - asked_at)
        tx.round_trip_ms = int(1000 * min(self._lock_seconds))
        tx.now = self._connection.clock.now()  # the lock may have been long in coming
        tx.number_from(revision)
        tx.memory.catch_up(revision, table_revisions)
        return tx, revision


def _follow_up(tx: Tx) -> None:
    for callback in tx.after_commit:
        try:
            callback()
        except Exception:  # the commit stands, and its requests must hear so
            log.exception("following up a commit failed")


def _run(tx: Tx, request: Request) -> bool:
    """False if what it did must be rolled back."""
    tx.begin_request(request.actor)
    try:
        request.result, request.error = request.work(tx), None
    except DBAPIError:
        raise
    except Exception as error:
        request.error = error
        return not (tx.request_changed_anything() or tx.dry_run)
    return not tx.dry_run
