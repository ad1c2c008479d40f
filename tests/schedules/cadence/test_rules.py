"""Recurrence rules, and several crons."""

import pytest

from onbeat.core.clock import DAY, from_iso
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence import cadence_fields, preview
from tests.schedules.cadence.support import parse_cadence

NOW = from_iso("2027-01-01T00:00:00Z")
FORTNIGHTLY = "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9"


def coming(n=2, now=NOW, **fields):
    cadence = parse_cadence(now=now, **fields)
    return preview(cadence, cadence.first(now), n)


@pytest.mark.parametrize(
    "fields",
    [
        {"rrule": FORTNIGHTLY, "start": "2027-01-05", "timezone": "Europe/Berlin"},
        {"rrule": FORTNIGHTLY.lower(), "start": "2026-12-21 08:17", "timezone": "Europe/Berlin"},
        {"rrule": "DTSTART;TZID=Europe/Berlin:20261222T090000\r\nRRULE:FREQ=WEEKLY;INTERVAL=2"},
        {"rrule": "FREQ=WEEKLY;DTSTART=20260707T070000Z;INTERVAL=2", "timezone": "Europe/Berlin"},
    ],
)
def test_every_other_tuesday_is_anchored_by_from_or_dtstart(fields):
    shown = coming(**fields)
    assert shown["fires"] == ["2027-01-05T08:00:00Z", "2027-01-19T08:00:00Z"]
    assert shown["description"].startswith("Every 2 weeks, on Tuesday, at 09:00 (Europe/Berlin)")


def test_a_rule_that_names_its_days_and_hour_needs_no_anchor():
    shown = coming(rrule="FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;BYHOUR=18")
    assert shown["fires"] == ["2027-01-29T18:00:00Z", "2027-02-26T18:00:00Z"]
    assert "but only the last of these in the month" in shown["description"]
    mixed = coming(3, rrule="FREQ=MONTHLY;BYDAY=MO,1FR;BYHOUR=0;BYMINUTE=5")["fires"]
    assert [fire[:10] for fire in mixed] == ["2027-01-01", "2027-01-04", "2027-01-11"]


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (FORTNIGHTLY, "INTERVAL=2 counts from somewhere, so the rule needs a start; give --from"),
        ("FREQ=DAILY;BYHOUR=9;COUNT=3", "COUNT=3 counts from somewhere"),
        ("FREQ=MONTHLY;BYHOUR=9", "names the day"),
        ("FREQ=DAILY", "names the time of day"),
        ("FREQ=HOURLY", "finer than a day"),
        ("0 9 * * *", "write NAME=VALUE"),
        ("FREQ=DAILY;BYHOURS=9", "Did you mean 'BYHOUR'"),
        ("FREQ=DAILY;BYHOUR=24", "BYHOUR cannot be '24'; use 0 to 23"),
        ("FREQ=MONTHLY;BYDAY=6MO;BYHOUR=9", "the number in BYDAY cannot be '6'"),
        ("FREQ=WEEKLY;BYDAY=2MO;BYHOUR=9", "needs FREQ=MONTHLY or YEARLY"),
        ("RRULE:FREQ=DAILY;BYHOUR=9 EXDATE:20270105", "use --calendar"),
        ("DTSTART:20270230 FREQ=DAILY", "DTSTART cannot be"),
        ("FREQ=DAILY;BYHOUR=9;UNTIL=20260101", "no future match"),
        # dateutil alone would search each of these to the year 9999.
        ("FREQ=DAILY;BYMONTH=2;BYMONTHDAY=30;BYHOUR=9", "no future match"),
        ("FREQ=DAILY;BYHOUR=9;BYSETPOS=2", "no future match"),
        ("DTSTART:20270104 FREQ=DAILY;INTERVAL=7;BYDAY=TU", "no future match"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(rule, cause):
    with pytest.raises(Invalid) as refusal:
        parse_cadence(rrule=rule, now=NOW)
    assert cause in refusal.value.message and refusal.value.field == "rrule"


@pytest.mark.parametrize("day", ["2027-03-14", "2027-11-07"])
@pytest.mark.parametrize(
    ("cron", "parts", "rule"),
    [
        ("30 1,2,3 * * *", ["30 1,2 * * *", "30 3 * * *"], "BYHOUR=1,2,3;BYMINUTE=30"),
        ("0,30 0-3 * * *", ["0,30 0-3 * * *", "30 2 * * *"], "BYHOUR=0,1,2,3;BYMINUTE=0,30"),
    ],
)
def test_rules_and_several_crons_take_clock_changes_as_one_cron_does(day, cron, parts, rule):
    now = from_iso(f"{day}T00:00:00Z")
    results = []
    for fields in ({"cron": cron}, {"cron": parts}, {"rrule": f"FREQ=DAILY;{rule}"}):
        shown = coming(12, now, timezone="America/New_York", **fields)
        span = parse_cadence(now=now, timezone="America/New_York", **fields).span(
            from_iso(shown["fires"][0]), now + 3 * DAY, 5
        )
        results.append((shown["fires"], shown["clockChanges"], span))
    assert results[0] == results[1] == results[2] and results[0][1]


def test_a_time_that_several_crons_match_fires_once():
    crons = ["0 9 * * *", "0 9,17 * * FRI"]
    shown = coming(3, cron=crons)
    assert shown["fires"] == ["2027-01-01T09:00:00Z", "2027-01-01T17:00:00Z", "2027-01-02T09:00:00Z"]
    assert shown["description"] == "At 09:00; and at 09:00 and 17:00, on Friday (UTC)"
    for typed, kept in ((crons, crons), (["@daily"], "@daily"), (["@daily", "@daily "], "@daily")):
        assert cadence_fields(parse_cadence(cron=typed, now=NOW))["cron"] == kept
    for typed, cause in (
        ([], "1 to 20 crons"),
        (["@daily", "0 0 30 2 *"], "never matches"),
        (["@daily", "@every 5m"], "an interval cannot be one of several"),
        (["@daily", "TZ=Asia/Tokyo 0 6 * * *"], "share a time zone"),
    ):
        with pytest.raises(Invalid, match=cause):
            parse_cadence(cron=typed, now=NOW)
