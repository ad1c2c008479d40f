"""Hears of what other processes do: by their messages where the database carries any, and by polling."""

import threading
import time
from collections.abc import Callable
from typing import Any, Protocol

from sqlalchemy import Engine

from onbeat.storage.backends.base import Backend
from onbeat.storage.tables import reports, writer

_POLL = f"SELECT revision, EXISTS (SELECT 1 FROM {reports.name}) FROM {writer.name}"
_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.002, 0.1


class Listener(Protocol):
    """Called on the event loop."""

    def on_commit(self) -> None: ...

    def on_reports(self) -> None: ...

    def on_message(self, message: str) -> None: ...


class Watcher:
    def __init__(self, backend: Backend, engine: Engine, own_revision: Callable[[], int]) -> None:
        self._backend = backend
        self._engine = engine
        self._own_revision = own_revision
        self.seconds_beside_messages = 1.0  # between polls, as a message may be lost or go to a frozen process
        self._closed = False
        self._interrupted = threading.Event()
        self._expecting_since = 0.0

    def start(self, instance_id: str | None, listener: Listener, call: Callable[..., Any]) -> None:
        def watch() -> None:
            while not self._closed:
                try:
                    self._watch(instance_id, listener, call)
                except Exception:  # a hint only: the loop reports outages, and makes its passes without it
                    time.sleep(0.5)

        threading.Thread(target=watch, name="onbeat-watcher", daemon=True).start()

    def expect_news(self) -> None:
        """Another process is likely to answer soon, so polling is quick for a while."""
        was_quick = time.monotonic() - self._expecting_since < 4 * _QUICKEST_SECONDS
        self._expecting_since = time.monotonic()
        if not was_quick:
            self._interrupted.set()

    def close(self) -> None:
        self._closed = True
        self._interrupted.set()

    def _watch(self, instance_id: str | None, listener: Listener, call: Callable[..., Any]) -> None:
        connection = self._engine.raw_connection()
        try:
            cursor, told = connection.cursor(), self._own_revision()
            hears_messages = self._backend.can_listen and instance_id is not None
            if hears_messages:
                self._backend.listen(connection.driver_connection, str(instance_id))
            while not self._closed:
                cursor.execute(_POLL)
                ((revision, has_reports),) = cursor.fetchall()
                if revision > max(told, self._own_revision()):
                    told = revision
                    call(listener.on_commit)
                if has_reports:
                    call(listener.on_reports)
                if not hears_messages:
                    self._rest()
                    continue
                until = time.monotonic() + self.seconds_beside_messages
                while (left := until - time.monotonic()) > 0:
                    for message in set(self._backend.wait_for_messages(connection.driver_connection, left)):
                        call(listener.on_message, message)
        finally:
            connection.invalidate()

    def _rest(self) -> None:
        waited = time.monotonic() - self._expecting_since
        self._interrupted.wait(min(_SLOWEST_SECONDS, max(_QUICKEST_SECONDS, waited / 4)))
        self._interrupted.clear()
