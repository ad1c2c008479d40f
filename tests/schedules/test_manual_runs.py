"""Running a schedule now."""

import pytest

from onbeat.core.errors import Conflict
from tests.schedules.helpers import GROUP, NAP, at, column, create, occupy_group, outcomes, runs_of


def test_it_runs_while_paused_and_moves_no_deadline(sqlite_rig):
    rig = sqlite_rig
    active, paused = create(rig, "1s", tags=["t"]), create(rig, enabled=False)
    rig.advance("20s")
    run = rig.client.schedules.run(active)
    rig.client.schedules.run(paused)
    rig.advance("1s")

    assert (run["tags"], run["input"]) == ([f"schedule:{active}", "t", "trigger:manual"], {"nap": "1s"})
    assert column(rig.client.runs.list(), "status") == ["succeeded", "succeeded"]
    assert column(rig.client.schedules.list(), "nextRunAt") == [None, at("1m")]
    assert rig.ticks(active) == []


@pytest.mark.parametrize("overlap", ["skip", "cancel-other"])
def test_ticks_ignore_it(sqlite_rig, overlap):
    schedule = create(sqlite_rig, "90s", overlapPolicy=overlap)
    sqlite_rig.client.schedules.run(schedule)
    sqlite_rig.advance("1m")
    assert column(runs_of(sqlite_rig, schedule), "status") == ["running", "running"]


def test_a_buffered_tick_waits_for_it(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, "90s", overlapPolicy="buffer-one")
    rig.client.schedules.run(schedule)
    rig.advance("100s")
    assert runs_of(rig, schedule)[1]["createdAt"] == at("90s")


def test_ticks_of_target_scope_count_it(sqlite_rig):
    sqlite_rig.publish("job", NAP)
    schedule = create(sqlite_rig, kind="graph", target="job", input={"nap": "90s"}, overlapScope="target")
    sqlite_rig.client.schedules.run(schedule)
    sqlite_rig.advance("1m")
    assert outcomes(sqlite_rig, schedule) == ["overlap"]


def test_it_lists_the_runs_in_progress_unless_asked_to_run_alongside(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, "1h")
    rig.advance("1m")
    with pytest.raises(Conflict, match=rf"(?s){runs_of(rig, schedule)[0]['id']} \(running\).*--alongside") as refusal:
        rig.client.schedules.run(schedule)
    assert refusal.value.runs == column(runs_of(rig, schedule), "id")

    rig.client.schedules.run(schedule, alongside=True)
    rig.settle()
    assert column(runs_of(rig, schedule), "status") == ["running", "running"]


def test_under_cancel_running_it_replaces_the_old_run(sqlite_rig):
    schedule = create(sqlite_rig, "1h", GROUP % "cancel-running")
    sqlite_rig.advance("61s")
    sqlite_rig.client.schedules.run(schedule)
    sqlite_rig.settle()
    assert column(runs_of(sqlite_rig, schedule), "status") == ["cancelled", "running"]


def test_it_joins_the_queue_of_a_group_unless_admission_refuses(sqlite_rig):
    rig = sqlite_rig
    occupy_group(rig, "20s")
    queueing, skipping = create(rig, "1s", GROUP % "queue"), create(rig, "1s", GROUP % "skip")
    rig.client.schedules.run(queueing)
    with pytest.raises(Conflict, match="concurrency group 'shared'"):
        rig.client.schedules.run(skipping)
    rig.advance("30s")

    assert column(runs_of(rig, queueing), "startedAt") == [at("20s")]
    assert runs_of(rig, skipping) == []
