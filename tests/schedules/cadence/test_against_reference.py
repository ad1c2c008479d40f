"""Random rules, crons, calendars and edits, against brute force.

For a longer search: ONBEAT_TEST_SEEDS=100 pytest tests/schedules/cadence/test_against_reference.py
"""

import os
import random
from datetime import datetime, timedelta
from itertools import takewhile

import pytest
from dateutil.rrule import rrulestr
from msgspec.structs import replace

from onbeat.core.clock import DAY, HOUR, MINUTE, to_iso
from onbeat.core.errors import Invalid
from onbeat.schedules.cadence import read_cadence, read_calendar
from tests.schedules.cadence.reference import Days, Deadline, instant, listed_times, wall_time

SEEDS = range(int(os.environ.get("ONBEAT_TEST_SEEDS", "1")))
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Havana", "America/Santiago"]
WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]
CRONS = ["30 2 * * *", "0 18 L * *", "0 0 1,15 * *", "30 1,2,3 * * 0", "0 9 * * 1-5", "59 23 * * 5,6", "0 */7 * * *"]
MARGIN = timedelta(days=70)


def random_rule(dice, anchor):
    def some(values, most=3):
        return ",".join(map(str, dice.sample(list(values), dice.randint(1, most))))

    frequency = dice.choice(["DAILY", "WEEKLY", "MONTHLY", "YEARLY"])
    parts = {"FREQ": frequency, "INTERVAL": dice.choice([1, 1, 2, 3, 5]), "WKST": dice.choice(WEEKDAYS)}
    days = [{}, {"BYDAY": some(WEEKDAYS, 5)}]
    if frequency != "WEEKLY":
        days.append({"BYMONTHDAY": some([1, 2, 15, 29, -1, -3])})
    if frequency in ("MONTHLY", "YEARLY"):
        days.append({"BYDAY": some(f"{n}{day}" for n in (1, 2, 4, -1, -2) for day in WEEKDAYS)})
        days.append({"BYDAY": some(WEEKDAYS), "BYMONTHDAY": "7,8,9,10,11,12,13"})
    if frequency == "YEARLY":
        days.append({"BYWEEKNO": some([1, 2, 20, 52, 53, -1]), "BYDAY": some(WEEKDAYS)})
        days.append({"BYYEARDAY": some([1, 60, 100, 366, -1, -306])})
    parts |= dice.choice(days)
    # Only rules that match again and again: dateutil takes minutes over one that does not.
    if dice.random() < 0.3 and parts["INTERVAL"] in (1, 5) and not parts.keys() & {"BYWEEKNO", "BYYEARDAY"}:
        parts["BYMONTH"] = f"{anchor.month},{some(range(1, 13), 6)}"
    if dice.random() < 0.6:
        parts["BYHOUR"] = some([0, 1, 2, 3, 9, 23])
    # dateutil counts the positions of a first week from the anchor, and RFC 5545 from the start of the week.
    if dice.random() < 0.3 and (frequency != "WEEKLY" or WEEKDAYS[anchor.weekday()] == parts["WKST"]):
        parts["BYSETPOS"] = f"{dice.choice([1, -1])},{some([2, 3, -2, 9])}"
    parts |= dice.choice(
        [{}, {}, {"COUNT": dice.randint(1, 400)}, {"UNTIL": f"{anchor + timedelta(900):%Y%m%dT%H%M%S}"}]
    )
    return f"DTSTART:{anchor:%Y%m%dT%H%M%S}\nRRULE:" + ";".join(f"{name}={value}" for name, value in parts.items())


def random_time(dice):
    return datetime(2027, 1, 1) + timedelta(minutes=dice.randrange(2 * 365 * 1440))


def check(cadence, known, now, end, expected, dice):
    """Walking, counting and resuming all give the expected deadlines of the time (now, end]."""
    expected = sorted({at for at in expected if now < at <= end})
    fires = cadence.open_only()
    first = fires.resume(known, now)
    assert [to_iso(at) for at in takewhile(end.__ge__, fires.open_from(first))] == list(map(to_iso, expected))
    if expected:
        span = fires.span(first, end, keep := dice.choice([0, 1, 7, 1000]))
        assert (span.count, span.latest) == (len(expected), expected[max(0, len(expected) - keep) :])
        middle = dice.randrange(now, expected[-1])
        assert fires.resume(first, middle) == next(at for at in expected if at > middle)
    return len(expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_rules_fire_when_dateutil_says(seed):
    dice, fires = random.Random(seed), 0
    for _ in range(120):
        anchor, zone = random_time(dice), dice.choice(ZONES)
        rule = random_rule(dice, anchor)
        print(rule, zone)
        now = instant(anchor, zone) + dice.randrange(-20 * DAY, 400 * DAY)
        end = now + (200 if "DAILY" in rule else 2_000) * DAY
        walls = rrulestr(rule).between(anchor - MARGIN, wall_time(end, zone) + MARGIN)
        expected = [instant(wall, zone) for wall in walls]
        try:
            cadence = read_cadence({"rrule": rule, "timezone": zone}, now)
        except Invalid as refusal:
            assert "no future match" in refusal.message and not [at for at in expected if at > now]
        else:
            fires += check(cadence, 0, now, end, expected, dice)
    assert fires > 3_000


def random_timing(dice, start, end, zone):
    """The fields of a cadence that is made at `start`, and its deadlines on the wall clock."""
    kind = dice.choice(["cron", "cron", "rrule", "interval"])
    if kind == "interval":
        step = dice.choice([5 * HOUR + MINUTE, 17 * HOUR, DAY, 14 * DAY])
        return {"interval": f"{step}ms"}, [wall_time(at, zone) for at in range(start + step, end + 70 * DAY, step)]
    first, last = wall_time(start, zone) - MARGIN, wall_time(end, zone) + MARGIN
    fields = {"cron": dice.sample(CRONS, dice.randint(1, 3))}
    if kind == "rrule":
        fields = {"rrule": random_rule(dice, first.replace(microsecond=0) + timedelta(1))}
    return fields, listed_times(fields, first, last)


@pytest.mark.parametrize("seed", SEEDS)
def test_calendars_skip_and_move_deadlines_and_no_edit_repeats_or_loses_one(seed):
    dice, fires = random.Random(seed), 0
    for _ in range(20):
        zone, on_closed = dice.choice(ZONES), dice.choice(["skip", "next", "previous"])
        now = instant(random_time(dice), zone) + dice.randrange(MINUTE)
        end = now + 100 * DAY
        fields, walls = random_timing(dice, now, end, zone)
        days = Days(dice, wall_time(now, zone).date(), 100)
        stored = {"office": read_calendar(days.text(), "office.yaml")}
        fields |= {"timezone": zone, "calendar": "office", "onClosed": on_closed}
        print(fields, to_iso(now), days.text())
        deadlines = [Deadline(wall, zone, days, on_closed) for wall in walls]
        try:
            cadence = read_cadence(fields, now, None, stored.copy)
        except Invalid:
            assert not [each for each in deadlines if each.at > now and each.fires(days)]
            continue
        known = cadence.first(now)
        for stop in [*sorted(dice.randrange(now, now + 30 * DAY) for _ in range(6)), end]:
            fires += check(cadence, known, now, end, [each.at for each in deadlines if each.fires(days)], dice)
            closed = {each.at for each in deadlines if now < each.at <= end and not each.fires(days)}
            assert sum(each.deadlines for each in cadence.closed_stretches(known, end)) == len(closed)
            now, days = stop, Days(dice, wall_time(stop, zone).date(), 10)
            on_closed = dice.choice([on_closed] * 4 + ["skip", "next", "previous"])
            print(on_closed, to_iso(now), days.text())
            stored = {"office": read_calendar(days.text(), "office.yaml")}
            if (known := cadence.resume(known, now)) is None:
                break
            edited = replace(cadence.with_calendar_from(stored), on_closed=on_closed)
            cadence, known = edited.take_over(cadence, known, now)
            for deadline in deadlines:
                deadline.follow_edit(days, on_closed, now)
            if known is None:
                assert not [each for each in deadlines if each.at > now]
                break
    assert fires > 1_000
