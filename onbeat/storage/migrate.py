"""Brings a database to this release's format, one numbered script after another.

A migration may commit as it goes. Until it ends, the stored format is marked as unfinished: earlier releases refuse
that, and the next start runs the script again from its top.
"""

import time
from contextlib import closing
from importlib import import_module
from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from onbeat.core.clock import Clock
from onbeat.core.errors import Conflict
from onbeat.storage.backends.base import Backend
from onbeat.storage.migrations.migration import Migration
from onbeat.storage.migrations.old_processes import begin_once_stopped

VERSION_TABLE = "onbeat_format"
_VERSION = Table(VERSION_TABLE, MetaData(), Column("version_num", String(32), primary_key=True))
_UNFINISHED = "-unfinished"
# Migrations are numbered by their file names, so the common start needs no Alembic import.
_SCRIPTS = {path.name[:4]: path.stem for path in sorted(Path(__file__).parent.glob("migrations/versions/[0-9]*.py"))}
FORMAT = max(_SCRIPTS)


def migrate(backend: Backend, connection: Connection, clock: Clock) -> None:
    migration = Migration(backend, connection, clock)
    while not _is_current(connection):
        with backend.migration_lock(connection) as is_held:
            if is_held:
                _upgrade(migration)
        if is_held:
            connection.connection.rollback()  # the empty transaction after its last commit
            return
        migration.report("waiting for another process to finish migrating it")
        time.sleep(0.05)


def _upgrade(migration: Migration) -> None:
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    connection = migration.connection
    found = _stored_format(connection)
    if found == FORMAT:
        return
    if found.removesuffix(_UNFINISHED) > FORMAT:
        raise Conflict(
            f"the database {migration.backend.describe()} has format {found}, from a newer onbeat; "
            f"this one reads up to {FORMAT}. Upgrade onbeat."
        )
    begin_once_stopped(migration)
    if not found:
        _VERSION.create(connection, checkfirst=True)
        connection.execute(_VERSION.insert().values(version_num=min(_SCRIPTS) + _UNFINISHED))
    with Operations.context(MigrationContext.configure(connection)):
        for number, script in _SCRIPTS.items():
            if number > found or number + _UNFINISHED == found:
                _store_format(connection, number + _UNFINISHED)
                import_module(f"onbeat.storage.migrations.versions.{script}").upgrade(migration)
    _store_format(connection, FORMAT)
    migration.commit()
    migration.report_end(f"migrated to format {FORMAT}")


def require_current(backend: Backend, connection: Connection) -> None:
    if not _is_current(connection):
        raise Conflict(
            f"the database {backend.describe()} does not have format {FORMAT}, which the installed onbeat uses; "
            "a migration needs every process stopped, and then started again"
        )


def _is_current(connection: Connection) -> bool:
    """Asked of the driver, so that the common start takes no lock and waits for no writer."""
    driver = connection.connection
    try:
        with closing(driver.cursor()) as cursor:
            cursor.execute(f"SELECT version_num FROM {VERSION_TABLE}")
            return list(cursor.fetchall()) == [(FORMAT,)]
    except connection.dialect.loaded_dbapi.Error:
        return False
    finally:
        driver.rollback()


def _stored_format(connection: Connection) -> str:
    if not inspect(connection).has_table(VERSION_TABLE):
        return ""
    return str(connection.scalar(select(_VERSION)) or "")


def _store_format(connection: Connection, value: str) -> None:
    connection.execute(_VERSION.update().values(version_num=value))
