"""`skip_run`."""

import pytest

from onbeat.core.errors import Conflict
from tests.engine.support import begun, blocked, ended, release, status, statuses, step
from tests.schedules.helpers import BROKEN, at, column, listen, runs_of

BRANCHES = """
nodes:
  busy: {run: '%s'}
  after_busy: {needs: busy, sleep: 0s}
  asleep: {sleep: 1d}
  asking: {approve: Go}
  items: {for_each: [1, 2], max_parallel: 1, sleep: 1d}
  wait: {sleep: 1m}
  skip: {needs: wait, skip_run: "nothing for ${{ run.attempt }}"}
  after_skip: {needs: skip, sleep: 0s}
  roll_back: {needs: [busy, skip], if: failure(), sleep: 0s}
  unlock: {needs: [busy, skip], if: always(), sleep: 0s}
"""


def skipping_beside(rig, command):
    run_id = rig.start(BRANCHES % command)
    begun(rig, "busy")
    rig.advance("1m", settle=False)
    rig.until(lambda: step(rig, run_id, "skip")["finishedAt"])
    assert status(rig, run_id) == "running"
    return run_id


def test_executing_steps_finish_and_only_always_steps_start(sqlite_rig):
    rig = sqlite_rig
    run_id = skipping_beside(rig, blocked("busy"))
    release(rig, "busy")
    run = ended(rig, run_id)
    assert (run["status"], run["error"]) == ("skipped", "nothing for 1")
    assert {name for name, became in statuses(run).items() if became != "skipped"} == {"busy", "wait", "skip", "unlock"}
    assert statuses(run)["busy"] == statuses(run)["unlock"] == "succeeded"
    assert column(rig.client.runs.list(status="skipped"), "id") == [run_id]
    with pytest.raises(Conflict, match=r"was skipped.*--from"):
        rig.client.runs.retry(run_id)
    assert step(rig, rig.client.runs.retry(run_id, from_step="after_skip")["id"], "skip")["reused"] is False


def test_it_hides_no_failure_of_another_branch(sqlite_rig):
    run_id = skipping_beside(sqlite_rig, blocked("busy") + "; exit 3")
    release(sqlite_rig, "busy")
    run = ended(sqlite_rig, run_id)
    assert (run["status"], statuses(run)["roll_back"]) == ("failed", "succeeded")


def test_a_cancel_still_stops_what_executes_and_spares_the_clean_up(sqlite_rig):
    run_id = skipping_beside(sqlite_rig, blocked("busy"))
    sqlite_rig.client.runs.cancel(run_id)
    run = ended(sqlite_rig, run_id)
    assert (run["status"], statuses(run)["unlock"]) == ("cancelled", "succeeded")


def test_it_may_answer_a_failure_and_in_a_child_skips_only_the_step_that_called_it(sqlite_rig):
    rig = sqlite_rig
    rig.publish("child", "steps: [{sleep: '${{ input.no }}'}, {if: failure(), skip_run: gave up}]")
    run = rig.run("steps: [{id: call, workflow: child}, {id: next, sleep: 0s}]")
    assert (run["status"], statuses(run)) == ("succeeded", {"call": "skipped", "next": "succeeded"})
    assert status(rig, run["steps"][0]["childRunId"]) == "skipped"


def test_to_its_schedule_it_is_neither_a_success_nor_a_failure(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    events = [listen(rig, name) for name in ("run.succeeded", "run.failed", "run.cancelled", "schedule.recovered")]
    body = rig.pipeline("""
        steps: [{if: not input.nap, skip_run: nothing today}, {sleep: "${{ input.nap }}"}]
        output: ${{ schedule.previous.scheduled_at }}
    """)
    schedule = schedules.create(**body, interval="1m")["id"]
    for nap in ("0s", BROKEN, None):
        schedules.update(schedule, input={"nap": nap})
        rig.advance("1m")
    assert [len(each()) for each in events] == [1, 1, 0, 0]
    assert BROKEN in schedules.get(schedule)["failing"]

    backfill = schedules.backfill(schedule, at("1m"), at("3m"))["id"]
    rig.settle()
    progress = schedules.backfill_progress(backfill)
    assert [progress[key] for key in ("total", "skipped", "failed", "done")] == [2, 2, 0, True]

    schedules.update(schedule, input={"nap": "0s"})
    rig.advance("1m")
    assert runs_of(rig, schedule)[-1]["output"] == at("1m")


def test_a_condition_in_place_of_the_reason_does_not_skip_when_it_is_false(sqlite_rig):
    run = sqlite_rig.run("steps: [{skip_run: '${{ input.rows == 0 }}'}]", input={"rows": 3})
    assert (run["status"], "put the condition in `if`" in run["error"]) == ("failed", True)
