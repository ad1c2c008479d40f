"""A tick that comes while earlier work is going on."""

import pytest

from tests.schedules.helpers import GROUP, NAP, at, column, create, occupy_group, outcomes, runs_of


def test_skip_is_the_default_and_names_the_blocking_run(rig):
    schedule = create(rig, "150s")
    rig.advance("4m")

    ticks, record = rig.ticks(schedule), rig.client.schedules.get(schedule)
    assert outcomes(rig, schedule) == ["triggered", "overlap", "overlap", "triggered"]
    assert ticks[0]["runId"] in ticks[1]["reason"]
    assert (record["lastRunStatus"], record["lastRunId"]) == ("triggered", ticks[3]["runId"])
    assert record["nextRunAt"] == at("5m")


def test_a_queued_run_blocks_too(sqlite_rig):
    schedule = create(sqlite_rig, "1s", requires="absent")
    sqlite_rig.advance("2m")
    assert outcomes(sqlite_rig, schedule) == ["triggered", "overlap"]


def test_allow_fires_regardless(sqlite_rig):
    schedule = create(sqlite_rig, "1h", overlapPolicy="allow")
    sqlite_rig.advance("3m")
    assert column(runs_of(sqlite_rig, schedule), "status") == ["running"] * 3


def test_buffer_one_holds_one_tick_across_a_restart_and_fires_it_with_the_current_body(rig):
    schedule = create(rig, "150s", overlapPolicy="buffer-one")
    rig.advance("3m")
    assert outcomes(rig, schedule) == ["triggered", "held", "overlap"]

    rig.client.schedules.update(schedule, input={"nap": "1s"})
    rig.restart()
    rig.advance("45s")

    first, second = runs_of(rig, schedule)
    assert outcomes(rig, schedule) == ["triggered", "triggered", "overlap"]
    assert (second["scheduledAt"], second["startedAt"]) == (at("2m"), first["finishedAt"])
    assert second["input"] == {"nap": "1s"}


def test_cancel_other_stops_the_run_and_its_children_and_a_newer_tick_replaces_the_held_one(sqlite_rig):
    rig = sqlite_rig
    rig.publish("child", "steps: [{sleep: 1h}, {if: always(), sleep: 90s}]")
    schedule = create(rig, **rig.pipeline("steps: [{workflow: {name: child}}]"), overlapPolicy="cancel-other")
    rig.advance("2m")
    assert outcomes(rig, schedule) == ["triggered", "held"]

    rig.advance("1m45s")
    old, new = runs_of(rig, schedule)
    assert outcomes(rig, schedule) == ["triggered", "overlap", "triggered"]
    assert (old["status"], old["finishedAt"], new["startedAt"]) == ("cancelled", at("3m30s"), at("3m30s"))
    assert column(rig.client.runs.list(workflow="child"), "status") == ["running", "cancelled"]


@pytest.mark.parametrize(
    ("edit", "outcome"),
    [
        ({"enabled": False}, "dropped"),
        ({"interval": "1h"}, "dropped"),
        ({"until": at("1d")}, "held"),
        ({"overlapPolicy": "skip"}, "overlap"),
        ({"overlapPolicy": "allow"}, "triggered"),
        ({"overlapPolicy": "cancel-other"}, "triggered"),
    ],
)
def test_what_an_edit_does_to_a_held_tick(sqlite_rig, edit, outcome):
    schedule = create(sqlite_rig, "10m", overlapPolicy="buffer-one")
    sqlite_rig.advance("2m")
    sqlite_rig.client.schedules.update(schedule, **edit)
    sqlite_rig.settle()
    assert outcomes(sqlite_rig, schedule) == ["triggered", outcome]


def on_job(rig, nap, **fields):
    return create(rig, kind="graph", target="job", input={"nap": nap}, **fields)


def test_target_scope_sees_every_run_of_the_workflow_with_the_same_input(rig):
    rig.publish("job", NAP)
    rig.client.runs.start(kind="graph", target="job", input={"nap": "90s"})
    narrow, wide = on_job(rig, "90s", until=at("1m")), on_job(rig, "90s", overlapScope="target")
    buffered = on_job(rig, "90s", overlapScope="target", overlapPolicy="buffer-one", until=at("1m"))
    other_input = on_job(rig, "1s", overlapScope="target")
    rig.advance("170s")

    assert rig.client.schedules.get(narrow)["overlapScope"] == "schedule"
    assert outcomes(rig, narrow) == ["triggered"]
    assert outcomes(rig, wide) == ["overlap", "overlap"]
    assert column(runs_of(rig, buffered), "startedAt") == [at("150s")]
    assert outcomes(rig, other_input) == ["triggered", "triggered"]


def test_schedules_of_one_target_that_are_due_together_do_not_double_up(sqlite_rig):
    rig = sqlite_rig
    rig.publish("job", NAP)
    schedules = [on_job(rig, "10s", overlapScope="target") for _ in range(3)]
    rig.advance("1m")
    assert sorted(outcomes(rig, schedule) for schedule in schedules) == [["overlap"], ["overlap"], ["triggered"]]


def test_held_ticks_of_one_target_take_turns(sqlite_rig):
    sqlite_rig.publish("job", NAP)
    schedules = [on_job(sqlite_rig, "3m", overlapScope="target", overlapPolicy="buffer-one") for _ in range(3)]
    sqlite_rig.advance("36m")
    assert min(len(runs_of(sqlite_rig, schedule)) for schedule in schedules) >= 3


def test_a_tick_does_not_join_the_queue_of_a_full_group(sqlite_rig):
    rig = sqlite_rig
    holder = occupy_group(rig, "90s")
    schedule = create(rig, "1s", GROUP % "queue")
    rig.advance("2m")

    assert outcomes(rig, schedule) == ["concurrency", "triggered"]
    assert f"'shared' is full: held by {holder}" in rig.ticks(schedule)[0]["reason"]


def test_overlap_is_checked_before_admission_and_spends_no_throttle(sqlite_rig):
    schedule = create(sqlite_rig, "90s", "throttle: {limit: 2, period: 5m}")
    sqlite_rig.advance("6m")
    assert outcomes(sqlite_rig, schedule) == ["triggered", "overlap", "triggered", "overlap", "throttle", "triggered"]


def test_cancel_running_applies_to_ticks(sqlite_rig):
    holder = occupy_group(sqlite_rig, "1h")
    schedule = create(sqlite_rig, None, GROUP % "cancel-running")
    sqlite_rig.advance("1m")

    assert sqlite_rig.client.runs.get(holder)["status"] == "cancelled"
    assert column(runs_of(sqlite_rig, schedule), "status") == ["succeeded"]


def test_a_buffered_tick_asks_for_admission_again_every_thirty_seconds(sqlite_rig):
    rig = sqlite_rig
    occupy_group(rig, "10m40s")
    schedule = create(rig, None, GROUP % "queue", interval="10m", overlapPolicy="buffer-one")
    rig.advance("10m59s")
    assert outcomes(rig, schedule) == ["held"]

    rig.advance("1s")
    assert [(run["scheduledAt"], run["createdAt"]) for run in runs_of(rig, schedule)] == [(at("10m"), at("11m"))]


def test_a_refused_tick_of_a_quick_schedule_waits_as_the_one_held_tick(sqlite_rig):
    occupy_group(sqlite_rig, "25s")
    schedule = create(sqlite_rig, "1s", GROUP % "queue", interval="10s", overlapPolicy="buffer-one")
    sqlite_rig.advance("20s")
    assert outcomes(sqlite_rig, schedule) == ["held", "overlap"]

    sqlite_rig.advance("15s")
    assert outcomes(sqlite_rig, schedule) == ["triggered", "overlap", "triggered"]
