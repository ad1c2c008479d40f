"""The overview's figures, on a clock that the test moves."""

import re
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest

from onbeat.core.clock import to_iso
from onbeat.server.console.activity import Limits, count_activity
from tests.console.support import FROM_CONSOLE, Served, shell, words_of
from tests.support.backends import throwaway_redis


def nap(duration, **fields):
    return {"kind": "node", "target": "sleep", "config": {"duration": duration}, "misfirePolicy": "skip", **fields}


def activity_of(rig, **limits):
    return rig.embedded.call(count_activity(rig.system, Limits(**limits)))


def texts_of(rig, *paths):
    with Served(rig.embedded) as served, httpx.Client(base_url=served.url, trust_env=False, timeout=30) as http:
        http.get(served.link())
        return [words_of(http.get(path, headers=FROM_CONSOLE).raise_for_status()) for path in paths]


@pytest.fixture(params=["sqlite", "postgres", "mysql", "redis"])
def any_rig(request):
    with ExitStack() as stack:
        make_rig = request.getfixturevalue("make_rig")
        if request.param == "redis":
            yield make_rig(schedule_store=stack.enter_context(throwaway_redis()))
        else:
            yield make_rig(request.param)


def test_it_tells_what_ran_what_did_not_and_why_and_what_comes(any_rig):
    rig, create = any_rig, any_rig.client.schedules.create
    create(name="slow", **nap("90m", cron="0 * * * *"))
    create(name="broken", **shell("exit 3", cron="30 1 * * *"))
    create(name="resting", **nap("1s", interval="1m", enabled=False))
    for number in range(3):
        create(name=f"noon-{number}", **nap("1s", cron="0 12 * * *"))
    rig.advance("4h10m")

    activity = activity_of(rig)
    totals = {series: activity.total(series) for series in ("ran", "failed", "missed", "planned")}
    assert totals == {"ran": 2, "failed": 1, "missed": 2, "planned": 24 + 1 + 3}
    assert activity.slots[48] == {"missed": 1}
    assert [(to_iso(pile_up.at), pile_up.schedules) for pile_up in activity.pile_ups] == [("2027-01-04T12:00:00Z", 4)]

    overview, missed, failing, listed, one = texts_of(
        rig, "/", "/missed", "/schedules?state=failing", "/schedules", "/schedules/slow"
    )
    assert "Failing 2 schedules Did not run 2 in 24 hours Paused 1 schedule Running 1 run" in overview
    assert "lower bounds" not in overview
    assert re.search(r"slow Overlap 2 run-\w+… had not finished", missed)
    assert "broken" in failing and "slow" in failing and "noon" not in failing
    assert "1 succeeded, 2 overlap, 1 running" in listed
    assert "Median 1h 30m over the last 1 run" in one


def test_downtime_that_began_before_the_day_is_still_shown(sqlite_rig):
    sqlite_rig.client.schedules.create(name="hourly", **nap("1s", cron="0 * * * *"))
    sqlite_rig.restart(down="3d10m")
    sqlite_rig.settle()
    assert [(miss.outcome, miss.count) for miss in activity_of(sqlite_rig).misses] == [("skipped:misfire", 72)]
    sqlite_rig.advance("25h")
    assert activity_of(sqlite_rig).misses == []


def test_planned_fires_are_counted_exactly_and_a_steady_load_is_no_pile_up(sqlite_rig):
    for cadence in ({"interval": "7s"}, {"cron": "*/20 * * * * *"}, {"interval": "1m", "jitter": "1m"}):
        sqlite_rig.client.schedules.create(**nap("1s", **cadence))
    activity = activity_of(sqlite_rig)
    assert activity.total("planned") == 86_400 // 7 + 86_400 // 20 + 1440
    assert activity.pile_ups == []


def test_a_figure_that_hit_a_limit_says_so(sqlite_rig, monkeypatch):
    for minutes in (10, 20, 30):
        sqlite_rig.client.schedules.create(**nap("1s", interval=f"{minutes}m"))
    sqlite_rig.advance("1h")

    def flags(**limits):
        activity = activity_of(sqlite_rig, **limits)
        return activity.more_schedules, activity.more_ticks, activity.more_fires

    assert flags(schedules=3, ticks=11) == (False, False, False)
    assert flags(schedules=2) == (True, False, False)
    assert flags(ticks=10) == (False, True, False)
    assert flags(steps=1) == (False, False, True)
    monkeypatch.setattr("onbeat.server.console.activity.Limits", lambda: Limits(schedules=2))
    for text in texts_of(sqlite_rig, "/", "/missed"):
        assert "lower bounds. They cover the newest 2 schedules" in text


def test_empty_pages_say_what_to_do(make_rig):
    pages = texts_of(
        make_rig(ticking=False, work="none"), "/", "/schedules", "/runs", "/workflows", "/handlers", "/workers"
    )
    hints = ["schedule import", "first schedule", "onbeat run", "workflow set", "handler set", "onbeat worker"]
    for text, hint in zip(pages, hints, strict=True):
        assert hint in text and "Nothing is ticking" in text


def test_building_the_app_loads_neither_the_console_nor_fastapi():
    code = "import sys, onbeat.server.app as a; a.make_app(None); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert [name for name in loaded if "server.console" in name] == ["onbeat.server.console"]
    assert "fastapi" not in loaded


@pytest.mark.parametrize("ticks_between", [True, False])
def test_each_downtime_has_a_row_with_its_first_and_last_deadline(any_rig, ticks_between):
    rig = any_rig
    rig.client.schedules.create(name="hourly", **nap("1s", cron="0 * * * *"))
    rig.client.schedules.create(name="eager", **nap("1s", cron="0 * * * *", misfirePolicy="fire-once"))
    rig.restart(down="3h10m", ticking=ticks_between)
    rig.settle()
    rig.client.maintenance(True)
    rig.restart(ticking=True)
    rig.advance("4h")
    rig.client.maintenance(False)
    rig.settle()
    (missed,) = texts_of(rig, "/missed")
    rows = re.findall(r"(\w+) Missed (\d) downtime: (.*?) until .*?policy \S+ \S+T(\d\d)\S+ to \S+T(\d\d)", missed)
    assert [(name, count, "in maintenance" in cause, *hours) for name, count, cause, *hours in rows] == [
        ("eager", "3", True, "04", "06"),
        ("hourly", "4", True, "04", "07"),
        ("eager", "2", False, "01", "02") if ticks_between else ("eager", "3", False, "01", "03"),
        ("hourly", "3", False, "01", "03"),
    ]


def test_it_shows_what_is_late_what_waits_and_failures_that_no_streak_shows(any_rig):
    rig, create = any_rig, any_rig.client.schedules.create
    create(name="slow", **nap("2h", cron="0 1 * * *", expectBy="30m"))
    create(name="quiet", **nap("1s", cron="0 4 * * *", expectEvery="1h"))
    create(name="patient", **shell("exit 1", cron="0 1 * * *", expectBy="12h"))
    create(name="mended", **shell('[ "$ONBEAT_SCHEDULED_AT" != 2027-01-04T01:00:00Z ]', cron="0 * * * *"))
    rig.start("steps: [{id: check, approve: {message: 'Ship it?', timeout: 1d}}]")
    for _ in range(2):
        rig.run("name: by-hand\nsteps: [{run: exit 7}]")
    rig.advance("2h10m")

    def panels():
        (text,) = texts_of(rig, "/")
        return text.partition("Last and next")[0], re.search("ecent failures (.*) Did not run, and why", text)[1]

    top, failures = panels()
    assert re.findall(r"(\w+) Late by \S+T(\d\d:\d\d)", top) == [("quiet", "01:00"), ("slow", "01:30")]
    assert "times out 2027-01-05T00:00:00Z Answer Ship it?" in top
    assert re.findall(r"(\S+) Failed", failures) == ["mended", "by-hand"]
    rig.advance("2h")
    assert "Late" not in panels()[0]
