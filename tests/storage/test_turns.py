"""Requests that wait together share a turn, and a turn is a few round trips."""

import asyncio
import time

import pytest
from sqlalchemy.exc import IntegrityError

from onbeat.core.errors import Invalid, Unavailable
from onbeat.engine.commands import start_run
from onbeat.engine.runs.rows import runs_where
from onbeat.schedules.commands import create
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.config import Config
from onbeat.server.embedded import Embedded
from onbeat.storage.statements import Insert
from onbeat.storage.tables import applied, runs
from tests.fleet.servers import Redis
from tests.support.commits import LOST, UNCONFIRMED
from tests.support.delay_proxy import counted
from tests.support.machines import Machines, finish_steps
from tests.support.processes import eventually

NAP = "steps: [sleep: 1h]"


@pytest.fixture(autouse=True)
def _endless_turns(monkeypatch):
    monkeypatch.setattr("onbeat.storage.turns._SECONDS_FOR_REQUESTS", 60)
    monkeypatch.setattr("onbeat.engine.loop.gathering._LONGEST_SECONDS", 60)


def together(rig, *works):
    async def wait():
        return await asyncio.gather(*map(rig.system.database.write, works), return_exceptions=True)

    return rig.embedded.call(wait())


def starter(rig):
    return lambda tx: start_run(tx, rig.pipeline(NAP)).id


def stored(rig):
    return sorted(run["id"] for run in rig.client.runs.list())


def test_requests_that_wait_together_share_one_commit_even_if_one_is_refused(rig):
    rig.pump()
    start, before = starter(rig), rig.system.database.revision
    first, refused, *others = together(rig, start, lambda tx: start_run(tx, {}), *[start] * 8)
    assert isinstance(refused, Invalid)
    assert stored(rig) == sorted([first, *others])
    assert rig.system.database.revision == before + 1


def test_a_request_that_fails_or_is_a_dry_run_affects_no_other(rig):
    start = starter(rig)

    def fail_halfway(tx):
        start(tx)
        raise Invalid("too late")

    def dry_run(tx):
        tx.dry_run = True
        return start(tx)

    def break_a_constraint(tx):
        tx.write_many(Insert(applied), [("test", "twice", "", "", False)] * 2)

    def ask_what_the_driver_cannot_send(tx):
        tx.rows(runs.select().where(runs.c.id == "\ud800"))

    def ask_it_beside_unwritten_runs(tx):
        tx.rows(runs_where(runs.c.id == "\ud800"))

    for odd, outcome in [
        (fail_halfway, Invalid),
        (dry_run, str),
        (break_a_constraint, IntegrityError),
        (ask_what_the_driver_cannot_send, UnicodeError),
        (ask_it_beside_unwritten_runs, UnicodeError),
    ]:
        before = stored(rig)
        first, result, last = together(rig, start, odd, start)
        assert isinstance(result, outcome)
        assert stored(rig) == sorted([*before, first, last]), odd.__name__


@pytest.mark.parametrize("fate", [LOST, UNCONFIRMED])
def test_a_commit_in_doubt_fails_all_its_requests_and_repeats_none(rig, commits, fate):
    commits.fate = fate
    assert [type(each) for each in together(rig, *[starter(rig)] * 3)] == [Unavailable] * 3
    assert len(stored(rig)) == (3 if fate == UNCONFIRMED else 0)


def test_a_schedule_is_not_called_created_when_a_later_request_finds_its_store_away(make_rig):
    with Redis() as redis:
        rig = make_rig(schedule_store=redis.address, work="none")
        redis.crash()
        results = together(
            rig,
            lambda tx: create(tx, {**rig.pipeline(NAP), "interval": "1m"}),
            lambda tx: Schedules.of(tx).next_due_at(),
        )
    assert [type(each) for each in results] == [Unavailable] * 2


@pytest.fixture(params=["postgres", "mysql"])
def proxy(request, empty_database):
    with counted(empty_database(request.param)) as address_and_count:
        yield address_and_count


def test_turns_and_exchanges_are_a_few_round_trips(proxy, make_rig, tmp_path):
    address, round_trips = proxy
    machines = Machines(make_rig, tmp_path, address)
    server, worker = machines.server, machines.add()

    def trips_of(action):
        round_trips()
        action()
        return round_trips()

    for _ in range(2):  # the first fills caches
        submitting = trips_of(lambda: together(server, *[starter(server)] * 20))
        claiming = trips_of(worker.step)
        finish_steps(worker)
        reporting, applying = trips_of(worker.step), trips_of(server.step)
    assert len(server.client.runs.list(status="running")) == 40
    assert (submitting, claiming, reporting, applying) == (2, 3, 1, 2)


def test_a_commit_does_not_send_an_idle_worker_to_the_database(proxy, empty_database, make_rig, tmp_path, request):
    """It polls, so its round trips follow the time and not the commits."""
    address, round_trips = proxy
    server = Machines(make_rig, tmp_path, empty_database(request.node.callspec.id)).server
    with Embedded(Config(tmp_path / "idle", address, work="any", provides=("gpu",))) as idle:
        eventually(lambda: len(server.client.status()["instances"]) == 2 and idle.system.loop.due_at)
        began = time.monotonic()
        round_trips()
        for _ in range(100):
            server.start(NAP)
        assert round_trips() < 15 + 40 * (time.monotonic() - began)


def test_callers_that_are_answered_together_go_on_sharing_turns(tmp_path):
    async def ask_again_and_again(database, delay):
        for _ in range(20):
            for _ in range(delay):  # as their requests would be read one after another
                await asyncio.sleep(0)
            turns.append(await database.write(lambda tx: tx))

    async def crowd(database):
        await asyncio.gather(*(ask_again_and_again(database, delay) for delay in range(1, 9)))

    turns = []
    with Embedded(Config(home=tmp_path, ticking=True)) as embedded:
        embedded.call(crowd(embedded.system.database))
    assert len(set(turns)) < 30
