"""Random crons around real clock changes, against a reference that tries every wall time."""

import random
from datetime import datetime, timedelta
from importlib.resources import files
from itertools import pairwise, product
from zoneinfo import _zoneinfo

import pytest

from onbeat.core.clock import DAY, from_iso
from onbeat.core.zones import load_zone
from onbeat.schedules.cadence import Cadence, Span
from onbeat.schedules.cadence.stretches import stretch_at

CHANGES = [
    ("America/New_York", "2027-03-14"),
    ("America/New_York", "2027-11-07"),
    ("Australia/Lord_Howe", "2027-04-04"),  # half an hour
    ("Australia/Lord_Howe", "2027-10-03"),
    ("Antarctica/Troll", "2027-03-28"),  # two hours
    ("Antarctica/Troll", "2027-10-31"),
    ("America/Santiago", "2027-04-04"),  # at midnight
    ("America/Santiago", "2027-09-05"),
    ("America/Havana", "2027-11-07"),
    ("Pacific/Chatham", "2027-09-26"),  # at 02:45
    ("Europe/Dublin", "2027-10-31"),  # winter is the exception
    ("Pacific/Apia", "2011-12-30"),  # a whole day skipped
]


def reference(zone, middle, seconds, minutes, hours, weekdays):
    fires = set()
    for day in (middle + timedelta(days=n) for n in range(-5, 6)):
        if day.isoweekday() % 7 not in weekdays:
            continue
        for hour, minute, second in product(hours, minutes, seconds):
            wall = day.replace(hour=hour, minute=minute, second=second, tzinfo=zone)
            first, again = wall.timestamp(), wall.replace(fold=1).timestamp()
            fires.add(first)
            has_neighbour = (hour + 1) % 24 in hours or (hour - 1) % 24 in hours
            if again > first and len(minutes) * len(seconds) > 1 and has_neighbour:
                fires.add(again)
    return sorted(int(fire) * 1000 for fire in fires)


@pytest.mark.parametrize(("zone", "date"), CHANGES)
def test_after_and_span_agree_with_the_reference(zone, date):
    rng = random.Random(zone + date)
    middle = from_iso(date + "T00:00Z")
    before, after = (stretch_at(zone, (middle + side * 2 * DAY) // 1000) for side in (-1, 1))
    assert before.offset != after.offset
    for _ in range(60):
        fields = [
            rng.choice([[0], [0], [59], [0, 30]]),
            rng.sample([0, 1, 15, 29, 30, 45, 59], rng.choice([1, 1, 2, 5])),
            rng.choice([range(24), *(rng.sample([22, 23, 0, 1, 2, 3, 4, 12], n) for n in (1, 2, 3, 5))]),
            rng.choice([range(7), rng.sample(range(7), 5)]),
        ]
        cron = "{} {} {} * * {}".format(*(",".join(map(str, values)) for values in fields))
        cadence = Cadence(cron=cron, timezone=zone)
        fires = reference(load_zone(zone), datetime.fromisoformat(date), *fields)
        fires = [fire for fire in fires if abs(fire - middle) < 3 * DAY]
        for fire, following in pairwise(fires):
            for asked in fire, rng.randrange(fire, following), following - 1:
                assert cadence.after(asked) == following, (cron, asked)
        for _ in range(10):
            start, end = sorted(rng.sample(range(len(fires)), 2))
            keep = rng.choice([0, 1, 3, rng.randint(1, len(fires)), 1000])
            now = rng.choice([fires[end - 1], rng.randrange(fires[end - 1], fires[end])])
            expected = Span(end - start, fires[max(start, end - keep) : end], fires[end])
            assert cadence.span(fires[start], now, keep) == expected, (cron, fires[start], now, keep)


@pytest.mark.parametrize("cron", ["30 2 * * 0", "0 0 L * *", "*/30 1,2 1-7 3,4,10,11 SUN", "0 0 29 2 *"])
@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Africa/Casablanca"])
def test_counting_over_years_agrees_with_stepping(cron, zone):
    cadence = Cadence(cron=cron, timezone=zone)
    fires = [cadence.first(from_iso("2020-01-01T00:00Z"))]
    while fires[-1] < from_iso("2037-01-01T00:00Z"):
        fires.append(cadence.after(fires[-1]))
    assert cadence.span(fires[0], fires[-1] - 1, 3) == Span(len(fires) - 1, fires[-4:-1], fires[-1])


def test_probing_finds_every_clock_change_that_tzdata_lists():
    checked = 0
    for name in (files("tzdata") / "zones").read_text().split():
        with (files("tzdata") / "zoneinfo" / name).open("rb") as rules:
            listed = _zoneinfo.ZoneInfo.from_file(rules)  # the pure Python reader keeps its table in reach
        offsets = [int(info.utcoff.total_seconds()) for info in listed._ttinfos]
        for at, (earlier, offset) in zip(listed._trans_utc[1:], pairwise(offsets), strict=True):
            if at > 946_684_800 and earlier != offset:
                assert stretch_at(name, at)[1:] == (offset, earlier), (name, at)
                checked += 1
    assert checked > 1000
