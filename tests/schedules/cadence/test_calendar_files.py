"""The files in exports/ are written by hand in the layout of each program's export."""

from pathlib import Path

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence import describe_calendar, find_calendar, read_cadence, read_calendar

EXPORTS = Path(__file__).parent / "exports"
NOW = from_iso("2027-01-01T00:00:00Z")
CLOSED = {
    "google.ics": {
        "01-06": "Heilige Drei Könige, frei",
        "02-10": "Migration",
        "03-12": "Stocktaking",
        "03-30": "Stocktaking after Easter",
        "04-02": "Stocktaking",
        "04-16": "Stocktaking",
        "12-24..12-31": "Shutdown",
    },
    "outlook.ics": {
        "02-05": "Day of rest",
        "04-09": "Day of rest",
        "05-07": "Day of rest",
        "06-18": "Juneteenth",
        "08-02..08-03": "Patching",
        "08-16..08-17": "Patching",
        "09-01..09-02": "Tokyo audit",
        "10-12": "Power cut",
        "11-25..11-26": "Thanksgiving",
    },
    "apple.ics": {
        "01-26": "Australia Day",
        "03-01": "Closing the books",
        "04-06": "Closing the books",
        "05-01": "Closing the books",
        "06-14": "King\u2019s Birthday",
        "07-01": "Closing the books",
        "09-10..09-12": "Moving",
    },
}


def stored(text, file="office"):
    return {"office": read_calendar(text, file)}.copy


def closed_days(text, now=NOW):
    days = describe_calendar(find_calendar("office", stored(text)), now)["closed"]
    return {"..".join(dict.fromkeys((each["first"][5:], each["last"][5:]))): each["name"] for each in days}


def ics(*lines):
    return "\n".join(["BEGIN:VCALENDAR", "BEGIN:VEVENT", "SUMMARY:Party", *lines, "END:VEVENT", "END:VCALENDAR"])


@pytest.mark.parametrize("name", CLOSED)
def test_exports_close_the_days_of_their_events(name):
    text = (EXPORTS / name).read_text("utf-8")
    assert closed_days("\ufeff" + text.replace("\n", "\r\n")) == closed_days(text.replace("\n", " \n")) == CLOSED[name]


def test_a_series_ends_with_its_count_or_goes_on_for_decades():
    text = (EXPORTS / "apple.ics").read_text("utf-8")
    assert closed_days(text, from_iso("2028-01-01T00:00:00Z")) == {"06-12": "King\u2019s Birthday"}
    assert closed_days(text, from_iso("2099-01-01T00:00:00Z")) == {"06-08": "King\u2019s Birthday"}
    assert closed_days(ics("DTSTART;VALUE=DATE:16040704", "RRULE:FREQ=YEARLY")) == {"07-04": "Party"}


def test_a_change_to_an_occurrence_and_all_later_ones_moves_renames_or_ends_the_series():
    def change(day, *lines, extent=";RANGE=THISANDFUTURE"):
        return "END:VEVENT", "BEGIN:VEVENT", "UID:a", f"RECURRENCE-ID{extent}:2027{day}T080000Z", *lines

    berlin = "DTSTART;TZID=Europe/Berlin:2027"
    mondays = "UID:a", f"{berlin}0104T090000", "RRULE:FREQ=WEEKLY", "EXDATE:20270201T080000Z"
    text = ics(
        *mondays,
        *change("0301", "STATUS:CANCELLED"),
        *change("0215", "DTSTART;VALUE=DATE:20270214", "SUMMARY:Sundays"),
        *change("0111", f"{berlin}0112T230000", "DURATION:PT2H", "SUMMARY:Nights"),
        *change("0125", f"{berlin}0129T090000", "SUMMARY:Once", extent=""),
    )
    assert closed_days(text) == {
        "01-04": "Party",
        **dict.fromkeys(["01-12..01-13", "01-19..01-20", "02-09..02-10"], "Nights"),
        "01-29": "Once",
        **dict.fromkeys(["02-14", "02-21"], "Sundays"),
    }
    own_rule = change("0111", f"{berlin}0113T090000", "RRULE:FREQ=MONTHLY;COUNT=2", "SUMMARY:Monthly")
    assert closed_days(ics(*mondays, *own_rule)) == {"01-04": "Party", "01-13": "Monthly", "02-13": "Monthly"}
    with pytest.raises(Invalid, match="has only THISANDFUTURE"):
        closed_days(ics(*mondays, *change("0111", f"{berlin}0113T090000", extent=";RANGE=THISANDPRIOR")))


def test_an_event_that_has_only_utc_closes_its_day_in_the_zone_of_the_schedule():
    calendars = stored(ics("DTSTART:20270102T020000Z", "DTEND:20270102T030000Z"))
    for zone, closed in (("America/Los_Angeles", "2027-01-01T20:00:00Z"), ("Asia/Tokyo", "2027-01-02T03:00:00Z")):
        cadence = read_cadence({"cron": "0 12 * * *", "timezone": zone, "calendar": "office"}, NOW, None, calendars)
        stretches = cadence.closed_stretches(cadence.first(NOW), from_iso("2027-02-01T00:00:00Z"))
        assert [(each.first, each.deadlines) for each in stretches] == [(from_iso(closed), 1)]


def test_yaml_takes_single_values_and_names():
    text = "holidays: de-by\nweekend: Sunday\nclosed:\n  - 2027-12-24..2027-12-31: Shutdown\nopen: 2027-12-27\n"
    described = describe_calendar(find_calendar("office", stored(text)), NOW)
    assert (described["holidays"], described["weekend"]) == (["DE-BY"], ["Sunday"])
    days = closed_days(text)
    assert (days["01-06"], days["12-25"], days["12-28..12-31"]) == ("Epiphany", "Christmas Day", "Shutdown")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("closed:", "empty"),
        ("holiday: [DE]", "office:1: unknown key 'holiday' in a calendar. Did you mean 'holidays'"),
        ("holidays:\n- DE\n- DE-XX", "office:3: 'DE-XX' is not the code of a country or a market. DE has DE-BB,"),
        ("weekend: [Sat, Sonntag]", "'Sonntag' is not a day of the week"),
        ("closed: [2027-02-30]", "'2027-02-30' is not a date"),
        ("closed: [24.12.2027]", "write 2030-12-24"),
        ("open: [2027-12-31..2027-12-24]", "ends before it starts"),
        (ics("DTSTART:20270101").removesuffix("END:VCALENDAR"), "does not end with END:VCALENDAR"),
        (ics(), "the event 'Party': it needs a DTSTART"),
        (ics("DTSTART:20270230"), "its DTSTART cannot be read"),
        (ics("DTSTART:20270105", "DTEND:20270104"), "it ends before it starts"),
        (ics("DTSTART:20270105", "DTEND;VALUE=INTEGER:1"), "its DTEND has the wrong kind of VALUE"),
        (ics("DTSTART:20270105", "RRULE:FREQ=SECONDLY"), "finer than a day"),
        (ics("DTSTART:20270105", "RRULE:FREQ=DAILY", "EXDATE:soon"), "its EXDATE cannot be read"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(text, cause):
    with pytest.raises(Invalid) as refusal:
        read_calendar(text, "office")
    assert cause in refusal.value.message
