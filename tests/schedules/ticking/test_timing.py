"""Cadences at work in stored schedules."""

import pytest

from onbeat.core.clock import HOUR, from_iso, to_iso
from onbeat.core.errors import Conflict, Invalid
from tests.schedules.helpers import at, column, create, outcomes, runs_of, stretches
from tests.support.rig import START


def test_an_interval_starts_a_period_after_creation_and_late_passes_do_not_make_it_drift(sqlite_rig):
    rig = sqlite_rig
    rig.clock.advance(7_000)
    schedule = create(rig)
    rig.clock.advance(20_000)
    for _ in range(3):
        rig.clock.advance(61_000)
        rig.settle()

    assert column(runs_of(rig, schedule), "scheduledAt") == [at("1m7s"), at("2m7s"), at("3m7s")]
    assert rig.client.schedules.get(schedule)["nextRunAt"] == at("4m7s")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"interval": "1m", "timezone": "Asia/Tokyo"}, "--tz"),
        ({"cron": "0 0 30 2 *"}, "no future"),
        ({"cron": "0 0 0 1 1 * 2020"}, "no future"),
        ({"jitter": "25h"}, "24h"),
        ({"misfireGraceMs": 0}, "grace"),
        ({"pauseAfterFailures": 0}, "failures"),
        ({"name": "sch-nightly"}, "looks like a schedule id"),
    ],
)
def test_bad_settings_are_refused_and_nothing_is_stored(sqlite_rig, fields, message):
    with pytest.raises(Invalid, match=message):
        create(sqlite_rig, **fields)
    assert sqlite_rig.client.schedules.list() == []


def test_a_window_delays_the_start_and_pauses_after_the_end(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, **{"from": at("10m"), "until": at("12m")})
    rig.advance("20m")

    record = rig.client.schedules.get(schedule)
    assert column(runs_of(rig, schedule), "scheduledAt") == [at("10m"), at("11m"), at("12m")]
    assert (record["enabled"], record["nextRunAt"]) == (False, None)
    assert f"final deadline, {at('12m')}" in record["pausedReason"]
    with pytest.raises(Conflict, match="change its end"):
        rig.client.schedules.resume(schedule)

    rig.client.schedules.update(schedule, until=None, enabled=True)
    assert rig.client.schedules.get(schedule)["nextRunAt"] == at("21m")


def test_a_year_field_ends_a_schedule_even_during_downtime(sqlite_rig):
    schedule = create(sqlite_rig, cron="0 0 12 * * * 2027")
    sqlite_rig.restart(down="800d")
    sqlite_rig.settle()

    assert stretches(sqlite_rig, schedule) == [(at("12h"), "misfire", 362)]
    assert "2027-12-31T12:00:00Z" in sqlite_rig.client.schedules.get(schedule)["pausedReason"]


def test_the_last_tick_of_a_window_still_fires_after_being_held(sqlite_rig):
    schedule = create(sqlite_rig, "90s", overlapPolicy="buffer-one", until=at("2m"))
    sqlite_rig.advance("5m")
    assert outcomes(sqlite_rig, schedule) == ["triggered", "triggered"]


def test_jitter_is_one_stored_offset_on_aligned_deadlines(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    rig.clock.advance(20 * 60_000)
    created = [create(rig, interval="1h", jitter="10m") for _ in range(5)]
    offsets = [from_iso(schedules.get(schedule)["nextRunAt"]) - from_iso(at("1h")) for schedule in created]
    assert len(set(offsets)) > 1
    assert all(0 <= offset < 600_000 for offset in offsets)

    schedules.update(created[0], tags=["edited"], until=at("1d"))
    fires = schedules.preview(created[0], n=3)["fires"]
    rig.restart()
    rig.advance("3h")

    runs = runs_of(rig, created[0])
    assert column(runs, "scheduledAt") == [at("1h"), at("2h"), at("3h")]
    assert column(runs, "createdAt") == fires == [to_iso(from_iso(START) + n * HOUR + offsets[0]) for n in (1, 2, 3)]


def test_adding_jitter_does_not_bring_back_a_decided_deadline(sqlite_rig):
    schedule = create(sqlite_rig, cron="@daily")
    sqlite_rig.advance("1d")
    sqlite_rig.client.schedules.update(schedule, jitter="24h")

    assert sqlite_rig.client.schedules.get(schedule)["nextRunAt"] >= at("2d")
