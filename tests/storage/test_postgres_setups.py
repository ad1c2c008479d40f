"""PostgreSQL behind a pooler, and at the URLs that libpq takes."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from sqlalchemy import String, func, make_url, select, text

from onbeat.core.errors import Unavailable
from onbeat.storage.statements import Prepared
from tests.fleet.servers import PgBouncer, free_port
from tests.support.backends import connect, missing
from tests.support.processes import eventually

on_postgres = pytest.mark.parametrize("address", ["postgres"], indirect=True)
NAMES = ("enable_seqscan", "lock_timeout", "idle_in_transaction_session_timeout", "synchronous_commit")
SETTINGS = Prepared(select(*(func.current_setting(name, type_=String) for name in NAMES)))
OWN_SETTINGS = ("off", "20s", "15s", "on")
SESSION = """
    SELECT name, setting FROM pg_settings
    UNION ALL SELECT 'prepared', statement FROM pg_prepared_statements
    UNION ALL SELECT 'listening', pg_listening_channels()
    UNION ALL SELECT 'locked', mode FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
    UNION ALL SELECT 'process', pg_backend_pid()::text
"""


def session_of_another_client(address):
    with connect(address) as connection:
        return set(map(tuple, connection.exec_driver_sql(SESSION)))


def settings_in_and_outside_a_turn(database):
    async def ask():
        return [tuple(await use(lambda tx: tx.first(SETTINGS))) for use in (database.write, database.write_unlocked)]

    return asyncio.run(ask())


@pytest.mark.parametrize("blank", ["postgres"], indirect=True)
def test_behind_pgbouncer_it_works_and_leaves_nothing_for_other_clients(blank, site, open_database):
    with connect(blank, isolation_level="AUTOCOMMIT") as connection:
        connection.exec_driver_sql(f"ALTER DATABASE {make_url(blank).database} SET synchronous_commit = off")
    with PgBouncer(blank) as pooler:
        before = session_of_another_client(pooler.address)
        site.env |= {"ONBEAT_DB": pooler.address, "ONBEAT_SECRET_KEY": "one key for the server and the worker"}
        processes = [site.serve("--no-worker"), site.start("worker").wait_until_ready()]
        client = site.client()
        for _ in range(8):  # psycopg would prepare a statement that it has seen five times
            run_id = client.runs.start(kind="node", target="shell", config={"run": "echo hi"}, folder="/")["id"]
            eventually(lambda run_id=run_id: client.runs.get(run_id)["status"] == "succeeded")

        assert settings_in_and_outside_a_turn(open_database(pooler.address)) == [OWN_SETTINGS] * 2
        assert session_of_another_client(pooler.address) == before
        assert not any("ERROR" in process.log().upper() for process in processes)
        site.close()


@pytest.mark.parametrize("blank", ["postgres"], indirect=True)
def test_behind_pgbouncer_a_migration_keeps_its_lock_to_itself(blank, open_database):
    with PgBouncer(blank) as pooler:
        before = session_of_another_client(pooler.address)
        with connect(blank, isolation_level="AUTOCOMMIT") as direct:
            direct.exec_driver_sql("CREATE TABLE onbeat_format (version_num text PRIMARY KEY CHECK (false))")
            with pytest.raises(Unavailable, match="check constraint"):
                open_database(pooler.address)
            assert session_of_another_client(pooler.address) == before
            direct.exec_driver_sql("DROP TABLE onbeat_format")

        with ThreadPoolExecutor() as threads:
            starts = [threads.submit(open_database, pooler.address) for _ in range(2)]
            while not all(start.done() for start in starts):
                assert session_of_another_client(pooler.address) == before
        assert all(start.result() for start in starts)


@on_postgres
def test_a_direct_connection_keeps_its_settings_and_listens(address, open_database):
    database = open_database(address)
    assert settings_in_and_outside_a_turn(database) == [OWN_SETTINGS] * 2
    assert database.transact(lambda tx: tx.scalar(text("SELECT count(*) FROM pg_prepared_statements")))
    assert database.backend.can_listen


@on_postgres
@pytest.mark.parametrize(
    "shape",
    [
        "postgresql://{login}127.0.0.1:{closed},{host}:{port}/{name}?target_session_attrs=read-write",
        "postgres://{login}{host}:{port},127.0.0.1:{closed}/{name}",
        "postgresql://{login}/{name}?host={host}&host=127.0.0.1&port={port}&port={closed}",
        "postgresql://{login}/{name}?host=127.0.0.1,{host}&port={closed},{port}",
        "postgresql+psycopg://{login}/{name}?host={host}:{port}&host=127.0.0.1:{closed}",
        "postgresql://{login}{folder}:{port}/{name}",
        "postgresql://{login}?host={folder}&port={port}&dbname={name}",
    ],
)
def test_any_url_of_libpq_serves_both_writer_and_readers(address, make_rig, shape):
    url = make_url(address)
    with connect(address) as connection:
        folder = connection.exec_driver_sql("SHOW unix_socket_directories").scalar().split(",")[0]
    if "{folder}" in shape and not os.path.exists(f"{folder}/.s.PGSQL.{url.port or 5432}"):
        missing("PostgreSQL has no socket on this machine")
    login = "".join(address.partition("://")[2].rpartition("@")[:2])
    parts = {"host": url.host, "port": url.port or 5432, "name": url.database, "folder": quote(folder, safe="")}
    rig = make_rig(database=shape.format(login=login, closed=free_port(), **parts))
    rig.publish("job", "steps: [run: 'true']")
    assert rig.client.workflows.get("job")["version"] == 1


@pytest.mark.parametrize("query", ["", "?sslpassword=Kq7x&colour=Kq7x", "?password=Kq7x&password=Kq7x%00"])
def test_several_hosts_that_fail_are_named_without_the_password(open_database, query):
    place = f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}/jobs"
    with pytest.raises(Unavailable) as raised:
        open_database(f"postgresql://ann:Kq7x,@/1@{place}{query}")
    assert f"postgresql://ann:***@{place}: " in raised.value.message
    assert "Kq7x" not in raised.value.message
