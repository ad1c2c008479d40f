"""Backfills, and what retention leaves of a schedule's history."""

import pytest
from sqlalchemy import func, select

from onbeat.core.errors import Conflict, Invalid
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking import backfill_queue
from onbeat.schedules.ticking.backfill import plan_backfill, start_backfill
from onbeat.storage import tables
from tests.schedules.helpers import BROKEN, GROUP, at, column, create, listen, occupy_group, outcomes, runs_of


def backfilled(rig, schedule):
    return runs_of(rig, schedule, "trigger:backfill")


def test_it_runs_the_deadlines_without_a_success_oldest_first_and_survives_a_restart(rig):
    schedule = create(rig, interval="1h")
    for nap in (None, BROKEN, None):
        rig.client.schedules.update(schedule, input={"nap": nap})
        rig.advance("1h")
    rig.restart(down="150m")
    rig.settle()
    before = rig.client.schedules.update(schedule, input={"nap": "1m"})
    history, gap = rig.ticks(schedule), [at("2h"), at("4h"), at("5h")]

    plan = rig.client.schedules.backfill(schedule, at("1h"), at("1d"), dry_run=True)
    assert (plan["id"], plan["deadlines"], backfilled(rig, schedule)) == (None, gap, [])

    backfill = rig.client.schedules.backfill(schedule, at("1h"), at("5h"))["id"]
    rig.advance("90s")
    rig.restart()
    progress = rig.client.schedules.backfill_progress(backfill)
    assert [progress[key] for key in ("total", "succeeded", "running", "done")] == [3, 1, 1, False]
    rig.advance("90s")

    runs = backfilled(rig, schedule)
    assert column(runs, "scheduledAt") == gap
    assert column(runs[1:], "startedAt") == column(runs[:-1], "finishedAt")
    assert rig.client.schedules.backfill_progress(backfill)["done"]
    assert (rig.client.schedules.get(schedule), rig.ticks(schedule)) == (before, history)
    assert rig.client.schedules.backfill(schedule, at("1h"), at("5h"))["total"] == 0


def test_it_stands_outside_overlap_and_keeps_to_its_parallelism(sqlite_rig):
    rig = sqlite_rig
    rig.advance("10m")
    schedule = create(rig, "1h")
    rig.client.schedules.backfill(schedule, at("1m"), at("9m"), max_parallel=3)
    rig.advance("1m")
    assert (len(backfilled(rig, schedule)), outcomes(rig, schedule)) == (3, ["triggered"])


def test_its_failures_neither_pause_nor_alert(sqlite_rig):
    rig = sqlite_rig
    failing = listen(rig, "schedule.failing")
    rig.advance("10m")
    schedule = create(rig, BROKEN, pauseAfterFailures=1)
    backfill = rig.client.schedules.backfill(schedule, at("1m"), at("3m"))["id"]
    rig.settle()

    assert rig.client.schedules.backfill_progress(backfill)["failed"] == 3
    assert (rig.client.schedules.get(schedule)["enabled"], failing()) == (True, [])


def test_it_waits_for_admission(sqlite_rig):
    rig = sqlite_rig
    occupy_group(rig, "11m")
    schedule = create(rig, "1s", GROUP % "skip" + "\nthrottle: {limit: 1, period: 5m}", enabled=False)
    rig.advance("10m")
    rig.client.schedules.backfill(schedule, at("1m"), at("2m"))
    rig.advance("10m")
    assert column(backfilled(rig, schedule), "startedAt") == [at("11m"), at("15m")]


def test_two_backfills_of_one_range_run_each_deadline_once(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, "1s", enabled=False)
    rig.advance("5m")
    backfills = [rig.client.schedules.backfill(schedule, at("1m"), at("5m"))["id"] for _ in range(2)]
    rig.advance("10s")

    assert sorted(column(backfilled(rig, schedule), "scheduledAt")) == [at(f"{n}m") for n in range(1, 6)]
    assert all(rig.client.schedules.backfill_progress(backfill)["done"] for backfill in backfills)


def test_runs_that_end_at_once_are_spread_over_passes(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, enabled=False)
    rig.advance("100m")
    backfill = rig.client.schedules.backfill(schedule, at("1m"), at("100m"))
    assert 0 < backfill["succeeded"] < 50

    rig.restart()
    rig.settle()
    assert rig.client.schedules.backfill_progress(backfill["id"])["succeeded"] == 100


def test_deleting_the_schedule_ends_it(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, "1s", enabled=False)
    rig.advance("5m")
    backfill = rig.client.schedules.backfill(schedule, at("1m"), at("5m"))["id"]
    rig.client.schedules.delete(schedule)
    rig.advance("10s")
    assert (len(backfilled(rig, schedule)), rig.client.schedules.backfill_progress(backfill)["done"]) == (1, True)


def test_it_leaves_a_deadline_whose_jitter_has_not_passed_to_the_ticker(sqlite_rig):
    schedule = create(sqlite_rig, cron="@daily", jitter="24h", enabled=False)
    sqlite_rig.advance("1d")
    assert sqlite_rig.client.schedules.backfill(schedule, at("1d"), at("1d"))["total"] == 0


def test_bad_ranges_are_refused(sqlite_rig):
    schedule = create(sqlite_rig)
    for start, end, message, field in [
        ("2027-01-01", "soon", "soon", "to"),
        ("2027-01-02", "2027-01-01", "before --from", "to"),
        ("2028-01-01", "2028-01-02", "future", "from"),
        ("2020-01-01", "2027-01-01", "100,000", None),
    ]:
        with pytest.raises(Invalid, match=message) as refusal:
            sqlite_rig.client.schedules.backfill(schedule, start, end)
        assert refusal.value.field == field


def age(rig, days):
    for _ in range(days):
        rig.prune()
        rig.advance("1d")
    rig.prune()


def count_rows(rig, table):
    return rig.embedded.call(rig.system.database.read(lambda tx: tx.scalar(select(func.count()).select_from(table))))


def test_retention_keeps_the_latest_runs_and_success_and_a_pruned_range_needs_force(rig):
    rig.restart(retention_ms=86_400_000)
    schedule = create(rig, header="output: ${{ schedule.previous.scheduled_at }}", until=at("24m"))
    rig.advance("2m")
    rig.client.schedules.update(schedule, input={"nap": BROKEN})
    age(rig, 2)

    kept = [at(f"{minute}m") for minute in (2, *range(5, 25))]
    assert column(runs_of(rig, schedule), "scheduledAt") == column(rig.ticks(schedule), "scheduledAt") == kept
    with pytest.raises(Conflict, match="--force"):
        rig.client.schedules.backfill(schedule, at("1m"), at("4m"))
    forced = rig.client.schedules.backfill(schedule, at("1m"), at("4m"), force=True, dry_run=True)
    assert forced["deadlines"] == [at("1m"), at("3m"), at("4m")]

    rig.client.schedules.update(schedule, input={"nap": None})
    assert rig.client.schedules.run(schedule)["output"] == at("2m")


def test_retention_keeps_a_held_tick_and_leaves_nothing_of_a_deleted_schedule(rig):
    rig.restart(retention_ms=86_400_000)
    waiting, deleted = create(rig, "3d", overlapPolicy="buffer-one", until=at("2m")), create(rig)
    rig.advance("2m")
    rig.client.schedules.backfill(deleted, "2027-01-03T23:58Z", at("2m"))
    rig.client.schedules.delete(deleted)
    age(rig, 2)

    assert outcomes(rig, waiting) == ["triggered", "held"]
    remaining = (tables.ticks, tables.schedule_states, tables.late_successes, tables.backfills)
    assert [count_rows(rig, table) for table in remaining] == [2, 1, 0, 0]


def test_the_same_backfill_again_joins_the_live_one_and_another_waits_for_it(rig):
    schedule = create(rig, "1s", "output: ${{ schedule.previous.scheduled_at }}", enabled=False)
    rig.advance("6m")
    first, again, longer = (
        rig.client.schedules.backfill(schedule, at("1m"), end) for end in (at("4m"), at("4m"), "now")
    )
    assert (again["id"], again["behind"], longer["behind"]) == (first["id"], None, first["id"])
    rig.advance("10s")

    runs = backfilled(rig, schedule)
    assert column(runs, "scheduledAt") == [at(f"{n}m") for n in range(1, 7)]
    assert column(runs[1:], "startedAt") == column(runs[:-1], "finishedAt")
    assert column(runs[1:], "output") == column(runs[:-1], "scheduledAt")
    assert rig.client.schedules.backfill_progress(longer["id"])["done"]


def test_a_date_as_its_end_includes_that_whole_day(sqlite_rig):
    schedule = create(sqlite_rig, cron="0 2 * * *", timezone="Asia/Tokyo")
    plan = sqlite_rig.client.schedules.backfill(schedule, "2026-12-02", "2026-12-03", dry_run=True)
    assert plan["deadlines"] == ["2026-12-01T17:00:00Z", "2026-12-02T17:00:00Z"]


def test_deadlines_share_rows_and_each_still_runs_once(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    monkeypatch.setattr(backfill_queue, "_PER_ROW", 4)
    schedule = create(rig, "1s", enabled=False)
    rig.advance("15m")
    backfill = rig.client.schedules.backfill(schedule, at("1m"), "now", max_parallel=3)["id"]
    assert rig.system.database.transact(lambda tx: len(tx.rows(tables.backfill_deadlines.select()))) == 4
    rig.advance("5s")
    assert sorted(column(backfilled(rig, schedule), "scheduledAt")) == [at(f"{n}m") for n in range(1, 16)]
    assert rig.client.schedules.backfill_progress(backfill)["done"]


def test_a_plan_is_not_used_once_another_backfill_has_begun(sqlite_rig):
    rig, transact = sqlite_rig, sqlite_rig.system.database.transact
    schedule = create(rig, "1s", enabled=False)
    rig.advance("5m")
    plan = transact(lambda tx: plan_backfill(tx, Schedules.of(tx).find(schedule), {"from": at("1m"), "to": "now"}))
    rig.client.schedules.backfill(schedule, at("1m"), "now")
    assert transact(lambda tx: start_backfill(tx, plan)) is None


def test_a_rerun_includes_what_succeeded_and_each_run_reads_the_new_output_before_it(rig):
    body = rig.pipeline("steps: [{sleep: 1s}]\noutput: ${{ schedule.previous.run_id }}")
    schedule = create(rig, **body)
    rig.advance("181s")
    rig.client.schedules.pause(schedule)
    assert rig.client.schedules.backfill(schedule, at("1m"), at("3m"))["total"] == 0

    backfill = rig.client.schedules.backfill(schedule, at("1m"), at("3m"), rerun=True)["id"]
    rig.restart()
    rig.advance("3s")

    runs = backfilled(rig, schedule)
    assert column(runs, "scheduledAt") == [at("1m"), at("2m"), at("3m")]
    assert column(runs, "output") == [None, *column(runs[:2], "id")]
    assert rig.client.schedules.backfill_progress(backfill)["succeeded"] == 3
