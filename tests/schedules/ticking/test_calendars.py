"""Calendars, skips by hand and timed pauses, on a ticking server. The rig starts on Monday, 4 January 2027."""

import pytest

from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.schedules import calendar_commands
from tests.schedules.helpers import NAP, at, column, create, listen, stretches

NOON = "0 12 * * *"


def story(rig, schedule):
    """Each record's day of the month, outcome and count."""
    return [(int(start[8:10]), outcome, count) for start, outcome, count in stretches(rig, schedule)]


def days(times):
    return [int(time[8:10]) for time in times]


def test_a_stretch_of_closed_days_is_one_record_and_no_alarm(rig):
    rig.client.calendars.set("office", "{holidays: [DE-BY], closed: [2027-01-08: Bridge day]}")
    heard = [listen(rig, f"schedule.{event}") for event in ("skipped", "missed", "failing")]
    schedule = create(rig, cron="30 0,12 * * *", timezone="Europe/Berlin", calendar="office", expectBy="1h")
    rig.advance("2d")
    assert rig.client.schedules.get(schedule)["nextRunAt"] == "2027-01-06T23:30:00Z"
    rig.advance("3d")
    rig.restart()
    rig.advance("2d")
    closed = [tick for tick in rig.ticks(schedule) if tick["outcome"] != "triggered"]
    assert [(tick["scheduledAt"], tick["outcome"], tick["count"], tick["reason"]) for tick in closed] == [
        ("2027-01-05T23:30:00Z", "skipped:calendar", 2, "closed in office: Epiphany"),
        ("2027-01-07T23:30:00Z", "skipped:calendar", 6, "closed in office: Bridge day, weekend"),
    ]
    assert len(rig.ticks(schedule)) == 8
    assert [events() for events in heard] == [[], [], []]
    with pytest.raises(Conflict, match=schedule):
        rig.client.calendars.delete("office")
    rig.client.schedules.update(schedule, calendar=None)
    rig.client.calendars.delete("office")
    assert rig.client.calendars.list() == []


def test_misfires_previews_and_backfills_count_only_open_days(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    missing = create(rig, cron=NOON, calendar="DE-BY")
    catching = create(rig, cron=NOON, calendar="DE-BY", misfirePolicy="catch-up")
    shown = schedules.preview(missing)
    assert days(shown["fires"]) == [4, 5, 7, 8, 11]
    assert (days(column(shown["skipped"], "at")), column(shown["skipped"], "count")) == ([6, 9], [1, 2])
    rig.restart(down="8d")
    rig.settle()
    assert story(rig, missing) == [(4, "misfire", 5), (6, "calendar", 1), (9, "calendar", 2)]
    assert [day for day, outcome, _ in story(rig, catching) if outcome == "triggered"] == [4, 5, 7, 8, 11]
    planned = rig.client.schedules.backfill(missing, "2027-01-01", "2027-01-10", dry_run=True)
    assert days(planned["deadlines"]) == [4, 5, 7, 8]


def test_a_backfill_takes_the_deadlines_that_the_calendar_moved_out_of_its_range(sqlite_rig):
    def planned(cron, on_closed, start, end):
        schedule = create(sqlite_rig, cron=cron, timezone="Europe/Berlin", calendar="DE", onClosed=on_closed)
        return [
            at[5:13] for at in sqlite_rig.client.schedules.backfill(schedule, start, end, dry_run=True)["deadlines"]
        ]

    # 31 October and 1 November 2026 are a weekend.
    assert planned("0 9 1 * *", "previous", "2026-11-01", "2026-12-01") == ["10-30T08", "12-01T08"]
    assert planned("0 9 1 * *", "previous", "2026-10-30 12:00", "2026-11-30") == ["10-30T08"]
    assert planned("0 9 1 * *", "previous", "2026-11-01 10:00", "2026-11-30") == []
    assert planned("0 9 L * *", "next", "2026-09-01", "2026-10-31") == ["09-30T07", "11-02T08"]
    assert planned("0 9 * * *", "previous", "2026-10-31", "2026-11-02") == ["11-02T08"]
    assert planned("0 9 1 * *", "next", "2027-01-01", "2027-01-02") == []  # it is still to come


def test_closed_days_that_a_wrong_clock_passed_come_again(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, cron=NOON, calendar="DE-BY")
    rig.jump("400d")
    rig.settle()
    rig.jump("400d", back=True)
    rig.advance("7d")
    assert [(day, outcome) for day, outcome, _ in story(rig, schedule) if outcome != "triggered"] == [
        (6, "calendar"),
        (9, "calendar"),
    ]
    assert sum(column(rig.ticks(schedule), "count")) == 7


def test_the_last_business_day_of_the_month(sqlite_rig):
    shown = sqlite_rig.client.schedules.preview(cron="0 18 L * *", calendar="gb-eng", onClosed="previous")
    assert days(shown["fires"]) == [29, 26, 31, 30, 28]
    assert shown["description"].endswith("moved to the previous open day of GB-ENG")
    shown = sqlite_rig.client.schedules.preview(cron="0 18 L * *", calendar="GB", onClosed="next", until="2027-02-28")
    assert (days(shown["fires"]), days(column(shown["skipped"], "at"))) == ([1], [28])


@pytest.mark.parametrize(
    ("on_closed", "before", "edit_at", "after", "fires_on"),
    [
        ("previous", "[2027-01-07]", "2d13h", "[]", 6),  # it has fired, so its own day does not
        ("previous", "[]", "2d13h", "[2027-01-07]", 8),  # the day before has passed
        ("previous", "[]", "2d11h", "[2027-01-07]", 6),
        ("next", "[2027-01-07..2027-01-08]", "3d13h", "[]", 8),  # its own day has passed
        ("next", "[]", "3d13h", "[2027-01-07]", 7),
        ("next", "[]", "3d11h", "[2027-01-07]", 8),
    ],
)
def test_an_edit_neither_repeats_nor_loses_a_moved_deadline(sqlite_rig, on_closed, before, edit_at, after, fires_on):
    rig = sqlite_rig
    rig.client.calendars.set("office", f"closed: {before}")
    schedule = create(rig, cron="0 12 7 * *", calendar="office", onClosed=on_closed)
    rig.advance(edit_at)
    rig.client.calendars.set("office", f"closed: {after}")
    rig.client.schedules.update(schedule, until="2030-01-01")
    rig.advance("10d")
    assert story(rig, schedule) == [(fires_on, "triggered", 1)]


@pytest.mark.parametrize(
    ("closed", "fields", "outcome"),
    [
        ("2027-01-07", {"onClosed": "next", "until": "2027-01-08 11:59:59"}, (7, "calendar", 1)),
        ("2027-01-07", {"onClosed": "next", "until": "2027-01-08 12:00"}, (8, "triggered", 1)),
        ("2027-01-07", {"onClosed": "previous", "from": "2027-01-06 12:00:01"}, (7, "calendar", 1)),
        ("2027-01-07", {"onClosed": "previous", "from": "2027-01-06 12:00"}, (6, "triggered", 1)),
        ("2027-01-07..2028-06-01", {"onClosed": "next"}, (7, "calendar", 1)),
    ],
)
def test_a_deadline_that_has_nowhere_to_move_is_skipped_on_record(sqlite_rig, closed, fields, outcome):
    rig = sqlite_rig
    rig.client.calendars.set("office", "closed: []")
    schedule = create(rig, cron="0 12 7 * *", timezone="Europe/Berlin", calendar="office", **fields)
    rig.client.calendars.set("office", f"closed: [{closed}]")
    assert "2027-01-07T11:00:00Z" not in rig.client.schedules.preview(schedule)["fires"]
    rig.advance("5d")
    assert story(rig, schedule) == [outcome]
    assert ("no open day to move to" in (rig.ticks(schedule)[0]["reason"] or "")) == ("calendar" in outcome)


def test_so_is_one_that_an_edit_moves_too_far_after_its_own_day(sqlite_rig):
    rig = sqlite_rig
    rig.client.calendars.set("office", "closed: [2027-01-04]")
    schedule = create(rig, cron="0 9,12 4 * *", calendar="office", onClosed="next", until="2027-01-06 10:00")
    rig.advance("1d")
    rig.client.calendars.set("office", "closed: [2027-01-04..2027-01-05]")
    rig.advance("3d")
    assert story(rig, schedule) == [(5, "calendar", 1), (6, "triggered", 1)]


def test_an_interval_keeps_its_phase_through_calendars(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    schedule = create(rig, interval="2d")
    rig.advance("1h")
    schedules.update(schedule, calendar="DE-BY", timezone="Europe/Berlin", onClosed="next")
    rig.advance("3d")
    assert days(schedules.preview(schedule)["fires"]) == [8, 11, 12, 14, 18]
    record = schedules.update(schedule, calendar=None)
    assert (record["timezone"], record["onClosed"], record["nextRunAt"]) == (None, None, at("4d"))
    assert story(rig, schedule) == [(7, "triggered", 1)]
    schedules.update(schedule, calendar="DE", timezone="Europe/Berlin", expectBy="07:00")
    assert schedules.update(schedule, calendar=None)["timezone"] == "Europe/Berlin"


def test_an_edit_reaches_every_schedule_even_if_its_request_is_cut_short(sqlite_rig, monkeypatch):
    rig = sqlite_rig
    rig.client.calendars.set("office", "closed: []")
    for _ in range(5):
        create(rig, cron=NOON, calendar="office", onClosed="next")
    monkeypatch.setattr(calendar_commands, "_SCHEDULES_PER_TURN", 2)
    rig.client.calendars.set("office", "closed: [2027-01-04]")
    assert days(column(rig.client.schedules.list(), "nextRunAt")) == [5] * 5
    replan_some = calendar_commands.replan_some
    with monkeypatch.context() as patch:
        patch.setattr(calendar_commands, "replan_some", lambda tx: replan_some(tx) and False)
        rig.client.calendars.set("office", "closed: [2027-01-04..2027-01-05]")
    assert days(column(rig.client.schedules.list(), "nextRunAt")) == [6, 6, 5, 5, 5]
    rig.pump()
    assert days(column(rig.client.schedules.list(), "nextRunAt")) == [6] * 5


def test_what_is_wrong_is_refused_by_its_field(sqlite_rig):
    client = sqlite_rig.client
    client.calendars.set("office", "weekend: [Sun]")
    for field, cause, fields in (
        ("calendar", "Did you mean 'office'", {"calendar": "ofice"}),
        ("calendar", "GB has GB-ENG", {"calendar": "GB-England"}),
        ("calendar", "all its deadlines are on days closed in office", {"cron": "@weekly", "calendar": "office"}),
        ("onClosed", "needs a --calendar", {"onClosed": "next"}),
        ("onClosed", "whole seconds", {"interval": "1.5s", "calendar": "office", "onClosed": "next"}),
    ):
        with pytest.raises(Invalid, match=cause) as refusal:
            create(sqlite_rig, **fields)
        assert refusal.value.field == field
    with pytest.raises(Invalid, match="taken by the built-in calendar HR"):
        client.calendars.set("hr", "weekend: [Sun]")
    with pytest.raises(Invalid, match="not a date"):
        client.calendars.set("office", "closed: [tomorrow]")
    with pytest.raises(NotFound):
        client.calendars.delete("NYSE")
    assert (client.schedules.list(), client.calendars.get("office")["weekend"]) == ([], ["Sunday"])
    assert client.calendars.get("IL")["weekend"] == ["Friday", "Saturday"]


def test_a_schedule_from_a_file_follows_its_calendar_and_can_be_skipped_and_paused(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    file = rig.folder / "report.yaml"
    file.write_text(f"schedules:\n- cron: ['{NOON}', '0 13 5 * *']\n  calendar: office\n  on_closed: next\n{NAP}")
    with pytest.raises(Invalid, match=r"report\.yaml:3: there is no calendar 'office'"):
        rig.client.apply(file)
    rig.client.calendars.set("office", "closed: []")
    rig.client.apply(file)
    rig.client.calendars.set("office", "closed: [2027-01-05]")
    schedules.skip("report")
    schedules.pause("report", until="2027-01-05")
    file.write_text(file.read_text().replace("on_closed", "overlap: allow\n  on_closed"))
    rig.client.apply(file)
    rig.advance("3d")
    assert stretches(rig, "report") == [(at("2d12h"), "manual", 1), (at("2d13h"), "triggered", 1)]


def test_skipping_by_hand(rig):
    schedules, skipped = rig.client.schedules, listen(rig, "schedule.skipped")
    schedule = create(rig, cron=NOON, calendar="DE-BY")
    schedules.skip(schedule, n=9)
    assert schedules.skip(schedule, n=0)["nextRunAt"] == at("12h")
    record = schedules.skip(schedule, n=3, reason="moving")
    assert (record["skipNext"], record["nextRunAt"]) == (3, at("4d12h"))
    shown = schedules.preview(schedule, n=1)
    assert (days(shown["fires"]), days(column(shown["skipped"], "at"))) == ([8], [4, 5, 6, 7])
    rig.advance("5d")
    assert column(rig.ticks(schedule), "outcome") == [*column(shown["skipped"], "outcome"), "triggered"]
    assert rig.ticks(schedule)[0]["reason"].endswith(": moving")
    record = schedules.get(schedule)
    assert (record["skipNext"], record["failing"], skipped()) == (0, None, [])


def test_deadlines_that_had_passed_do_not_use_up_a_skip(sqlite_rig):
    rig = sqlite_rig
    schedule = create(rig, cron=NOON)
    rig.restart(down="2d")
    rig.client.schedules.skip(schedule)
    rig.restart(down="3d")
    rig.settle()
    assert story(rig, schedule) == [(4, "misfire", 2), (6, "manual", 1), (7, "misfire", 2)]


def test_a_pause_with_an_end_resumes_by_itself_even_in_downtime(rig):
    schedules = rig.client.schedules
    timed, extended = (create(rig, cron=NOON, timezone="Etc/GMT-1") for _ in range(2))
    with pytest.raises(Invalid, match="in the past"):
        schedules.pause(timed, until="2027-01-01")
    (record,) = schedules.pause(timed, until="2027-01-06 12:00")
    assert (record["enabled"], record["pausedUntil"], record["nextRunAt"]) == (False, at("2d11h"), None)
    shown = schedules.preview(timed, n=1)
    assert (shown["fires"], shown["notes"]) == ([at("2d11h")], ["it is paused until 2027-01-06 12:00 +01"])
    schedules.pause(extended, until="2027-01-05")
    schedules.pause(extended)
    rig.advance("3d")
    schedules.pause(timed, until="2027-01-08")
    rig.restart(down="3d")
    rig.settle()
    assert story(rig, timed) == [(6, "triggered", 1), (8, "misfire", 2)]
    record = rig.client.schedules.get(timed)
    assert (record["enabled"], record["pausedUntil"], record["lastPause"]["resumedAt"]) == (True, None, at("3d23h"))
    assert (rig.client.schedules.get(extended)["enabled"], rig.ticks(extended)) == (False, [])


def test_upcoming_lists_what_will_fire_in_time_order(sqlite_rig):
    rig, schedules = sqlite_rig, sqlite_rig.client.schedules
    create(rig, name="daily", cron=NOON, calendar="DE-BY", tags=["prod"])
    create(rig, name="often", interval="20h")
    create(rig, name="later", cron="@daily")
    create(rig, name="off", enabled=False)
    schedules.skip("often")
    schedules.pause("later", until="2027-01-07")
    coming = schedules.upcoming(within="3d")
    assert [(fire["name"], fire["at"]) for fire in coming["fires"]] == [
        ("daily", at("12h")), ("daily", at("36h")), ("often", at("40h")), ("often", at("60h")), ("later", at("3d")),
    ]  # fmt: skip
    assert not coming["more"]
    assert schedules.upcoming(within="3d", limit=3) == {"fires": coming["fires"][:3], "more": True}
    assert column(schedules.upcoming(within="3d", tag="prod")["fires"], "name") == ["daily", "daily"]
    rig.advance("3d")
    fired = [run["scheduledAt"] for run in rig.client.runs.list()]
    assert fired[::-1] == column(coming["fires"], "at")
