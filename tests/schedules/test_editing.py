"""Edits, pauses, deletion and maintenance."""

import pytest

from onbeat.core.errors import Conflict, NotFound
from tests.schedules.helpers import BROKEN, NAP, at, column, create, outcomes, runs_of, stretches


def test_an_edit_keeps_what_it_does_not_mention_and_null_restores_a_default(rig):
    schedules = rig.client.schedules
    before = schedules.get(create(rig, name="job", tags=["a"], overlapPolicy="allow", misfireGraceMs=5000))
    rig.advance("20s")

    after = schedules.update("job", input={"nap": "1s"}, overlapPolicy=None, until=at("1h"))

    changed = {"input": {"nap": "1s"}, "overlapPolicy": "skip", "until": at("1h"), "updatedAt": at("20s")}
    assert after == schedules.get("job") == before | changed | {"revision": after["revision"]}


def test_only_timing_edits_restart_the_countdown(sqlite_rig):
    schedules = sqlite_rig.client.schedules
    schedule = create(sqlite_rig)
    sqlite_rig.advance("20s")

    assert schedules.update(schedule, interval="60s")["nextRunAt"] == at("1m")
    assert schedules.update(schedule, interval="2m")["nextRunAt"] == at("2m20s")
    assert schedules.update(schedule, cron="0 12 * * *")["nextRunAt"] == at("12h")
    assert schedules.update(schedule, timezone="Asia/Tokyo")["nextRunAt"] == at("3h")
    assert schedules.update(schedule, interval="1m")["timezone"] is None


@pytest.mark.parametrize(("edit", "following"), [({"interval": "1h"}, "1h1m"), ({"name": "renamed"}, "2m")])
def test_an_edit_that_races_with_a_tick_loses_neither(rig, edit, following):
    schedule = create(rig)
    rig.clock.advance(60_000)
    rig.client.schedules.update(schedule, **edit)
    rig.settle()

    record = rig.client.schedules.get(schedule)
    assert [(run["scheduledAt"], run["status"]) for run in runs_of(rig, schedule)] == [(at("1m"), "succeeded")]
    assert record == record | edit | {"nextRunAt": at(following)}


def test_a_refused_edit_changes_nothing(rig):
    create(rig, name="taken")
    schedule = create(rig)
    rig.clock.advance(60_000)
    with pytest.raises(Conflict):
        rig.client.schedules.update(schedule, interval="1h", name="taken")
    rig.advance("1m")
    assert outcomes(rig, schedule) == ["triggered", "triggered"]


def test_a_pause_that_races_with_a_tick_accounts_for_it(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig)
    rig.clock.advance(180_000)
    rig.client.schedules.pause(schedule)
    rig.advance("5m")

    assert stretches(rig, schedule) == [(at("1m"), "misfire", 2), (at("3m"), "dropped", 1)]
    assert runs_of(rig, schedule) == []


@pytest.mark.parametrize("misfire", ["skip", "fire-once", "catch-up"])
def test_resuming_fires_nothing_for_the_pause(sqlite_rig, misfire):
    rig = sqlite_rig
    schedule = create(rig, misfirePolicy=misfire)
    (paused,) = rig.client.schedules.pause(schedule, reason="migration")
    assert (paused["enabled"], paused["pausedReason"], paused["nextRunAt"]) == (False, "migration", None)

    rig.advance("10m30s")
    assert rig.client.schedules.resume(schedule)[0]["pausedReason"] is None
    rig.advance("30s")
    assert stretches(rig, schedule) == [(at("11m"), "triggered", 1)]


def test_pausing_and_resuming_by_tag(rig):
    schedules = rig.client.schedules
    tagged = {create(rig, tags=["etl"]), create(rig, tags=["x", "etl"])}
    create(rig, tags=["etl2", "ETL"])

    schedules.pause(tag="etl")
    assert set(column(schedules.list(enabled=False), "id")) == tagged
    schedules.resume(tag="etl")
    assert schedules.list(enabled=False) == []
    with pytest.raises(NotFound):
        schedules.pause(tag="et")


def test_failures_in_a_row_pause_a_schedule(sqlite_rig):
    rig = sqlite_rig
    schedules = rig.client.schedules
    schedule = create(rig, pauseAfterFailures=2)
    for nap in (BROKEN, None, BROKEN, BROKEN, BROKEN):
        schedules.update(schedule, input={"nap": nap})
        rig.advance("1m")

    runs = runs_of(rig, schedule)
    assert column(runs, "status") == ["failed", "succeeded", "failed", "failed"]
    assert schedules.get(schedule)["pausedReason"].startswith(f"2 failures in a row; the last was {runs[-1]['id']}")

    schedules.resume(schedule)
    rig.advance("1m")
    assert schedules.get(schedule)["enabled"]


def test_a_limit_set_during_a_streak_reports_the_whole_streak(sqlite_rig):
    schedules = sqlite_rig.client.schedules
    schedule = create(sqlite_rig, BROKEN)
    sqlite_rig.advance("2m")
    schedules.update(schedule, pauseAfterFailures=1)
    sqlite_rig.advance("1m")
    assert schedules.get(schedule)["pausedReason"].startswith("3 failures in a row")


def test_deleting_a_workflow_pauses_its_schedules_until_they_have_a_target(rig):
    schedules = rig.client.schedules
    for name in ("old", "new"):
        rig.publish(name, NAP)
    schedule = create(rig, kind="graph", target="old", input={"nap": None}, tags=["t"])
    rig.client.workflows.delete("old")

    assert schedules.get(schedule)["pausedReason"] == "its workflow old was deleted"
    with pytest.raises(Conflict, match="no workflow 'old'"):
        schedules.resume(schedule)
    assert not schedules.resume(tag="t")[0]["enabled"]

    schedules.update(schedule, target="new", enabled=True)
    rig.advance("1m")
    assert column(runs_of(rig, schedule), "workflow") == ["new"]


def test_deleting_a_schedule_keeps_its_runs_and_starts_no_more(rig):
    schedule = create(rig, "90s", overlapPolicy="buffer-one", name="job")
    rig.advance("2m")
    rig.client.schedules.delete(schedule)
    rig.advance("5m")

    assert column(runs_of(rig, schedule), "status") == ["succeeded"]
    with pytest.raises(NotFound):
        rig.client.schedules.get(schedule)
    assert create(rig, name="job") != schedule


def test_maintenance_is_downtime_and_leaves_pauses_alone(sqlite_rig):
    rig = sqlite_rig
    skipping, catching = create(rig, misfireGraceMs=1000), create(rig, misfirePolicy="catch-up")
    paused = create(rig, enabled=False)
    rig.client.maintenance(True)
    rig.advance("3m30s")
    assert rig.client.runs.list() == []
    assert column(rig.client.schedules.list(enabled=False), "id") == [paused]

    rig.client.maintenance(False)
    rig.settle()
    assert stretches(rig, skipping) == [(at("1m"), "misfire", 3)]
    assert "maintenance" in rig.ticks(skipping)[0]["reason"]
    assert outcomes(rig, catching) == ["triggered"] * 3
    assert column(rig.client.schedules.list(enabled=False), "id") == [paused]


def test_neither_a_held_tick_nor_an_edit_starts_a_run_in_maintenance(sqlite_rig):
    rig = sqlite_rig
    held, edited = create(rig, "90s", overlapPolicy="buffer-one"), create(rig, interval="3m")
    rig.advance("2m")
    rig.client.maintenance(True)
    rig.advance("1m")
    rig.client.schedules.update(edited, interval="1h")
    rig.settle()
    assert (outcomes(rig, held), outcomes(rig, edited)) == (["triggered", "held"], ["dropped"])

    rig.client.maintenance(False)
    rig.settle()
    assert outcomes(rig, held) == ["triggered", "triggered", "held"]


def test_a_resumed_schedule_remembers_the_deadlines_that_its_pause_passed_over(rig):
    schedule = create(rig)
    rig.client.schedules.pause(schedule, reason="incident")
    rig.advance("150s")
    rig.client.schedules.resume(schedule)
    rig.advance("1m")
    record = rig.client.schedules.get(schedule)
    assert record["pausedReason"] is None
    assert record["lastPause"] == {"firstDeadline": at("1m"), "resumedAt": at("150s"), "reason": "incident"}
