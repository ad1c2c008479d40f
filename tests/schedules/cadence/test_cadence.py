import msgspec
import pytest

from onbeat.core.clock import DAY, HOUR, MINUTE, SECOND, from_iso, to_iso
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence import Cadence, Span, preview
from tests.schedules.cadence.support import parse_cadence

MIDNIGHT = from_iso("2027-01-01T00:00:00Z")
NOW = MIDNIGHT + 7 * MINUTE + 123


def test_an_interval_starts_one_period_on_and_never_drifts():
    cadence = parse_cadence(interval="every 5m", now=NOW)
    assert cadence.first(NOW) == NOW + 5 * MINUTE
    assert cadence.after(NOW) == NOW + 5 * MINUTE


@pytest.mark.parametrize("known", [NOW - 3650 * DAY, NOW, NOW + 3650 * DAY])
def test_resuming_keeps_the_phase_of_a_past_or_future_deadline(known):
    hourly = Cadence(interval_ms=HOUR)
    assert hourly.resume(known, NOW + MINUTE) == NOW + HOUR
    assert hourly.resume(known, NOW + HOUR) == NOW + 2 * HOUR


@pytest.mark.parametrize("timing", [{"interval": "1d"}, {"cron": "@daily"}])
def test_from_and_until_are_both_included(timing):
    cadence = parse_cadence(**timing, start="2027-02-01", until="2027-02-02", now=NOW)
    first = cadence.first(NOW)
    assert preview(cadence, first, 5)["fires"] == ["2027-02-01T00:00:00Z", "2027-02-02T00:00:00Z"]
    assert cadence.resume(first, NOW) == first
    assert cadence.resume(first, first + DAY) is None
    assert cadence.span(first, first + 99 * DAY, 5) == Span(2, [first, first + DAY], None)


def test_from_is_read_in_the_zone_of_the_schedule():
    cadence = parse_cadence(cron="@hourly", timezone="asia/tokyo", start="2027-02-01 09:00", now=NOW)
    assert to_iso(cadence.first(NOW)) == "2027-02-01T00:00:00Z"
    assert cadence.describe() == "Every hour (Asia/Tokyo), from 2027-02-01 09:00 JST"


@pytest.mark.parametrize("timing", [{"interval_ms": HOUR}, {"cron": "@hourly", "timezone": "UTC"}])
def test_jitter_delays_aligned_deadlines(timing):
    cadence = Cadence(**timing, jitter_ms=HOUR, offset_ms=10 * MINUTE)
    assert cadence.first(NOW) == MIDNIGHT
    assert cadence.first(MIDNIGHT + 10 * MINUTE) == MIDNIGHT + HOUR
    assert preview(cadence, MIDNIGHT, 2)["fires"] == ["2027-01-01T00:10:00Z", "2027-01-01T01:10:00Z"]
    assert cadence.span(MIDNIGHT, NOW, 1) == Span(0, [], MIDNIGHT)
    assert cadence.span(MIDNIGHT, NOW + HOUR, 1) == Span(1, [MIDNIGHT], MIDNIGHT + HOUR)
    assert "delayed by 10m (jitter 1h)" in cadence.describe()


def test_the_offset_is_drawn_once_for_a_range():
    drawn = [parse_cadence(interval="1h", jitter="2ms", now=NOW).offset_ms for _ in range(100)]
    assert set(drawn) == {0, 1}
    old = Cadence(interval_ms=HOUR, jitter_ms=DAY, offset_ms=5 * HOUR)
    assert parse_cadence(cron="@daily", jitter="24h", now=NOW, keep_offset=old).offset_ms == 5 * HOUR
    assert parse_cadence(cron="@daily", jitter="1h", now=NOW, keep_offset=old).offset_ms < HOUR


def test_ten_missed_years_are_counted_exactly():
    end = from_iso("2037-01-01T00:00:00Z")
    expected = Span((end - MIDNIGHT) // SECOND + 1, list(range(end - 999 * SECOND, end + 1, SECOND)), end + SECOND)
    for cadence in Cadence(interval_ms=SECOND), Cadence(cron="* * * * * *", timezone="Europe/Berlin"):
        assert cadence.span(MIDNIGHT, end + 500, 1000) == expected
    hourly = Cadence(cron="@hourly", timezone="Europe/Berlin")
    assert hourly.span(MIDNIGHT, end, 0) == Span((end - MIDNIGHT) // HOUR + 1 - 10, [], end + HOUR)


@pytest.mark.parametrize("timing", [{"interval": "1d"}, {"cron": "@daily"}])
def test_deadlines_end_with_the_calendar(timing):
    cadence = parse_cadence(**timing, start="9998-12-31", now=NOW)
    assert preview(cadence, cadence.first(NOW), 3)["fires"] == ["9998-12-31T00:00:00Z"]


def test_a_cadence_survives_storage():
    cadence = parse_cadence(cron=" @daily ", jitter="1h", until="2030-01-01", now=NOW)
    assert (cadence.cron, cadence.timezone) == ("@daily", "UTC")
    assert {msgspec.json.decode(msgspec.json.encode(cadence), type=Cadence)} == {cadence}


@pytest.mark.parametrize(
    ("settings", "hint"),
    [
        ({}, "exactly one"),
        ({"interval": "1h", "cron": "@daily"}, "exactly one"),
        ({"interval": "99ms"}, "shortest is 100ms"),
        ({"interval": "1h", "timezone": "UTC"}, "no time zone"),
        ({"interval": "1h", "jitter": "25h"}, "at most 24h"),
        ({"interval": "1h", "until": "2026-01-01"}, "in the past"),
        ({"interval": "1h", "start": "2029-01-01", "until": "2028-01-01"}, "before --from"),
        ({"interval": "1w", "until": "2027-01-02"}, "before the first deadline"),
        ({"cron": "0 0 0 * * * 2028", "start": "2029-01-01"}, "after --from"),
    ],
)
def test_refusals_name_the_cause(settings, hint):
    with pytest.raises(Invalid, match=hint):
        parse_cadence(**settings, now=NOW)


@pytest.mark.parametrize(
    ("until", "zone", "last"),
    [
        ("2027-01-05", "UTC", "2027-01-05T23:00:00Z"),
        ("2027-01-05 00:00", "UTC", "2027-01-05T00:00:00Z"),
        ("2027-03-28", "Europe/Berlin", "2027-03-28T21:00:00Z"),  # a day of 23 hours
        ("2027-10-31", "Europe/Berlin", "2027-10-31T22:00:00Z"),  # and one of 25
        ("9998-12-31", "America/New_York", "9998-12-31T23:00:00Z"),
    ],
)
def test_a_date_as_the_end_includes_its_whole_day(until, zone, last):
    cadence = parse_cadence(cron="@hourly", timezone=zone, until=until, now=NOW)
    assert preview(cadence, cadence.first(from_iso(last) - 1), 2)["fires"] == [last]
