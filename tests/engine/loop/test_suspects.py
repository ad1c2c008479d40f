"""A run or schedule that makes every turn fail is found, and fails alone."""

import time

import pytest
from sqlalchemy import text
from sqlalchemy.exc import IntegrityError, OperationalError

from onbeat.core.errors import Unavailable
from onbeat.schedules.ticking.ticker import Ticker
from onbeat.storage.tables import runs, schedules
from onbeat.storage.transaction import Tx
from tests.engine.support import ended, start, status
from tests.schedules.helpers import column, create, listen, outcomes
from tests.support import backends


def change(rig, statement):
    with backends.connect(rig.config.database_address) as connection, connection.begin():
        connection.execute(statement)


def refuse(rig, table, condition):
    when = f"BEFORE INSERT ON onbeat_{table} WHEN {condition}"
    change(rig, text(f"CREATE TRIGGER refusal {when} BEGIN SELECT RAISE(ABORT, 'not this row'); END"))


def stumble(rig):
    """Make passes until one fails, and then until they go through."""
    with pytest.raises(Exception):  # noqa: B017
        rig.until(lambda: False)
    with pytest.raises(Exception):  # noqa: B017
        rig.step()
    rig.settle()


def test_a_run_whose_rows_are_refused_fails_and_its_parent_and_group_go_on(sqlite_rig, caplog):
    rig = sqlite_rig
    rig.publish("kid", "{concurrency: {group: db}, nodes: {cursed: {sleep: 1s}}}")
    rig.publish("parent", "steps: [workflow: kid]")
    parent, beside = start(rig, "parent"), [rig.start("steps: [sleep: 1s]") for _ in range(9)]
    rig.settle()
    behind = rig.start("{concurrency: {group: db}, steps: [sleep: 0s]}")
    refuse(rig, "ended_steps", "NEW.step = 'cursed'")
    rig.clock.advance(1_000)
    stumble(rig)

    (kid,) = rig.client.runs.list(workflow="kid")
    assert (kid["status"], kid["error"]) == ("failed", "internal error: IntegrityError('not this row')")
    assert f"run {kid['id']} made every turn fail" in caplog.text
    assert kid["id"] in ended(rig, parent)["error"]
    assert {status(rig, run) for run in (*beside, behind)} == {"succeeded"}


def test_a_result_that_cannot_be_stored_fails_its_run(sqlite_rig):
    rig = sqlite_rig
    refuse(rig, "ended_steps", "NEW.output = '666'")
    failed = listen(rig, "run.failed")
    doomed, beside = (rig.start(f"steps: [code: return {number}]") for number in (666, 1))
    stumble(rig)
    assert (ended(rig, doomed)["status"], ended(rig, beside)["output"]) == ("failed", 1)
    assert [event["run"]["id"] for event in failed()] == [doomed]


def test_damaged_rows_stop_their_own_run_and_schedule(rig, caplog):
    broken, sound = create(rig), create(rig)
    doomed, beside = (rig.start("steps: [sleep: 1m]") for _ in range(2))
    rig.settle()
    change(rig, runs.update().where(runs.c.id == doomed).values(context="{"))
    change(rig, schedules.update().where(schedules.c.id == broken).values(settings="{"))
    rig.restart()
    rig.clock.advance(60_000)
    stumble(rig)
    assert (status(rig, doomed), status(rig, beside), outcomes(rig, sound)) == ("failed", "succeeded", ["triggered"])
    assert f"schedule {broken} made every turn fail" in caplog.text


def test_a_schedule_whose_runs_are_refused_is_paused_with_the_cause(sqlite_rig):
    rig = sqlite_rig
    paused = listen(rig, "schedule.paused")
    broken, *sound = (create(rig) for _ in range(5))
    refuse(rig, "runs", f"NEW.schedule_id = '{broken}'")
    rig.clock.advance(60_000)
    stumble(rig)
    assert column(paused(), "reason") == ["internal error: IntegrityError('not this row')"]
    assert not rig.client.schedules.get(broken)["enabled"]
    assert [outcomes(rig, schedule) for schedule in sound] == [["triggered"]] * 4


def test_nobody_is_blamed_for_an_outage_or_for_a_fault_that_all_share(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    schedule, run = create(rig), rig.start("steps: [sleep: 1m]")
    rig.settle()
    rig.clock.advance(60_000)
    for fault in (OperationalError, IntegrityError):

        def fail(*_, fault=fault):
            raise fault("COMMIT", None, OSError("no"))

        with monkeypatch.context() as patch:
            patch.setattr(Tx, "commit", fail)
            for _ in range(5):
                with pytest.raises((Unavailable, IntegrityError)):
                    rig.step()
    rig.settle()
    assert (outcomes(rig, schedule), status(rig, run)) == (["triggered"], "succeeded")


@pytest.mark.parametrize(("cpu_seconds", "cause"), [(0, "frozen, or was waiting"), (150, "busy with its own work")])
def test_a_missed_deadline_says_whose_delay_it_was(sqlite_rig, monkeypatch, cpu_seconds, cause):
    rig, process_time = sqlite_rig, time.process_time
    schedule = create(rig)
    rig.settle()
    monkeypatch.setattr(time, "process_time", lambda: process_time() + cpu_seconds)
    rig.clock.advance(180_000)
    rig.settle()
    assert cause in rig.ticks(schedule)[0]["reason"]


def test_a_fault_of_onbeats_own_is_not_called_an_outage(sqlite_rig, monkeypatch):
    rig, loop = sqlite_rig, sqlite_rig.system.loop
    schedule = create(rig)
    rig.settle()
    with monkeypatch.context() as patch:
        patch.setattr(Ticker, "advance", None)
        rig.clock.advance(180_000)
        rig.embedded.call(loop.try_step())
    rig.settle()
    assert "onbeat was held up by an internal error" in rig.ticks(schedule)[0]["reason"]
