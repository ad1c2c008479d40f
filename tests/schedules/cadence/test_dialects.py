"""Cadences that are pasted from other schedulers."""

from itertools import product

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence import Cadence, cadence_fields, edited_cadence, preview, read_cadence

NOW = from_iso("2027-01-01T00:00:00Z")
QUARTZ = "0 15 10 ? * 6L"


def given(cadence):
    return {field: value for field, value in cadence_fields(cadence).items() if value is not None}


def dates(cadence, n):
    return [fire[:10] for fire in preview(cadence, cadence.first(NOW), n)["fires"]]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("CRON_TZ=Asia/Tokyo 0 6 * * *", {"cron": "0 6 * * *", "timezone": "Asia/Tokyo"}),
        ("TZ=asia/tokyo  @daily", {"cron": "@daily", "timezone": "Asia/Tokyo"}),
        ("TZ=UTC 0 0 */2 * MON", {"cron": "0 0 1-31/2 * MON", "timezone": "UTC"}),
        ("@every 1h30m", {"interval": "1h30m"}),
        ("CRON_TZ=Asia/Tokyo @every 90s", {"interval": "1m30s"}),
        ("rate(5 minutes)", {"interval": "5m"}),
        ("rate(1 day)", {"interval": "1d"}),
        ("cron(0 9 ? * 2-6 *)", {"cron": "0 9 * * MON-FRI", "timezone": "UTC"}),
        ("cron(15 10 ? * 6L 2028-2030)", {"cron": "0 15 10 * * FRIL 2028-2030", "timezone": "UTC"}),
        ("cron(0/15 * ? * 3#2 *)", {"cron": "0/15 * * * TUE#2", "timezone": "UTC"}),
        ("cron(0 9 ? * L *)", {"cron": "0 9 * * SAT", "timezone": "UTC"}),
        ("cron(0 9 ? * 2/2 *)", {"cron": "0 9 * * MON-SAT/2", "timezone": "UTC"}),
        ("cron(0 18 L * ? *)", {"cron": "0 18 L * *", "timezone": "UTC"}),
    ],
)
def test_they_are_stored_in_onbeats_spelling(typed, stored):
    assert given(read_cadence({"cron": typed}, NOW)) == stored
    for before in (Cadence(interval_ms=1000), Cadence(cron="@hourly", timezone="UTC")):
        assert given(edited_cadence(before, {"cron": typed}, NOW)) == stored


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cron": QUARTZ}, r"'0 15 10 \? \* FRIL' is Quartz's reading, and '0 15 10 \? \* SATL' is that of cron"),
        ({"cron": "0 0 9 ? * 2-6 2030"}, "MON-FRI 2030.*TUE-SAT 2030"),
        ({"cron": "0 0 9 ? * 3#2"}, "TUE#2.*WED#2"),
        ({"cron": "Mon *-*-* 09:00"}, "systemd"),
        ({"cron": "daily"}, "systemd"),
        ({"cron": "0 9 ? * 2-6 *"}, r"AWS.*'cron\(0 9 \? \* 2-6 \*\)'"),
        ({"cron": "0 12 * * ? *"}, "AWS"),
        ({"cron": "cron(0 9 * * 1)"}, "6 fields"),
        ({"cron": "cron(0 9 ? * 0 *)"}, "from 1 .Sunday."),
        ({"cron": "cron(0 9 1 * MON *)"}, r"write \?"),
        ({"cron": "CRON_TZ=Asia/Tokyo @daily", "timezone": "UTC"}, "sets the timezone too"),
        ({"cron": "@every 5m", "interval": "1h"}, "sets the interval too"),
    ],
)
def test_what_is_not_certain_is_refused_by_name(fields, cause):
    with pytest.raises(Invalid, match=cause):
        read_cadence(fields, NOW)


@pytest.mark.parametrize("cron", ["0 9 ? * 5", "0 0 9 * * 5", "0 0 9 ? * FRI#2", "0 0 9 ? * */2", "0 0 9 ? * 0-4"])
def test_a_weekday_with_one_reading_is_accepted(cron):
    assert read_cadence({"cron": cron}, NOW).cron == cron


def test_the_reading_offered_as_crons_is_the_one_that_was_stored():
    for low, high, step in product("1357", ("", "-2", "-6", "-7"), ("", "/2", "/3")):
        cron = f"0 0 9 ? * {low}{high}{step}"
        try:
            offered = read_cadence({"cron": cron}, NOW).cron
        except Invalid as refusal:
            offered = refusal.message.split("'")[-2]
        assert dates(read_cadence({"cron": offered}, NOW), 7) == dates(Cadence(cron=cron, timezone="UTC"), 7), cron


def test_a_stored_cron_keeps_its_meaning_through_other_edits():
    stored = Cadence(cron=QUARTZ, timezone="UTC")
    edited = edited_cadence(stored, {"cron": QUARTZ, "timezone": "Europe/Oslo"}, NOW)
    assert dates(edited, 1) == ["2027-01-30"]
    with pytest.raises(Invalid, match="Quartz"):
        edited_cadence(stored, {"cron": "0 15 11 ? * 6L"}, NOW)


@pytest.mark.parametrize(
    ("cron", "offer"),
    [
        ("*/90 * * * *", "--every 90m"),
        ("0/45 * * * * *", "--every 45s"),
        ("0 */5 * * *", "--every 5h"),
        ("0 0 */2 * *", "--every 2d"),
        ("*/15 */6 */1 */5 *", None),
    ],
)
def test_an_uneven_step_gets_a_note(cron, offer):
    cadence = read_cadence({"cron": cron}, NOW)
    notes = preview(cadence, cadence.first(NOW), 1)["notes"]
    assert [note.partition("use ")[2] for note in notes] == ([offer] if offer else [])
