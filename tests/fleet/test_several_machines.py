import os
import random
import signal
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import accumulate, pairwise

import psutil
import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Conflict
from tests.fleet.servers import MariaDb, Postgres, Redis
from tests.support.backends import connect
from tests.support.delay_proxy import delayed
from tests.support.processes import eventually

FREEZES = int(os.environ.get("ONBEAT_TEST_FREEZES", "20"))  # raise it for a longer storm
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
            if request.param == "redis":
                fleet.env["ONBEAT_SCHEDULE_STORE"] = server.address
            else:
                fleet.env["ONBEAT_DB"] = stack.enter_context(delayed(server.address, 1))
        stack.callback(fleet.close)
        yield server


def commits(fleet):
    with connect(fleet.env["ONBEAT_DB"]) as connection:
        return connection.exec_driver_sql("SELECT revision FROM onbeat_writer").scalar()


def freeze_between_turns(fleet, process):
    """One that freezes in a write on SQLite, or while it stands in for the servers, holds up all the others."""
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
    assert sorted(((run["scheduledAt"], run["id"]) for run in runs), key=lambda each: from_iso(each[0])) == fired
    return ticks


def test_nothing_is_lost_or_doubled_while_processes_and_the_database_fail(fleet, store):
    is_remote = isinstance(store, Postgres | MariaDb)
    fleet.env["ONBEAT_LEASE"] = "7s"  # a busy machine must not end the lease of a worker that is well
    survivor, killed_server = [fleet.machine("serve", *["--no-worker"] * is_remote) for _ in range(2)]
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
    time.sleep(1)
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


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_worker_that_is_frozen_at_any_moment_of_a_storm_stalls_nobody(fleet, empty_database, kind):
    """A stall would last until the database cut the worker off, and that would be in its log."""
    chance, is_over = random.Random(1), threading.Event()
    with delayed(empty_database(kind), 1) as address, ExitStack() as stack:
        stack.callback(fleet.close)
        fleet.env |= {"ONBEAT_DB": address, "ONBEAT_LEASE": "60s"}
        server = fleet.machine("serve", "--no-worker")
        eventually(lambda: fleet.connect(server).status()["instances"])  # or the workers would stand in for it
        frozen = fleet.machine("worker")
        fleet.machine("worker", "--provides", "polyglot", "--provides", "awake")
        api = fleet.connect(server)

        def submit_and_cancel():
            started = []
            while not is_over.is_set():
                started += (api.runs.start(**fleet.body(NOTE))["id"] for _ in range(2))
                with suppress(Conflict):
                    api.runs.cancel(started[-1])
                is_over.wait(0.02)
            return started

        with ThreadPoolExecutor(2) as threads:
            callers = [threads.submit(submit_and_cancel) for _ in range(2)]
            try:
                for _ in range(FREEZES):
                    time.sleep(chance.uniform(0, 0.05))
                    os.kill(frozen.popen.pid, signal.SIGSTOP)
                    probe = api.runs.start(**fleet.body("{requires: awake, steps: [sleep: 0s]}"))
                    assert fleet.ended(probe["id"])["status"] == "succeeded"
                    os.kill(frozen.popen.pid, signal.SIGCONT)
            finally:
                is_over.set()
        eventually(lambda: (status := api.status())["queued"] + status["running"] == 0)

        statuses = {run["id"]: run["status"] for run in api.runs.list(limit=None)}
        started = {run_id: statuses[run_id] for caller in callers for run_id in caller.result()}
        executed = Counter((fleet.folder / "executed").read_text().split())
        assert set(executed.values()) == {1}
        assert {run_id for run_id, status in started.items() if status != "cancelled"} <= set(executed)
        assert set(started.values()) <= {"succeeded", "cancelled"}
        assert not any("trying again" in process.log() for process in fleet.processes)
        print("COUNTS", FREEZES, dict(Counter(started.values())), len(executed))
