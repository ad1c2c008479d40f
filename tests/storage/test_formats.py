import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import inspect

from onbeat.core.errors import Conflict
from onbeat.storage.migrate import FORMAT, VERSION_TABLE
from onbeat.storage.tables import metadata
from tests.support.backends import connect, migrate

# Imports once and forks, so that the processes reach each database at the same moment.
RACE = """
import multiprocessing, sys
import alembic.command
from tests.support.backends import migrate

context = multiprocessing.get_context("fork")
barrier = context.Barrier(4, timeout=60)

def race():
    try:
        for address in sys.argv[1:]:
            barrier.wait()
            migrate(address)
    except BaseException:
        barrier.abort()
        raise

racers = [context.Process(target=race) for _ in range(4)]
for racer in racers:
    racer.start()
sys.exit(any([racer.join() or racer.exitcode for racer in racers]))
"""


def shape(connection):
    """As the database itself reports it: types, collations, keys and index conditions."""
    found = inspect(connection)

    def of(table):
        indexes = [
            {**index, "dialect_options": {name: str(value) for name, value in index.get("dialect_options", {}).items()}}
            for index in found.get_indexes(table)
        ]
        return (
            [{**column, "type": repr(column["type"])} for column in found.get_columns(table)],
            found.get_pk_constraint(table),
            sorted(indexes, key=lambda index: index["name"]),
            connection.dialect.name == "sqlite" and found.get_table_options(table),
        )

    return {table: of(table) for table in found.get_table_names() if table != VERSION_TABLE}


def test_the_migrations_make_the_declared_tables(blank):
    migrate(blank)
    with connect(blank) as connection:
        migrated = shape(connection)
        metadata.drop_all(connection)
        metadata.create_all(connection)
        assert migrated == shape(connection)
    assert migrated.keys() == metadata.tables.keys()


def test_processes_may_migrate_an_empty_database_at_once(blank, request):
    addresses = [f"{blank}{number}" for number in range(6)] if blank.startswith("sqlite") else [blank]
    subprocess.run([sys.executable, "-c", RACE, *addresses], cwd=request.config.rootpath, check=True)
    for address in addresses:
        with connect(address) as connection:
            assert connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").all() == [(FORMAT,)]
            assert connection.exec_driver_sql("SELECT id, revision FROM onbeat_writer").all() == [(1, 0)]


def test_a_newer_format_is_refused_untouched(blank):
    with connect(blank) as connection, connection.begin():
        connection.exec_driver_sql(f"CREATE TABLE {VERSION_TABLE} (version_num VARCHAR(32))")
        connection.exec_driver_sql(f"INSERT INTO {VERSION_TABLE} VALUES ('9000')")
    with pytest.raises(Conflict, match=r"format 9000, from a newer onbeat.*Upgrade"):
        migrate(blank)
    with connect(blank) as connection:
        assert inspect(connection).get_table_names() == [VERSION_TABLE]
        assert connection.exec_driver_sql(f"SELECT * FROM {VERSION_TABLE}").all() == [("9000",)]


@pytest.mark.parametrize("blank", ["mysql"], indirect=True)
def test_a_migration_that_mysql_could_not_roll_back_is_finished_later(blank):
    migrate(blank)
    with connect(blank) as connection:
        whole = shape(connection)
        for statement in (
            "DELETE FROM onbeat_format",
            "DROP TABLE onbeat_ticks",
            "DROP INDEX onbeat_runs_wake ON onbeat_runs",
        ):
            connection.exec_driver_sql(statement)
        migrate(blank)
        assert shape(connection) == whole


def test_opening_waits_for_no_writer(tmp_path, open_database):
    migrate(address := f"sqlite:///{tmp_path}/onbeat.db")
    with closing(sqlite3.connect(tmp_path / "onbeat.db")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert other.execute("PRAGMA journal_mode").fetchone() == ("wal",)
        open_database(address)
