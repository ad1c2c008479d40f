"""Throwaway databases, empty or copied from another."""

import os
import secrets
import shutil
from contextlib import contextmanager, nullcontext
from statistics import median

from sqlalchemy import NullPool, create_engine, make_url

from benchmarks.harness.checks import seconds_of
from tests.support.delay_proxy import delayed

POSTGRES = os.environ.get("ONBEAT_BENCH_POSTGRES", "postgresql://127.0.0.1/postgres")


def connect(address, **options):
    url = make_url(address)
    if url.drivername == "sqlite":
        return create_engine(url, poolclass=NullPool, connect_args={"timeout": 60}, **options).connect()
    url = url.set(drivername="postgresql+psycopg")
    return create_engine(url, poolclass=NullPool, connect_args={"connect_timeout": 10}, **options).connect()


def administer(address, statement):
    with connect(address, isolation_level="AUTOCOMMIT") as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None


def reached(address, away):
    """A context that gives the address to use, so that the database is `away` milliseconds there and back."""
    return delayed(address, away) if away else nullcontext(address)


def added_round_trip(away):
    """The milliseconds that the proxy really adds to a query."""

    def round_trip(address):
        with connect(address, isolation_level="AUTOCOMMIT") as connection:
            return 1000 * median(seconds_of(connection.exec_driver_sql, "SELECT 1") for _ in range(100))

    with delayed(POSTGRES, away) as address:
        return round_trip(address) - round_trip(POSTGRES)


@contextmanager
def database(kind, folder, template=None):
    """Its address. A copy is flushed first, or the sample's first fsync would pay for it."""
    if kind == "sqlite":
        path = folder / "onbeat.db"
        if template:
            shutil.copyfile(make_url(template).database, path)
            with open(path, "rb+") as file:
                os.fsync(file.fileno())
        yield f"sqlite:///{path}"
        return
    name = f"onbeat_bench_{secrets.token_hex(6)}"
    source = f"TEMPLATE {make_url(template).database}" if template else ""
    if template and int(administer(POSTGRES, "SHOW server_version_num")) >= 150000:
        source += " STRATEGY FILE_COPY"
    try:
        administer(POSTGRES, f"CREATE DATABASE {name} {source}")
        yield make_url(POSTGRES).set(database=name).render_as_string(hide_password=False)
    finally:
        administer(POSTGRES, f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")
