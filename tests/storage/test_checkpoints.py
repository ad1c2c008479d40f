"""SQLite before 3.51.3 can corrupt a file if one connection commits while another begins a checkpoint."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import Engine, event, text

from onbeat.storage.backends import sqlite
from onbeat.storage.statements import Insert
from onbeat.storage.tables import settings

ROW = "x" * 100_000


def could_write(path):
    with closing(sqlite3.connect(path, timeout=0, isolation_level=None)) as other:
        try:
            other.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return False
    return True


@pytest.fixture
def checkpoints(tmp_path):
    """For each checkpoint, whether another connection could have committed as it began."""
    seen = []

    def trace(connection, _record):
        connection.set_trace_callback(
            lambda sql: "wal_checkpoint" in sql and seen.append(could_write(tmp_path / "onbeat.db"))
        )

    event.listen(Engine, "connect", trace)
    yield seen
    event.remove(Engine, "connect", trace)


@pytest.mark.parametrize("way", ["write", "write_unlocked"])
def test_no_commit_can_meet_a_checkpoint_and_the_log_stays_short(
    tmp_path, open_database, checkpoints, monkeypatch, way
):
    monkeypatch.setattr(sqlite, "CHECKPOINT_BYTES", 1 << 20)
    path = tmp_path / "onbeat.db"
    databases = [open_database(f"sqlite:///{path}") for _ in range(2)]
    sizes = []

    async def write_all():
        for number in range(60):

            def add(tx, name=f"row{number}"):
                assert tx.scalar(text("PRAGMA wal_autocheckpoint")) == 0
                return tx.write_many(Insert(settings), [(name, ROW)]).count

            assert await getattr(databases[number % 2], way)(add) == 1
            sizes.append((tmp_path / "onbeat.db-wal").stat().st_size)

    asyncio.run(write_all())

    assert 4 <= len(checkpoints) <= 10
    assert not any(checkpoints)
    assert max(sizes) < (1 << 20) + 2 * len(ROW)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert connection.execute("SELECT count(*) FROM onbeat_settings WHERE value = ?", [ROW]).fetchone() == (60,)
