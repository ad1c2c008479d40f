"""Failed commits, locks, crashes, and faults that belong to one schedule."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Invalid, Unavailable
from onbeat.core.ids import derived_run_id
from onbeat.engine.admission.lifecycle import Runs
from onbeat.schedules.cadence import Cadence
from tests.schedules.helpers import BROKEN, at, column, create, listen, napping, outcomes, runs_of
from tests.support.commits import LOST, UNCONFIRMED, Commits
from tests.support.processes import eventually, is_alive


@pytest.mark.parametrize("fate", [LOST, UNCONFIRMED])
def test_a_deadline_its_run_and_its_events_commit_together(rig, monkeypatch, fate):
    failed = listen(rig, "run.failed")
    schedule = create(rig, BROKEN)
    rig.settle()
    rig.clock.advance(60_000)
    Commits(monkeypatch).fate = fate
    with pytest.raises(Unavailable):
        rig.step()
    assert len(rig.ticks(schedule)) == len(runs_of(rig, schedule)) == (fate == UNCONFIRMED)

    rig.settle()
    run_id = derived_run_id(from_iso(at("1m")), schedule)
    assert column(rig.ticks(schedule), "runId") == column(runs_of(rig, schedule), "id") == [run_id]
    assert len(failed()) == 1


@pytest.fixture
def unlucky(monkeypatch):
    """The ids of schedules whose runs cannot be made, through no fault of theirs."""
    schedules, real_submit = set(), Runs.submit

    def submit(batch, submissions):
        if any(submission.schedule_id in schedules for submission in submissions):
            raise MemoryError("out of memory")
        return real_submit(batch, submissions)

    monkeypatch.setattr(Runs, "submit", submit)
    return schedules


def test_a_tick_that_meets_an_internal_fault_is_retried_as_itself(sqlite_rig, unlucky):
    rig = sqlite_rig
    schedule, neighbour = create(rig, interval="1h"), create(rig, interval="1h")
    unlucky.add(schedule)
    rig.advance("61m")
    assert (outcomes(rig, schedule), column(runs_of(rig, neighbour), "createdAt")) == (["held"], [at("1h")])

    unlucky.clear()
    rig.advance("30s")
    assert column(rig.ticks(schedule), "runId") == [derived_run_id(from_iso(at("1h")), schedule)]


def test_near_the_next_deadline_it_is_errored(sqlite_rig, unlucky):
    rig = sqlite_rig
    failing = listen(rig, "schedule.failing")
    schedule = create(rig)
    unlucky.add(schedule)
    rig.advance("119s")
    assert outcomes(rig, schedule) == ["errored"]
    assert column(failing(), "reason") == ["internal error: out of memory"]

    unlucky.clear()
    rig.advance("1s")
    assert outcomes(rig, schedule) == ["errored", "triggered"]


def test_a_schedule_at_fault_is_skipped_and_the_next_tick_starts_afresh(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, None, "concurrency: {group: '${{ input.shop }}'}", overlapPolicy="buffer-one")
    rig.advance("90s")
    rig.client.schedules.update(schedule, input={"nap": None, "shop": "eu"})
    rig.advance("30s")

    assert outcomes(rig, schedule) == ["invalid", "triggered"]
    assert "shop" in rig.ticks(schedule)[0]["reason"]


def test_a_cadence_that_stops_working_pauses_its_schedule_alone(sqlite_rig, monkeypatch):
    broken, neighbour = create(sqlite_rig, cron="* * * * *", timezone="Asia/Tokyo"), create(sqlite_rig)
    real_after = Cadence.after

    def after(cadence, deadline):
        if cadence.timezone:
            raise Invalid("unknown time zone 'Asia/Tokyo'")
        return real_after(cadence, deadline)

    monkeypatch.setattr(Cadence, "after", after)
    sqlite_rig.advance("2m")
    assert "unknown time zone" in sqlite_rig.client.schedules.get(broken)["pausedReason"]
    assert outcomes(sqlite_rig, neighbour) == ["triggered", "triggered"]


def test_a_locked_database_makes_ticks_late_and_loses_none(sqlite_rig):
    rig = sqlite_rig
    rig.client.schedules.create_many([{**napping(rig), "interval": "1m", "misfirePolicy": "skip"}] * 200)
    rig.clock.advance(60_000)
    other = sqlite3.connect(rig.config.home / "onbeat.db", isolation_level=None)
    other.execute("BEGIN IMMEDIATE")
    with ThreadPoolExecutor(1) as pool:
        ticking = pool.submit(rig.settle)
        try:
            with pytest.raises(TimeoutError):
                ticking.result(timeout=3)
            assert len(rig.client.schedules.list(due=True)) == 200
            rig.clock.advance(3_000)
        finally:
            other.close()
        ticking.result()

    runs = rig.client.runs.list(limit=None)
    assert len(runs) == len(set(column(runs, "scheduleId"))) == 200
    assert {(run["scheduledAt"], run["createdAt"], run["status"]) for run in runs} == {
        (at("1m"), at("63s"), "succeeded")
    }


def test_a_run_that_died_with_its_server_blocks_no_later_tick(site):
    server, pids = site.serve(), site.folder / "pids"
    pids.touch()
    with site.client() as client:
        body = {"kind": "node", "target": "shell", "config": {"run": "echo $$ >> pids; exec sleep 60"}}
        schedule = client.schedules.create(**body, folder=str(site.folder), interval="500ms")["id"]
        eventually(lambda: pids.read_text() and client.schedules.get(schedule)["lastRunStatus"] == "skipped:overlap")
    server.kill()

    site.serve()
    eventually(lambda: len(pids.read_text().split()) == 2)
    with site.client() as client:
        new, crashed = client.runs.list()
    assert (new["status"], crashed["status"]) == ("running", "failed")
    assert "interrupted" in crashed["error"]
    assert [is_alive(int(pid)) for pid in pids.read_text().split()] == [False, True]
