"""What pruning removes, and what it keeps."""

import pytest
from sqlalchemy import func, select

from onbeat.engine.history import retention
from onbeat.engine.history.retention import BATCH
from onbeat.storage import tables
from tests.engine.support import ended, start, status
from tests.support import backends


def count(rig, *wanted):
    with backends.connect(rig.config.database_address) as connection:
        return [connection.scalar(select(func.count()).select_from(table)) for table in wanted]


def listed(rig):
    return {run["id"] for run in rig.client.runs.list(limit=None)}


def test_finished_runs_go_after_thirty_days_with_all_that_is_theirs(rig):
    rig.run("steps: [run: echo logged]", tags=["old"], idempotency_key="once")
    rig.client.runs.start_many([rig.node("sleep", duration="1s")] * BATCH)
    rig.advance("29d")
    rig.prune()
    assert len(listed(rig)) == BATCH + 1

    rig.advance("2d")
    rig.prune()
    assert count(rig, tables.runs, tables.steps, tables.logs, tables.tags, tables.idempotency, tables.graphs) == [0] * 6


def test_live_runs_recent_ends_and_the_bodies_in_use_are_kept(rig):
    rig.publish("stored", "steps: [run: exit 0]")
    rig.client.handlers.set("told", on="run.cancelled", **rig.node("shell", run="exit 1"))
    rig.client.schedules.create(**rig.node("shell", run="exit 2"), interval="1d", enabled=False)
    live, recent = rig.start("steps: [sleep: 60d]"), rig.start("steps: [sleep: 20d]")
    rig.run("steps: [run: exit 3]")
    rig.advance("31d")
    rig.prune()

    assert listed(rig) == {live, recent}
    assert count(rig, tables.graphs) == [5]
    rig.advance("30d")
    assert status(rig, live) == "succeeded"
    assert ended(rig, start(rig, "stored"))["status"] == "succeeded"


def test_a_schedule_keeps_its_last_twenty_runs_and_ticks_and_its_latest_success_until_it_is_deleted(rig):
    rig.restart(retention_ms=60_000)
    schedules = rig.client.schedules
    rig.publish("job", "steps: [sleep: 0s]")
    busy = schedules.create(kind="graph", target="job", interval="1s")["id"]
    rare = schedules.create(**rig.node("sleep", duration="0s"), interval="10s")["id"]
    skipping = schedules.create(**rig.node("sleep", duration="1h"), interval="1s")["id"]
    rig.advance("2s")
    rig.publish("job", "steps: [sleep: '${{ input.nothing }}']")
    rig.advance("23s")
    schedules.run(busy)
    for schedule in (busy, rare, skipping):
        schedules.pause(schedule)
    rig.advance("2m")
    before = {
        each: (rig.client.runs.list(tags=[f"schedule:{each}"]), rig.ticks(each)) for each in (busy, rare, skipping)
    }
    rig.prune()

    runs, ticks = before[busy]
    assert rig.client.runs.list(tags=[f"schedule:{busy}"]) == [*runs[:20], runs[-2]]
    assert [tick["id"] for tick in rig.ticks(busy)] == [tick["id"] for tick in (ticks[1], *ticks[-20:])]
    assert (rig.client.runs.list(tags=[f"schedule:{rare}"]), rig.ticks(rare)) == before[rare]
    assert rig.ticks(skipping)[-20:] == before[skipping][1][-20:]
    for schedule in (busy, rare):
        schedules.delete(schedule)
    rig.prune()
    assert count(rig, tables.runs, tables.ticks) == [1, len(rig.ticks(skipping))]


def test_large_logs_and_outputs_go_over_several_turns_even_if_the_sweep_is_cut_short(rig, monkeypatch):
    rig.run("steps: [{for_each: [1, 2, 3], run: seq 1000}]")
    rig.advance("31d")
    monkeypatch.setattr(retention, "_BYTES_PER_TURN", 1)
    with monkeypatch.context() as patch:
        patch.setattr(retention, "_delete_leftovers", lambda _tx: False)
        rig.prune()
    runs, logs, outputs = count(rig, tables.runs, tables.logs, tables.outputs)
    assert not runs and logs and outputs
    rig.prune()
    assert count(rig, tables.logs, tables.outputs) == [0, 0]


@pytest.mark.parametrize("while_down", [False, True])
def test_a_clock_that_jumps_ten_years_prunes_nothing(rig, while_down):
    run_id = rig.run("steps: [run: exit 0]")["id"]
    if while_down:
        rig.prune()
        rig.restart(down="3650d")
    else:
        rig.jump("3650d")
    for _ in range(2):
        rig.prune()
        rig.advance("1d")
    assert listed(rig) == {run_id}

    rig.advance("30d")
    rig.prune()
    assert listed(rig) == set()
