"""onbeat's durability on SQLite, for peers that connect through SQLAlchemy."""

import sqlite3

from sqlalchemy import Engine, event


def use_wal_and_fsync():
    @event.listens_for(Engine, "connect")
    def configure(connection, _record):
        if isinstance(connection, sqlite3.Connection):
            for pragma in ("busy_timeout=30000", "journal_mode=WAL", "synchronous=FULL", "fullfsync=ON"):
                connection.execute(f"PRAGMA {pragma}")
