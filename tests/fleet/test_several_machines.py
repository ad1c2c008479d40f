import os
import signal
import sqlite3
import time
from collections import Counter
from contextlib import ExitStack
from itertools import accumulate, pairwise

import psutil
import pytest

from onbeat.core.clock import from_iso
from tests.fleet.servers import MariaDb, Postgres, Redis
from tests.support.backends import connect
from tests.support.processes import eventually

NOTE = 'steps: [run: echo "$ONBEAT_RUN_ID" >> executed]'
GROUPED = "{concurrency: {group: pair, limit: 2}, steps: [run: sleep 0.5]}"
THROTTLED = "{throttle: {key: few, limit: 3, period: 2s}, steps: [run: 'true']}"


class LockedFile:
    """SQLite has no server to restart. Its outage is another program that keeps the file locked."""

    def __init__(self, fleet):
        self._path = fleet.root / "shared.db"

    def crash(self):
        self._other = sqlite3.connect(self._path, timeout=30)
        self._other.execute("BEGIN IMMEDIATE")

    def start(self):
        self._other.close()


@pytest.fixture(params=["sqlite", "postgres", "mariadb", "redis"])
def store(request, fleet):
    with ExitStack() as stack:
        if request.param == "sqlite":
            server = LockedFile(fleet)
        else:
            server = stack.enter_context({"postgres": Postgres, "mariadb": MariaDb, "redis": Redis}[request.param]())
            fleet.env["ONBEAT_SCHEDULE_STORE" if request.param == "redis" else "ONBEAT_DB"] = server.address
        stack.callback(fleet.close)
        yield server


def commits(fleet):
    with connect(fleet.env["ONBEAT_DB"]) as connection:
        return connection.exec_driver_sql("SELECT revision FROM onbeat_writer").scalar()


def freeze_between_turns(fleet, process):
    """A process that freezes in its turn as the writer holds up all the others, which is a test of its own."""
    os.kill(process.popen.pid, signal.SIGSTOP)
    time.sleep(0.3)
    before = commits(fleet)
    time.sleep(0.7)
    if commits(fleet) > before + 1:
        return True
    os.kill(process.popen.pid, signal.SIGCONT)
    time.sleep(0.1)
    return False


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wind_down(api):
    paused_at = time.time() * 1000
    api.schedules.pause(tag="test")
    eventually(lambda: (status := api.status())["queued"] + status["running"] == 0, 60)
    return paused_at


def check_deadlines(api, schedule, interval_ms, paused_at):
    """One record for every deadline up to the pause, and one run for every record that says so."""
    ticks = api.schedules.history(schedule["id"], limit=None)[::-1]
    starts = list(accumulate((tick["count"] * interval_ms for tick in ticks), initial=from_iso(schedule["nextRunAt"])))
    assert [from_iso(tick["scheduledAt"]) for tick in ticks] == starts[:-1]
    assert starts[-1] > paused_at
    runs = api.runs.list(tags=[f"schedule:{schedule['id']}"], limit=None)
    fired = [(tick["scheduledAt"], tick["runId"]) for tick in ticks if tick["outcome"] == "triggered"]
    assert sorted((run["scheduledAt"], run["id"]) for run in runs) == fired
    return ticks


def test_nothing_is_lost_or_doubled_while_processes_and_the_database_fail(fleet, store):
    survivor, killed_server, _ = [fleet.machine("serve") for _ in range(3)]
    frozen_worker, killed_worker = [
        fleet.machine("worker", "--provides", "polyglot", "--provides", name) for name in ("frozen", "killed")
    ]
    api = fleet.connect(survivor)
    plans = [(NOTE, misfire) for misfire in ("skip", "fire-once", "catch-up")]
    schedules = [
        api.schedules.create(
            **fleet.body(text), interval="400ms", overlapPolicy="allow", misfirePolicy=policy, tags=["test"]
        )
        for text, policy in plans + [(GROUPED, "skip"), (THROTTLED, "skip")] * 3
    ]
    doomed, _ = fleet.blocked_run("doomed", "killed")
    late, late_shell = fleet.blocked_run("late", "frozen")
    endless, endless_shell = fleet.blocked_run("endless", "frozen")

    killed_server.kill()
    killed_worker.kill()
    eventually(lambda: freeze_between_turns(fleet, frozen_worker))
    taken_back = [fleet.ended(run_id) for run_id in (doomed, late, endless)]
    assert all("interrupted: its worker stopped answering" in run["error"] for run in taken_back)

    fleet.release("late")
    eventually(lambda: is_gone(late_shell))
    os.kill(frozen_worker.popen.pid, signal.SIGCONT)
    eventually(lambda: is_gone(endless_shell))

    patient, patient_shell = fleet.blocked_run("patient", "frozen")
    store.crash()
    fleet.release("patient")
    eventually(lambda: is_gone(patient_shell))
    time.sleep(2)
    store.start()
    assert fleet.ended(patient)["output"]["stdout"] == "began\nlate"
    assert fleet.logs(patient) == "began\nlate\n"
    back_at = time.time() * 1000
    eventually(lambda: from_iso(api.schedules.get(schedules[0]["id"])["nextRunAt"]) > back_at + 1000)
    paused_at = wind_down(api)

    assert [api.runs.get(run["id"]) for run in taken_back] == taken_back
    assert fleet.logs(late) == "began\n"
    ticks = [tick for schedule in schedules for tick in check_deadlines(api, schedule, 400, paused_at)]
    runs = {run["id"]: run for run in api.runs.list(tags=["test"], limit=None)}
    assert len(runs) == sum(tick["outcome"] == "triggered" for tick in ticks)
    assert all(run["status"] == "succeeded" or "interrupted" in run["error"] for run in runs.values())

    def runs_of(chosen):
        return [run for run in runs.values() if run["scheduleId"] in {schedule["id"] for schedule in chosen}]

    executed = Counter((fleet.folder / "executed").read_text().split())
    assert set(executed.values()) == {1}
    assert {run["id"] for run in runs_of(schedules[:3]) if run["status"] == "succeeded"} <= set(executed) <= set(runs)
    moments = (("createdAt", 1), ("finishedAt", -1))
    changes = sorted((from_iso(run[moment]), by) for run in runs_of(schedules[3::2]) for moment, by in moments)
    assert max(accumulate(by for _, by in changes)) == 2
    admitted = sorted(from_iso(run["createdAt"]) for run in runs_of(schedules[4::2]))
    assert min(fourth - first for first, fourth in zip(admitted, admitted[3:], strict=False)) >= 2000

    if not isinstance(store, LockedFile):
        log = survivor.log()
        assert log.count("waiting, and trying again") == log.count("is back") == 1
    assert not any("Traceback" in process.log() for process in fleet.processes)
    outcomes = Counter(tick["outcome"] for tick in ticks for _ in range(tick["count"]))
    print("COUNTS", outcomes.total(), dict(outcomes), dict(Counter(run["status"] for run in runs.values())))


def test_four_servers_fire_each_deadline_once(fleet, empty_database):
    fleet.env["ONBEAT_DB"] = empty_database("postgres")
    api = fleet.connect([fleet.machine("serve") for _ in range(4)][-1])
    request = {**fleet.body(NOTE), "interval": "1s", "overlapPolicy": "allow", "misfirePolicy": "catch-up"}
    schedules = api.schedules.create_many([{**request, "tags": ["test"]}] * 5)
    eventually(lambda: len(api.runs.list(limit=None)) >= 20)
    paused_at = wind_down(api)

    for schedule in schedules:
        ticks = check_deadlines(api, schedule, 1000, paused_at)
        assert {tick["outcome"] for tick in ticks[:3]} == {"triggered"}
        assert all(from_iso(b["scheduledAt"]) - from_iso(a["scheduledAt"]) == 1000 for a, b in pairwise(ticks))
    assert sorted((fleet.folder / "executed").read_text().split()) == sorted(r["id"] for r in api.runs.list(limit=None))
