"""Keeps a migration from starting under processes of an earlier release."""

import time
from collections.abc import Collection
from typing import Any

from sqlalchemy import column, select, table

from onbeat.core.errors import Conflict
from onbeat.storage.migrations.migration import Migration
from onbeat.storage.sql import DatabaseNow

_SILENCE_MS = 20_000  # however long its lease, a live process renews it five times in this time
_POLL_MS = 100
_INSTANCES = table("onbeat_instances", *map(column, ("id", "host", "pid", "seen_at")))
_RECENT = _INSTANCES.select().where(_INSTANCES.c.seen_at > DatabaseNow() - _SILENCE_MS)
_LOCK_WRITER = select(table("onbeat_writer", column("revision"))).with_for_update()


def begin_once_stopped(migration: Migration) -> None:
    """Begin a transaction as the writer. A lease that a killed process left is waited for; a renewed one refuses."""
    connection = migration.connection
    if not migration.has_table("instances"):
        connection.exec_driver_sql(migration.backend.begin)
        return
    known = connection.execute(_RECENT).all()
    for _ in range(_SILENCE_MS // _POLL_MS):  # bounded, as the clock may have been set back
        if not (leases := _unrenewed_leases(migration, known)):
            break
        migration.report(f"waiting up to {_SILENCE_MS // 1000}s to be sure that {_named(leases)} has stopped")
        time.sleep(_POLL_MS / 1000)
    connection.exec_driver_sql(migration.backend.begin)
    connection.execute(_LOCK_WRITER).all()
    _unrenewed_leases(migration, known)


def _unrenewed_leases(migration: Migration, known: Collection[Any]) -> Collection[Any]:
    leases = migration.connection.execute(_RECENT).all()
    if renewed := [lease for lease in leases if lease not in known]:
        raise Conflict(
            f"the database {migration.backend.describe()} must be migrated, but an earlier onbeat is still using it "
            f"({_named(renewed)}). Stop every such process, then start this one again."
        )
    return leases


def _named(leases: Collection[Any]) -> str:
    return ", ".join(f"process {lease.pid} on {lease.host}" for lease in leases)
