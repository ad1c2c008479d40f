import asyncio
from contextlib import ExitStack

import pytest

from onbeat.core.clock import SystemClock
from onbeat.storage.database import Database
from tests.support.backends import throwaway_database

KINDS = ["sqlite", "postgres", "mysql"]


@pytest.fixture(params=KINDS)
def blank(request, tmp_path):
    """The address of a database that has no tables."""
    if request.param == "sqlite":
        yield f"sqlite:///{tmp_path}/onbeat.db"
        return
    with throwaway_database(request.param) as address:
        yield address


@pytest.fixture(params=KINDS)
def address(request, tmp_path, empty_database):
    return empty_database(request.param) or f"sqlite:///{tmp_path}/onbeat.db"


@pytest.fixture
def open_database():
    def open_one(address):
        database = Database(address, SystemClock())
        stack.callback(lambda: asyncio.run(database.close()))
        return database

    with ExitStack() as stack:
        yield open_one
