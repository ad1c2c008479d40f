"""A migration of a database that is in use: killed, watched, and started beside other processes."""

import asyncio
import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from sqlalchemy import Engine, column, event, inspect, table

from onbeat.core.errors import Conflict
from onbeat.storage.backends.base import Backend
from onbeat.storage.compression import decompress
from onbeat.storage.database import Database
from onbeat.storage.migrate import FORMAT
from onbeat.storage.migrations import migration
from onbeat.storage.sql import DatabaseNow
from onbeat.storage.tables import metadata
from tests.operations.formats.make_live import load_rows
from tests.support.backends import connect, migrate
from tests.support.first_format import create_tables, recorded
from tests.support.processes import eventually
from tests.support.rig import FakeClock

only_sqlite = pytest.mark.parametrize("blank", ["sqlite"], indirect=True)
LEASES = table("onbeat_instances", column("seen_at"))


class Killed(Exception):
    pass


class HastyClock:
    """A minute passes between any two looks at it."""

    def __init__(self):
        self.monotonic = itertools.count(step=60_000).__next__


def migrate_slowly(address):
    asyncio.run(Database(address, HastyClock()).close())


def migrate_quietly(address):
    asyncio.run(Database(address, FakeClock()).close())


def fill(address):
    create_tables(address)
    load_rows(address, recorded()["tables"])
    return address


@pytest.fixture
def old(blank, monkeypatch):
    monkeypatch.setattr(migration, "BATCH_ROWS", 20)
    return fill(blank)


@contextmanager
def after_each_statement(hear):
    def listener(_connection, _cursor, statement, parameters, *_rest):
        hear(statement.strip(), parameters)

    def send(backend, connection, commands):
        real_send(backend, connection, commands)
        if commands[0].sql == "COMMIT":
            hear("COMMIT", ())

    real_send = Backend.send
    event.listen(Engine, "after_cursor_execute", listener)
    try:
        with patch.object(Backend, "send", send):
            yield
    finally:
        event.remove(Engine, "after_cursor_execute", listener)


def contents(address):
    with connect(address) as connection:
        assert {*inspect(connection).get_table_names()} == {*metadata.tables, "onbeat_format"}
        return {name: set(connection.execute(each.select())) for name, each in metadata.tables.items()}


def stored_format(address):
    with connect(address) as connection:
        return connection.exec_driver_sql("SELECT version_num FROM onbeat_format").scalar_one()


def set_lease(address, age_ms):
    with connect(address) as connection, connection.begin():
        connection.execute(LEASES.update().values(seen_at=DatabaseNow() - age_ms))


def test_killed_after_every_write_it_ends_as_if_it_never_was(old, tmp_path):
    migrate(undisturbed := fill(f"sqlite:///{tmp_path}/undisturbed.db"))
    writes, fatal, formats = [], set(), []

    def kill_at_a_new_point(statement, parameters):
        if re.match("CREATE|ALTER|DROP|INSERT|UPDATE|DELETE|COMMIT", statement):
            writes.append(f"{statement} {parameters}")
            if (point := (writes[-2] if statement == "COMMIT" else None, writes[-1])) not in fatal:
                fatal.add(point)
                raise Killed  # the connection is closed with nothing more sent

    while FORMAT not in formats:
        with after_each_statement(kill_at_a_new_point), pytest.raises(Killed):
            migrate(old)
        formats.append(stored_format(old))
        if formats[-1] == "0001":  # which 0.1.0 would run on; it refuses any that sorts later
            with connect(old) as connection:
                assert {*inspect(connection).get_table_names()} == recorded()["tables"].keys()

    assert formats == sorted(formats, key=["0001", "0002-unfinished", "0002"].index)
    assert formats.count("0002-unfinished") > 10
    assert contents(old) == contents(undisturbed)


@only_sqlite
def test_large_outputs_are_stored_apart_below_every_later_id(old, open_database):
    later_id = open_database(old).transact(lambda tx: f"{tx.serial():016x}")
    large = [step["output"] for step in recorded()["tables"]["onbeat_steps"] if len(step["output"] or "") > 2048]
    outputs = contents(old)["onbeat_outputs"]
    assert sorted(decompress(row.compressed) for row in outputs) == sorted(large)
    assert max(row.id for row in outputs) < later_id


@only_sqlite
def test_a_damaged_body_does_not_keep_the_database_shut(old):
    with connect(old) as connection, connection.begin():
        connection.exec_driver_sql("UPDATE onbeat_graphs SET document = substr(document, 2)")
    migrate(old)
    after = contents(old)
    assert len(after["onbeat_ended_steps"] | after["onbeat_live_steps"]) == len(recorded()["tables"]["onbeat_steps"])


@only_sqlite
def test_a_long_migration_says_how_far_it_is(old, caplog):
    migrate_slowly(old)
    total = len(recorded()["tables"]["onbeat_steps"])
    assert re.findall(r"migrating steps: (\d+) of (\d+)", caplog.text) == [
        (str(done), str(total)) for done in (*range(20, total, 20), total)
    ]
    assert caplog.messages[-1].endswith(f"migrated to format {FORMAT}")


@only_sqlite
def test_a_short_one_says_nothing(old, caplog):
    migrate_quietly(old)
    assert (stored_format(old), caplog.messages) == (FORMAT, [])


def test_another_process_waits_for_it_and_says_so(old, caplog):
    under_way = threading.Event()

    def linger(statement, _parameters):
        if statement == "COMMIT" and not under_way.is_set():
            under_way.set()
            eventually(lambda: "waiting for another process to finish migrating" in caplog.text)

    with after_each_statement(linger), ThreadPoolExecutor() as pool:
        first = pool.submit(migrate_quietly, old)
        assert under_way.wait(40)
        migrate_slowly(old)
        assert stored_format(old) == FORMAT
        first.result()
    assert "migrating steps" not in caplog.text  # the second, which tells everything, moved none


def test_it_refuses_to_begin_under_a_process_that_renews_its_lease(old, caplog):
    set_lease(old, 1_000)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(migrate_slowly, old)
        eventually(lambda: "to be sure that process 1 on old has stopped" in caplog.text)
        set_lease(old, 0)
        with pytest.raises(Conflict, match=r"an earlier onbeat is still using it \(process 1 on old\). Stop"):
            starting.result()
    assert stored_format(old) == "0001"


@only_sqlite
def test_the_lease_of_a_killed_process_is_waited_for(old, caplog):
    set_lease(old, 1_000)
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(migrate_slowly, old)
        eventually(lambda: "to be sure that process 1 on old has stopped" in caplog.text)
        assert stored_format(old) == "0001"
        set_lease(old, 21_000)
        starting.result()
    assert stored_format(old) == FORMAT
