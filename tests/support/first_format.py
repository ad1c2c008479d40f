"""Databases as release 0.1.0 left them."""

import json
import lzma
from functools import cache
from importlib import import_module

from alembic.migration import MigrationContext
from alembic.operations import Operations

from tests.operations.formats.make_live import FIXTURE
from tests.support.backends import connect


@cache
def recorded(store="sql"):
    return json.loads(lzma.decompress(FIXTURE.read_bytes()))[store]


def create_tables(address):
    with connect(address) as connection, connection.begin():
        with Operations.context(MigrationContext.configure(connection)):
            import_module("onbeat.storage.migrations.versions.0001_first_format").upgrade(None)
        connection.exec_driver_sql("CREATE TABLE onbeat_format (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
