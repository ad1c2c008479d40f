import json
from pathlib import Path

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence import preview
from tests.schedules.cadence.support import parse_cadence

CASES = json.loads((Path(__file__).parent / "cron.json").read_text())
NOW = from_iso("2027-01-01T00:00:00Z")


def look(cron, n, zone=None, after=NOW, **settings):
    cadence = parse_cadence(cron=cron, timezone=zone, now=after, **settings)
    return preview(cadence, cadence.first(after), n)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_known_cases(case):
    if case.get("refused"):
        with pytest.raises(Invalid):
            look(case["cron"], 1, case["tz"])
    else:
        n = len(case["fires"]) + case.get("ends", False)
        assert look(case["cron"], n, case["tz"], from_iso(case["after"]))["fires"] == case["fires"]


@pytest.mark.parametrize(
    ("cron", "dates"),
    [
        ("0 0 LW * *", "2027-01-29 2027-02-26 2027-03-31"),
        ("0 0 1W 5 *", "2027-05-03 2028-05-01"),
        ("0 0 31W * *", "2027-01-29 2027-03-31 2027-05-31"),
        ("0 0 1,L 2 *", "2027-02-01 2027-02-28"),
        ("0 0 * * FRIL", "2027-01-29 2027-02-26"),
        ("0 0 * * 7#1", "2027-01-03 2027-02-07"),
        ("0 0 * * MON#5", "2027-03-29 2027-05-31"),
        ("0 0 15W * 5L", "2027-01-15 2027-01-29 2027-02-15"),
        ("0 0 * * sun-sun", "2027-01-03 2027-01-10"),
        ("0 0 * * 0-7", "2027-01-02 2027-01-03 2027-01-04"),
        ("0 0 * * Saturday-Monday", "2027-01-02 2027-01-03 2027-01-04 2027-01-09"),
        ("0 0 0 * * 7 2028", "2028-01-02 2028-01-09"),
        ("00 00 01-01 March *", "2027-03-01 2028-03-01"),
        ("0 0 1-31 * MON", "2027-01-02 2027-01-03"),
        ("0 0 29 2 */7", "2032-02-29 2060-02-29 2088-02-29 2128-02-29"),
        ("0 0 0 1 1 * 2099", "2099-01-01"),
        (" 0\t0  5\u00a0* * ", "2027-01-05"),
        ("@Annually", "2028-01-01"),
    ],
)
def test_day_fields(cron, dates):
    assert [fire[:10] for fire in look(cron, len(dates.split()))["fires"]] == dates.split()


@pytest.mark.parametrize(
    ("cron", "hint"),
    [
        ("H * * * *", "--jitter"),
        ("0 R(1-5) * * *", "--jitter"),
        ("0 24 * * *", "hour cannot be '24'; use 0-23"),
        ("0 0 0 0 * *", "day of month"),
        ("0 0 * 0 *", "month"),
        ("0 0 * * 8", "day of week"),
        ("0 0 * * MON#6", "day of week"),
        ("0 0 * * MONTUE", "day of week"),
        ("*/0 * * * *", "minute"),
        ("1,,2 * * * *", "minute"),
        ("", "0 fields"),
        ("@often", "--every"),
        ("0 0 0 1 1 * 2020", "no future match"),
        ("1," * 600 + "1 * * * *", "longer than"),
    ],
)
def test_refusals_name_the_cause(cron, hint):
    with pytest.raises(Invalid, match=hint):
        look(cron, 1)


@pytest.mark.parametrize(
    ("cron", "english"),
    [
        ("30 9 * * MON-FRI", "At 09:30, on Monday through Friday"),
        ("*/15 9-17 * * *", "Every 15 minutes, during 09:00-17:59"),
        ("* * * * * *", "Every second"),
        ("5 */2 * * *", "At 5 minutes past the hour, every 2 hours"),
        ("15 30 9 * * *", "At 09:30:15"),
        ("0 0 13 * FRI", "At 00:00, on day 13 of the month, and also on Friday"),
        ("0 0 */20 * MON", "At 00:00, on day 1 and 21 of the month, but only on Monday"),
        ("0 0 1-31 * MON", "At 00:00"),
        ("*/45 * * * *", "At 0 and 45 minutes past the hour"),
        ("*/90 * * * *", "Every hour"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00"),
        (
            "0 0 0 L 2 ? 2029-2031",
            "At 00:00, on the last day of the month, only in February, only in 2029 through 2031",
        ),
    ],
)
def test_descriptions_say_what_really_happens(cron, english):
    assert look(cron, 1, "asia/tokyo")["description"] == f"{english} (Asia/Tokyo)"


@pytest.mark.parametrize(
    ("cron", "after", "changes"),
    [
        (
            "30 2 * * *",
            "2027-03-13T00:00Z",
            [("2027-03-14T07:30:00Z", "moved", "02:30 does not exist and fires")],
        ),
        ("30 2,3 * * *", "2027-03-14T00:00Z", [("2027-03-14T07:30:00Z", "moved", "merges")]),
        ("30 3 * * *", "2027-03-13T00:00Z", []),
        ("30 1 * * *", "2027-11-06T00:00Z", [("2027-11-07T06:30:00Z", "dropped", "only the first time")]),
        ("*/30 * * * *", "2027-11-07T04:45Z", [("2027-11-07T06:00:00Z", "repeated", "fires twice")]),
    ],
)
def test_preview_marks_clock_changes(cron, after, changes):
    marked = look(cron, 3, "America/New_York", from_iso(after))["clockChanges"]
    assert len(marked) == len(changes)
    for change, (at, effect, words) in zip(marked, changes, strict=True):
        assert (change["at"], change["effect"]) == (at, effect)
        assert words in change["note"]


@pytest.mark.parametrize("n", [0, 1001])
def test_preview_has_limits(n):
    with pytest.raises(Invalid, match="1 to 1,000"):
        look("@daily", n)
