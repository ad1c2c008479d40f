"""Damaged input is either understood or refused with an OnbeatError."""

import random

import pytest

from onbeat.core.clock import from_iso
from onbeat.core.durations import format_duration, parse_duration
from onbeat.core.errors import OnbeatError
from onbeat.core.times import parse_time
from onbeat.schedules.cadence import preview
from onbeat.schedules.sources.crontab import parse_crontab
from tests.schedules.cadence.support import parse_cadence

NOW = from_iso("2027-01-01T00:00:00Z")
PIECES = [
    *"0123456789*/-,#?LWH@%=\\'\":.+ \t\n\r\0²٣\u017fİ\u00a0\u2028\ud800",
    "",
    "mon",
    "DEC",
    "2030",
    "9" * 40,
]


def duration(text):
    assert parse_duration(format_duration(parse_duration(text))) == parse_duration(text)


def time(text):
    assert parse_time(text, "Pacific/Apia") >= 0


def cron(text):
    cadence = parse_cadence(cron=text, timezone="Australia/Lord_Howe", now=NOW)
    fires = preview(cadence, cadence.first(NOW), 3)["fires"]
    assert fires == sorted(set(fires)) != []


def crontab(text):
    for job in parse_crontab(text, "tab", system="root" in text, user="root", timezone="UTC").jobs:
        assert job.name and job.command
        assert parse_cadence(cron=job.cron, now=NOW).first(NOW) > NOW


@pytest.mark.parametrize(
    ("parse", "samples"),
    [
        (duration, ["1h30m", "every 2.5 Hours", "1w, 2d and 100ms"]),
        (time, ["2027-03-01", "9998-12-31 23:30:15.5 -02:00", "1970-01-01T09:30+14"]),
        (cron, ["*/5 1-3 * * *", "0 0 9 15W 1,7 ? 2029-2031", "0 0 1,L * MON#2,5L", "@daily"]),
        (crontab, ["A='b'\n0 1 * * * cd /x && y.sh%in", "CRON_TZ=UTC\n@daily root flock /l a \\%"]),
    ],
)
def test_damaged_input(parse, samples):
    rng = random.Random(parse.__name__)
    refused = 0
    for _ in range(3000):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(text) + 1)
            text = text[:at] + rng.choice(PIECES) + text[at + rng.randint(0, 2) :]
        try:
            parse(text)
        except OnbeatError as error:
            assert "\n" not in error.message
            refused += 1
    assert 30 < refused < 2970
