"""A wall clock that is set forward or back."""

import pytest

from tests.schedules.helpers import at, column, create, outcomes, runs_of, stretches

CADENCES = pytest.mark.parametrize("cadence", [{"interval": "1m"}, {"cron": "* * * * *"}], ids=["interval", "cron"])


def jump(rig, duration, *, back=False):
    rig.jump(duration, back=back)
    rig.settle()


def test_ten_years_forward_is_one_record(rig):
    schedules = [create(rig, interval="1s"), create(rig, cron="* * * * * *")]
    rig.advance("1s")
    jump(rig, "3650d")

    for schedule in schedules:
        missed = (at("2s"), "misfire", 3650 * 86_400 - 1)
        assert stretches(rig, schedule) == [(at("1s"), "triggered", 1), missed, (at("3650d1s"), "triggered", 1)]
        assert "clock jumped" in rig.ticks(schedule)[1]["reason"]


@pytest.mark.parametrize("swept", [True, False], ids=["after-a-sweep", "before-any-sweep"])
def test_ten_years_forward_prunes_no_history(sqlite_rig, swept):
    schedule = create(sqlite_rig)
    sqlite_rig.advance("3m")
    if swept:
        sqlite_rig.prune()
    jump(sqlite_rig, "3650d")
    sqlite_rig.prune()
    assert (len(runs_of(sqlite_rig, schedule)), len(sqlite_rig.ticks(schedule))) == (4, 5)


def test_after_a_jump_back_a_cron_repeats_nothing(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, cron="*/20 * * * *")
    rig.advance("1h")
    jump(rig, "30m", back=True)
    rig.advance("1h")
    assert column(runs_of(rig, schedule), "scheduledAt") == [at("20m"), at("40m"), at("60m"), at("80m")]


@pytest.mark.parametrize("restarted", [False, True])
def test_after_a_jump_back_an_interval_goes_on_from_the_present(rig, restarted):
    schedule = create(rig, interval="20m")
    rig.advance("80m")
    rig.jump("59m", back=True)
    if restarted:
        rig.restart()
    rig.advance("20m")
    assert column(runs_of(rig, schedule), "scheduledAt") == list(map(at, ["20m", "40m", "40m1ms", "60m", "80m"]))


def test_a_small_step_back_makes_no_interval_fire_early(sqlite_rig):
    ticked = create(sqlite_rig, interval="1h")
    sqlite_rig.advance("1h")
    new = create(sqlite_rig, interval="1h")
    jump(sqlite_rig, "5s", back=True)
    sqlite_rig.advance("59m")
    assert (outcomes(sqlite_rig, ticked), outcomes(sqlite_rig, new)) == (["triggered"], [])


@CADENCES
def test_deadlines_that_only_a_wrong_clock_missed_are_still_to_come(sqlite_rig, cadence):
    rig = sqlite_rig
    schedule = create(rig, **cadence, until=at("1d"))
    rig.advance("90s")
    jump(rig, "3650d")
    jump(rig, "3650d", back=True)
    rig.advance("90s")
    assert stretches(rig, schedule) == [(at(time), "triggered", 1) for time in ("1m", "2m", "3m")]


def test_a_jump_back_into_a_missed_stretch_shortens_it(rig):
    schedule = create(rig, cron="@hourly")
    jump(rig, "10h30m")
    jump(rig, "5h", back=True)
    rig.advance("1h")
    assert stretches(rig, schedule) == [(at("1h"), "misfire", 5), (at("6h"), "triggered", 1)]


@CADENCES
@pytest.mark.parametrize("policy", ["skip", "fire-once", "catch-up"])
def test_a_clock_that_is_far_behind_and_then_put_right_changes_nothing(sqlite_rig, cadence, policy):
    rig = sqlite_rig
    schedule = create(rig, **cadence, misfirePolicy=policy)
    rig.advance("2m")
    rig.restart(down="3m10s")
    rig.settle()
    rig.client.schedules.pause(schedule)
    rig.advance("3m")
    rig.client.schedules.resume(schedule)
    rig.advance("2m")
    before, new = rig.ticks(schedule), create(rig, **cadence, misfirePolicy=policy)

    jump(rig, "3650d", back=True)
    jump(rig, "3650d")

    assert (rig.ticks(schedule), rig.ticks(new)) == (before, [])
    rig.advance("1m")
    assert (outcomes(rig, schedule)[len(before) :], outcomes(rig, new)) == (["triggered"], ["triggered"])


def test_a_shifted_interval_backfills_nothing_that_succeeded(sqlite_rig):
    schedule = create(sqlite_rig)
    sqlite_rig.advance("10m")
    jump(sqlite_rig, "150s", back=True)
    assert sqlite_rig.client.schedules.backfill(schedule, at("1m"), at("7m"), dry_run=True)["total"] == 0


def test_resuming_after_a_jump_back_keeps_a_deadline_whose_jitter_is_still_running(sqlite_rig):
    schedule = create(sqlite_rig, cron="@daily", jitter="24h")
    first = sqlite_rig.client.schedules.get(schedule)["nextRunAt"]
    jump(sqlite_rig, "10d")
    sqlite_rig.client.schedules.pause(schedule)
    jump(sqlite_rig, "10d", back=True)
    assert sqlite_rig.client.schedules.resume(schedule)[0]["nextRunAt"] == first
