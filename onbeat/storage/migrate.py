"""Brings a database to this release's format."""

from contextlib import closing
from pathlib import Path

from sqlalchemy import Connection, column, inspect, select, table

from onbeat.core.errors import Conflict
from onbeat.storage.backends.base import Backend

VERSION_TABLE = "onbeat_format"
_SCRIPTS = Path(__file__).with_name("migrations")
# Migrations are numbered by their file names, so the common start needs no Alembic import.
FORMAT = max(script.name[:4] for script in (_SCRIPTS / "versions").glob("[0-9]*.py"))


def migrate(backend: Backend, connection: Connection) -> None:
    if _is_current(connection):
        return
    with backend.migration_lock(connection):
        found = _stored_format(connection)
        if found == FORMAT:
            return
        if found > FORMAT:
            raise Conflict(
                f"the database {backend.describe()} has format {found}, from a newer onbeat; "
                f"this one reads up to {FORMAT}. Upgrade onbeat."
            )
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
        command.upgrade(config, "head")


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
    return str(connection.scalar(select(column("version_num")).select_from(table(VERSION_TABLE))) or "")
