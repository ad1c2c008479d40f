"""`date` and `shift`, and what a child run sees of its parent's schedule."""

import re

import pytest

from onbeat.core.errors import Invalid
from onbeat.expressions.rendering import render
from tests.schedules.helpers import runs_of

BERLIN = {"zone": "Europe/Berlin"}  # its clocks went forward at 02:00 on 28 March 2027


def value_of(expression, variables):
    return render("${{ " + expression + " }}", variables)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("'2027-03-27T23:30:00Z' | date", "2027-03-28"),
        ("'2027-03-27T23:30:00Z' | date('%d %H:%M', 'America/New_York')", "27 19:30"),
        ("'2027-03-27T23:30:00Z' | date('%s %%s', tz='Asia/Tokyo')", "1806190200 %s"),
        ("'2027-03-28T22:00:00Z' | shift('-1d')", "2027-03-27T23:00:00Z"),
        ("'2027-03-28T22:00:00Z' | shift('-24h')", "2027-03-27T22:00:00Z"),
        ("'2027-03-28T22:00:00Z' | shift('-1d', 'UTC')", "2027-03-27T22:00:00Z"),
        ("'2027-03-22 09:00' | shift('+1w 90m') | date('%F %R')", "2027-03-29 10:30"),
        ("'2027-03-27 02:30' | shift('1 day') | date('%F %R')", "2027-03-28 03:30"),
        ("'2027-10-31T01:30:00Z' | shift('0')", "2027-10-31T01:30:00Z"),  # the second 02:30 of that night
        ("['2027-03-01'] | map('shift', '-1d') | map('date') | list", ["2027-02-28"]),
    ],
)
def test_days_follow_the_local_calendar(expression, expected):
    assert value_of(expression, BERLIN) == expected


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("null | date", "in a run without a schedule"),
        ("5 | shift('1d')", "needs a time as text"),
        ("'soon' | date", "is not a time"),
        ("'2027-03-01' | date('%F', 'Mars/Olympus')", "unknown time zone"),
        ("'2027-03-01' | date('%c' * 1000)", "up to 200 characters"),
        ("'2027-03-01' | date('YYYY-MM-DD')", 'a format such as "%Y-%m-%d"'),
        ("'2027-03-01' | date('Europe/Berlin')", "the same text for every time"),
        ("'2027-03-01' | shift('-1mo')", "months and years vary"),
        ("'2027-03-01' | shift('-30000d')", "before 1970"),
        ("'9998-12-31' | shift('30000d')", "out of range"),
    ],
)
def test_what_is_no_time_is_refused_with_its_cause(expression, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        value_of(expression, {})


def test_a_grandchild_sees_the_schedule_and_its_zone_though_the_runs_above_it_use_neither(sqlite_rig):
    rig = sqlite_rig
    rig.publish(
        "leaf",
        """
        steps: [{sleep: 0s}]
        output:
          name: ${{ schedule.name }}
          previous: ${{ schedule.previous.output.day | default(null) }}
          day: ${{ (schedule.scheduled_at or "2027-01-04T15:00Z") | shift("-1d") | date("%F %R") }}
        """,
    )
    rig.publish("middle", "steps: [{workflow: leaf}]")
    top = rig.pipeline("steps: [{workflow: middle}]")
    schedule = rig.client.schedules.create(**top, name="nightly", cron="0 0 * * *", timezone="Asia/Tokyo")["id"]
    rig.advance("2d")

    assert [run["output"] for run in runs_of(rig, schedule)] == [
        {"name": "nightly", "previous": None, "day": "2027-01-04 00:00"},
        {"name": "nightly", "previous": "2027-01-04 00:00", "day": "2027-01-05 00:00"},
    ]
    assert rig.run(top["body"])["output"] == {"name": None, "previous": None, "day": "2027-01-03 15:00"}
