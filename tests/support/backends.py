"""Throwaway databases on real servers. Without a server its tests skip, except in CI."""

import asyncio
import os
import secrets
import tempfile
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path

import pytest
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import DBAPIError

from onbeat.core.clock import SystemClock
from onbeat.storage.database import Database
from onbeat.storage.tables import metadata

SERVERS = {
    "postgres": os.environ.get("ONBEAT_TEST_POSTGRES", "postgresql://127.0.0.1/postgres"),
    "mysql": os.environ.get("ONBEAT_TEST_MYSQL", "mysql://root@127.0.0.1/"),
}
REDIS = os.environ.get("ONBEAT_TEST_REDIS", "redis://127.0.0.1")
_DRIVERS = {"postgresql": "postgresql+psycopg", "mysql": "mysql+pymysql", "sqlite": "sqlite"}


def missing(reason):
    if os.environ.get("CI"):
        pytest.fail(f"{reason}, and CI must run this test")
    pytest.skip(reason)


def connect(address, **options):
    return _engine(address, **options).connect()


@lru_cache(maxsize=8)
def _engine(address, **options):
    """It keeps compiled statements, and no connection."""
    url = make_url(address)
    return create_engine(url.set(drivername=_DRIVERS[url.drivername]), poolclass=NullPool, **options)


@contextmanager
def throwaway_database(kind):
    name = f"onbeat_test_{secrets.token_hex(6)}"
    try:
        with connect(SERVERS[kind], isolation_level="AUTOCOMMIT") as admin:
            admin.exec_driver_sql(f"CREATE DATABASE {name}")
    except DBAPIError:
        missing(f"no {kind} server at {make_url(SERVERS[kind])!r} (set ONBEAT_TEST_{kind.upper()})")
    try:
        yield make_url(SERVERS[kind]).set(database=name).render_as_string(hide_password=False)
    finally:
        with connect(SERVERS[kind], isolation_level="AUTOCOMMIT") as admin:
            admin.exec_driver_sql(f"DROP DATABASE {name}" + (" WITH (FORCE)" if kind == "postgres" else ""))


def empty(address):
    """Quicker than a new database for each test."""
    with connect(address) as connection, connection.begin():
        for table in metadata.tables.values():
            if table.name != "onbeat_writer":
                connection.execute(table.delete())


def migrate(address):
    asyncio.run(Database(address, SystemClock()).close())


def make_home(home):
    """Unless it exists. Writing out an empty database is quicker than migrating one for each test."""
    if not home.exists():
        home.mkdir(0o700, parents=True)
        (home / "onbeat.db").touch(0o600)
        (home / "onbeat.db").write_bytes(_empty_sqlite())


@cache
def _empty_sqlite():
    with tempfile.TemporaryDirectory() as folder:
        migrate(f"sqlite:///{folder}/onbeat.db")
        return Path(folder, "onbeat.db").read_bytes()


@contextmanager
def throwaway_redis():
    """The address of a schedule store whose keys no other test shares."""
    import redis

    prefix = f"onbeat-test-{secrets.token_hex(6)}"
    with redis.Redis.from_url(REDIS) as server:
        try:
            server.ping()
        except redis.ConnectionError:
            missing(f"no Redis server at {REDIS} (set ONBEAT_TEST_REDIS)")
        try:
            yield f"{REDIS}?prefix={prefix}"
        finally:
            for key in server.scan_iter(f"*{prefix}*"):
                server.delete(key)
