import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from onbeat.core.errors import Unavailable
from onbeat.storage.backends import mysql, postgres
from onbeat.storage.settings import get_setting, set_setting
from onbeat.storage.sql import among
from onbeat.storage.statements import Delete, Insert, Update
from onbeat.storage.tables import applied

INSERT, DELETE = Insert(applied), Delete(applied)
UPDATE = Update(applied, ["content", "scheduled"], ["subject", "name"])
TEXTS = ["a", "A", "a ", "á", "null", "1", "🕰", "😀", 'it\'s "%s" \\ ?', "line\nbreak\t\x01", ""]


def contents(database):
    return {row.name: (row.content, row.scheduled) for row in database.transact(lambda tx: tx.rows(applied.select()))}


def test_batches_keep_keys_apart_and_text_as_it_was(address, open_database):
    database = open_database(address)
    database.transact(lambda tx: tx.write_many(INSERT, [("test", text, "", "old", False) for text in TEXTS]))
    changes = [(text, True, "test", text) for text in [*TEXTS[1:], "absent"]]
    for _ in range(2):  # rows count as matched also when nothing changes
        assert database.transact(lambda tx: tx.write_many(UPDATE, changes).count) == len(TEXTS) - 1
    assert contents(database) == {text: (text, True) for text in TEXTS} | {"a": ("old", False)}

    named = applied.select().where(among(applied.c.name, "names"))
    assert [row.name for row in database.transact(lambda tx: tx.rows(named, names=["a "]))] == ["a "]
    assert (
        database.transact(lambda tx: tx.write_many(DELETE, [("test", "a"), ("test", "🕰"), ("test", "no")]).count) == 2
    )
    assert contents(database).keys() == set(TEXTS) - {"a", "🕰"}


def test_a_batch_may_be_larger_than_a_packet(address, open_database):
    database, names, large = open_database(address), list(map(str, range(10))), '"' * 2**20
    database.transact(lambda tx: tx.write_many(INSERT, [("test", name, large, "", False) for name in names]))
    assert (
        database.transact(lambda tx: tx.write_many(UPDATE, [(large, True, "test", name) for name in names]).count) == 10
    )
    assert set(contents(database).values()) == {(large, True)}


def count(tx):
    set_setting(tx, "count", (get_setting(tx, "count") or 0) + 1)


def test_writers_of_several_processes_take_turns(address, open_database):
    databases = [open_database(address) for _ in range(3)]
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda database: [database.transact(count) for _ in range(20)], databases))
    assert databases[0].transact(lambda tx: get_setting(tx, "count")) == 60


@pytest.mark.parametrize("address", ["postgres", "mysql"], indirect=True)
def test_a_writer_that_freezes_in_its_turn_is_cut_off(address, open_database, monkeypatch):
    other = open_database(address)
    for backend in (postgres, mysql):
        monkeypatch.setattr(backend, "FROZEN_SECONDS", 1)
    frozen, has_turn, thawed = open_database(address), threading.Event(), threading.Event()

    def freeze(tx):
        set_setting(tx, "count", 100)
        has_turn.set()
        thawed.wait(30)

    with ThreadPoolExecutor(1) as thread:
        late = thread.submit(frozen.transact, freeze)
        has_turn.wait(30)
        other.transact(count)
        thawed.set()
        assert isinstance(late.exception(), Unavailable)
    frozen.transact(count)
    assert other.transact(lambda tx: get_setting(tx, "count")) == 2


def test_everything_runs_in_memory(make_rig):
    rig = make_rig(database="memory://")
    schedule = rig.client.schedules.create(**rig.pipeline("steps: [run: echo hello]"), interval="1m")
    rig.advance("3m")
    assert [rig.log(tick["runId"]) for tick in rig.ticks(schedule["id"])] == ["hello\n"] * 3
    assert not list(rig.config.home.glob("*.db"))
    assert make_rig(database="memory://").client.schedules.list() == []
