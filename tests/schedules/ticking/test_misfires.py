"""Deadlines that pass while nothing is ticking."""

import pytest

from tests.schedules.helpers import (
    GROUP,
    at,
    column,
    create,
    listen,
    napping,
    occupy_group,
    outcomes,
    runs_of,
    stretches,
)


def come_back(rig, after):
    rig.restart(down=after)
    rig.settle()


@pytest.mark.parametrize(
    ("policy", "down", "expected"),
    [
        ("skip", "1h59s", [("1h", "triggered", 1)]),
        ("skip", "1h1m", [("1h", "misfire", 1)]),
        ("skip", "3h30m", [("1h", "misfire", 3)]),
        ("skip", "3h30s", [("1h", "misfire", 2), ("3h", "triggered", 1)]),
        ("fire-once", "3h30m", [("1h", "misfire", 2), ("3h", "triggered", 1)]),
        ("catch-up", "2h30m", [("1h", "triggered", 1), ("2h", "triggered", 1)]),
    ],
)
def test_each_policy(sqlite_rig, policy, down, expected):
    schedules = [
        create(sqlite_rig, misfirePolicy=policy, **cadence) for cadence in ({"interval": "1h"}, {"cron": "@hourly"})
    ]
    come_back(sqlite_rig, down)
    for schedule in schedules:
        assert stretches(sqlite_rig, schedule) == [(at(start), *rest) for start, *rest in expected]


def test_a_missed_stretch_names_the_downtime(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, interval="1h")
    patient = create(rig, interval="1h", misfireGraceMs=3_600_000)
    come_back(rig, "2h30m")

    assert f"onbeat was not running until {at('2h30m')}" in rig.ticks(schedule)[0]["reason"]
    assert outcomes(rig, patient) == ["misfire", "triggered"]


def test_an_api_request_without_a_policy_fires_once(sqlite_rig):
    assert sqlite_rig.client.schedules.create(**napping(sqlite_rig), interval="1h")["misfirePolicy"] == "fire-once"


@pytest.mark.parametrize("overlap", ["skip", "buffer-one", "cancel-other"])
def test_catch_up_keeps_its_backlog_and_new_deadlines_join_the_end(sqlite_rig, overlap):
    rig = sqlite_rig
    schedule = create(rig, "15m", interval="1h", misfirePolicy="catch-up", overlapPolicy=overlap)
    come_back(rig, "5h30m")
    rig.advance("2h")

    runs = runs_of(rig, schedule)
    assert column(runs, "scheduledAt") == [at(f"{hour}h") for hour in range(1, 8)]
    assert set(column(runs, "status")) == {"succeeded"}
    assert column(runs[1:], "startedAt") == column(runs[:-1], "finishedAt")


def test_a_backlog_survives_a_restart_and_a_pause_drops_it(rig):
    skipped = listen(rig, "schedule.skipped")
    schedule = create(rig, "10m", interval="1h", misfirePolicy="catch-up")
    come_back(rig, "5h")
    come_back(rig, "15m")
    assert outcomes(rig, schedule) == ["triggered"] * 2 + ["held"] * 3

    rig.client.schedules.pause(schedule)
    rig.advance("1h")
    assert outcomes(rig, schedule) == ["triggered"] * 2 + ["dropped"] * 3
    assert len(skipped()) == 1


def test_catch_up_with_allow_fires_one_tick_a_pass_without_waiting(sqlite_rig):
    schedule = create(sqlite_rig, "1d", interval="1h", misfirePolicy="catch-up", overlapPolicy="allow")
    sqlite_rig.restart(down="3h")
    for count in (1, 2, 3):
        sqlite_rig.step()
        assert len(runs_of(sqlite_rig, schedule)) == count


def test_catch_up_waits_for_admission(sqlite_rig):
    occupy_group(sqlite_rig, "2h40m")
    sqlite_rig.settle()
    schedule = create(sqlite_rig, "1m", GROUP % "skip", interval="1h", misfirePolicy="catch-up")
    come_back(sqlite_rig, "2h30m")
    sqlite_rig.advance("20m")
    assert column(runs_of(sqlite_rig, schedule), "startedAt") == [at("2h40m"), at("2h41m")]


def test_catch_up_keeps_the_latest_thousand_and_tells_of_each_loss_once(sqlite_rig):
    rig = sqlite_rig
    missed = listen(rig, "schedule.missed")
    schedule = create(rig, "30d", misfirePolicy="catch-up")
    come_back(rig, "1500m")
    assert stretches(rig, schedule)[:2] == [(at("1m"), "misfire", 500), (at("501m"), "triggered", 1)]

    come_back(rig, "301m")
    ticks = rig.ticks(schedule)
    assert column(ticks[-1001:], "outcome") == ["skipped:misfire"] + ["held"] * 1000
    assert sum(column(ticks, "count")) == 1801
    assert [event["summary"].split()[1:3] for event in missed()] == [["missed", "500"], ["missed", "300"]]
