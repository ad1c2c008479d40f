"""Crashes between Redis and SQL, beyond what the contract asks of every store."""

import shlex

import pytest
import redis
from msgspec.structs import replace

from onbeat.core.errors import DataLost, Unavailable
from onbeat.schedules.contract import PAST, Bench, StoreContract, sample
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.opening import open_store
from tests.fleet.servers import Redis
from tests.support.backends import REDIS, throwaway_redis


@pytest.fixture
def store_address():
    with throwaway_redis() as address:
        yield address


class TestRedis(StoreContract):
    @pytest.fixture
    def store(self, store_address):
        return open_store(store_address)

    def test_every_kind_of_change_is_undone_with_its_transaction(self, store, bench):
        bench.write(store.add, stored := [sample(2, name="edited"), sample(1, name="deleted", source="/file")])

        def change(tx):
            store.delete(tx, [stored[1].id])
            store.update(tx, [replace(stored[0], name="deleted", target="http")])
            store.add(tx, [sample(3, name="edited")])

        bench.crash_before_commit(change)
        assert bench.read(store.get, [sample(3).id, *(schedule.id for schedule in stored)]) == stored
        for wanted in (Filter(), Filter(target="shell"), Filter(due=True)):
            assert bench.write(store.select, wanted, None, 9) == stored
        assert bench.read(store.ids_by_name, ["edited", "deleted"]) == {s.name: s.id for s in stored}

    def test_a_writer_that_lost_its_turn_cannot_write(self, store, bench, open_database):
        bench.write(store.add, [schedule := sample(1)])
        successor = Bench(store, open_database("memory://"), None)  # the first one's lock does not hold it up

        def overtaken(tx):
            store.due(tx, 1)
            successor.write(store.due, 1)
            bench.decide(tx, schedule)

        with pytest.raises(Unavailable, match="another writer took over"):
            bench.write(overtaken)
        assert bench.write(store.next_due_at) == PAST

    def test_deleting_everything_leaves_no_index_entry(self, store, bench, store_address):
        bench.write(store.add, [first := sample(1, name="a", source="/a")])
        bench.write(store.update, [replace(first, name="b", source="/b", target="http")])
        bench.write(store.delete, [first.id])
        prefix = store_address.partition("prefix=")[2]
        with redis.Redis.from_url(REDIS) as server:
            assert list(server.scan_iter(f"*{prefix}*")) == [f"{{{prefix}}}:state".encode()]


@pytest.fixture
def server():
    with Redis(durable=False) as made:
        yield made


@pytest.fixture
def rig(server, make_rig):
    return make_rig(schedule_store=server.address)


def every_minute(rig):
    request = {**rig.pipeline("steps: [run: 'true']"), "interval": "1m", "misfirePolicy": "catch-up"}
    return rig.client.schedules.create(**request)["id"]


def test_a_redis_that_forgets_its_last_writes_repeats_no_tick(server, rig):
    schedule = every_minute(rig)
    with server.client() as client:
        client.save()
    rig.advance("3m")
    server.crash()
    with pytest.raises(Unavailable, match="cannot use the schedule store"):
        rig.client.schedules.get(schedule)
    server.start()
    rig.advance("2m")
    assert [tick["outcome"] for tick in rig.ticks(schedule)] == ["triggered"] * 5
    assert len(rig.client.runs.list()) == 5


def test_a_redis_that_forgets_an_edit_stops_all_work_until_someone_has_seen_to_it(server, rig):
    schedule = every_minute(rig)
    with server.client() as client:
        client.save()
    rig.client.schedules.pause(schedule)
    server.crash()
    server.start()
    with pytest.raises(DataLost, match="lost its latest changes") as raised:
        rig.advance("1m")
    with server.client() as client:
        client.execute_command(*shlex.split(raised.value.message.partition("redis-cli")[2]))
    assert rig.client.runs.list() == []
    rig.advance("1m")
    assert rig.client.runs.list()


def test_a_pass_stands_when_redis_fails_just_after_its_commit(server, rig):
    schedule = every_minute(rig)
    with server.client() as client:

        def crash(_ticks):
            client.save()
            server.crash()

        rig.system.tick_observers.append(crash)
        rig.clock.advance(60_000)
        rig.step()
        rig.system.tick_observers.clear()
        server.start()
        assert client.hkeys("{onbeat}:note") == [schedule.encode()]
        rig.advance("1m")
        assert not client.exists("{onbeat}:note")
    assert [run["status"] for run in rig.client.runs.list()] == ["succeeded"] * 2


def test_an_idle_worker_waits_with_the_others_while_redis_is_away(server, make_rig):
    rig = make_rig(schedule_store=server.address, ticking=False)
    rig.pump()
    server.crash()
    rig.clock.advance(1000)
    with pytest.raises(Unavailable, match="cannot use the schedule store"):
        rig.step()
