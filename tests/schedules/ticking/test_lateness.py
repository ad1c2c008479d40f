"""Saying that something is late. The rig starts at midnight UTC."""

import random
import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from onbeat.core.errors import Invalid
from tests.schedules.helpers import (
    BROKEN,
    GROUP,
    NAP,
    at,
    column,
    create,
    listen,
    napping,
    occupy_group,
    outcomes,
    runs_of,
)
from tests.support.rig import FakeClock

NIGHTLY = {"cron": "0 2 * * *"}


def failing(rig, schedule):
    return rig.client.schedules.get(schedule)["failing"]


def test_a_slow_run_is_late_once_and_goes_on(sqlite_rig):
    rig = sqlite_rig
    late, recovered = listen(rig, "schedule.late"), listen(rig, "schedule.recovered")
    slow = create(rig, "6h", name="slow", cron="0 2 * * *", timezone="Europe/Berlin", expectBy="7:00")
    create(rig, "1h", **NIGHTLY, expectBy="07:00")
    assert rig.client.schedules.get(slow)["expectBy"] == "07:00"
    rig.advance("5h59m")
    assert late() == [] and failing(rig, slow) is None
    rig.advance("1m")
    (event,), (run,) = late(), runs_of(rig, slow)
    assert event["reason"] == f"the tick of {at('1h')} had no success by {at('6h')}: {run['id']} is still running"
    assert (event["scheduled_at"], event["run"]["id"]) == (at("1h"), run["id"])
    assert event["summary"].startswith("slow is late: ") and failing(rig, slow) == event["reason"]
    rig.restart()
    rig.advance("12h")
    assert (len(late()), len(recovered()), failing(rig, slow)) == (1, 1, None)


def test_the_reason_is_whatever_became_of_the_tick(sqlite_rig):
    rig, late = sqlite_rig, listen(sqlite_rig, "schedule.late")
    occupy_group(rig, "1d")
    fields = {**NIGHTLY, "expectBy": "1h"}
    create(rig, BROKEN, name="failed", **fields)
    create(rig, header=GROUP % "queue", name="skipped", **fields)
    create(rig, header=GROUP % "queue", name="held", overlapPolicy="buffer-one", **fields)
    cancelled, deleted = create(rig, "1d", name="cancelled", **fields), create(rig, BROKEN, **fields)
    rig.advance("2h")
    rig.client.runs.cancel(runs_of(rig, cancelled)[0]["id"])
    rig.client.schedules.delete(deleted)
    rig.advance("1h")
    causes = {event["schedule"]["name"]: event["reason"].partition(f"{at('3h')}: ")[2] for event in late()}
    assert len(late()) == 4
    assert re.match(r"run-\w+ failed: .*not a duration", causes["failed"])
    assert re.match(r"run-\w+ cancelled: cancelled by", causes["cancelled"])
    assert causes["skipped"].startswith("it was skipped:concurrency: concurrency group 'shared'")
    assert causes["held"].startswith("it is held: concurrency group 'shared'")


def test_a_retry_or_a_backfill_in_time_counts_even_with_short_retention(rig):
    rig.restart(retention_ms=60_000)
    late = listen(rig, "schedule.late")
    rig.publish("child", "steps: [{sleep: '${{ input.nothing }}'}]")
    body = rig.pipeline("steps: [{workflow: child}]")
    retried, filled, by_hand = (create(rig, **body, **NIGHTLY, expectBy="5h") for _ in range(3))
    rig.advance("3h")
    rig.publish("child", "steps: [{sleep: 1s}]")
    rig.client.runs.retry(runs_of(rig, retried)[0]["id"])
    rig.client.schedules.backfill(filled, at("2h"), at("2h"))
    for _ in range(2):
        for schedule in (retried, filled, by_hand):
            rig.client.schedules.run(schedule, alongside=True)
        rig.advance("1h")
        rig.prune()
    rig.advance("3h")
    assert [event["schedule"]["id"] for event in late()] == [by_hand]


def test_after_downtime_it_is_raised_on_return_once_for_all_that_was_missed(sqlite_rig):
    rig, late = sqlite_rig, listen(sqlite_rig, "schedule.late")
    for policy in ("skip", "fire-once", "catch-up"):
        create(rig, "1m", name=policy, **NIGHTLY, expectBy="07:00", misfirePolicy=policy)
    rig.restart(down="2d8h")
    rig.advance("1h")
    assert sorted(event["schedule"]["name"] for event in late()) == ["catch-up", "fire-once", "skip"]
    assert all(event["scheduled_at"] == at("2h") and "(nor had 2 others)" in event["reason"] for event in late())


def test_an_edit_moves_or_ends_what_is_expected(rig):
    late = listen(rig, "schedule.late")
    moved = {due: create(rig, "9h", **NIGHTLY, expectBy="07:00") for due in ("04:00", "09:00", "12:00", None)}
    rig.advance("3h")
    for due, schedule in moved.items():
        rig.client.schedules.update(schedule, expectBy=due)
    rig.advance("12h")
    assert [event["schedule"]["id"] for event in late()] == [moved["04:00"], moved["09:00"]]
    assert column(rig.client.runs.list(tags=["handler:schedule.late"]), "createdAt") == [at("9h"), at("4h")]


def test_a_time_without_success_is_raised_once_while_the_schedule_is_active(rig):
    late, schedules = listen(rig, "schedule.late"), rig.client.schedules
    schedule = create(rig, cron="0 0 1 6 *", expectEvery="120 minutes")
    assert schedules.get(schedule)["expectEvery"] == "2h"
    rig.advance("1h")
    schedules.run(schedule)
    rig.advance("7h30m")
    assert failing(rig, schedule) == f"no run has succeeded since {at('1h')}, and one is expected every 2h"
    schedules.run(schedule)
    rig.advance("3h")
    schedules.run(schedule)
    schedules.pause(schedule)
    rig.advance("8h30m")
    schedules.resume(schedule)
    rig.advance("1h")
    schedules.update(schedule, tags=["edited"])
    rig.advance("5h")
    raised = column(rig.client.runs.list(tags=["handler:schedule.late"]), "createdAt")[::-1]
    assert raised == [at("3h"), at("10h30m"), at("22h")] and len(late()) == 3


def test_ticks_that_were_not_meant_to_run_are_excused(sqlite_rig):
    rig, late, schedules = sqlite_rig, listen(sqlite_rig, "schedule.late"), sqlite_rig.client.schedules
    rig.advance("4d12h")  # Friday noon
    closed = create(rig, BROKEN, **NIGHTLY, calendar="DE", expectBy="1h")
    by_hand = create(rig, BROKEN, **NIGHTLY, expectBy="1h")
    schedules.skip(by_hand, n=2)
    rig.publish("upstream", NAP)
    filtered = schedules.create(**napping(rig, BROKEN), afterRun="upstream", condition="false", expectBy="1h")["id"]
    rig.client.runs.start(kind="graph", target="upstream", input={"nap": None})
    idle = create(
        rig, **rig.pipeline("steps: [{skip_run: no data}]"), cron="0 13 * * *", until="2027-01-08", expectBy="1h"
    )
    rig.advance("1d")
    rig.restart(down="1d")
    rig.settle()
    assert [set(outcomes(rig, each)) for each in (closed, by_hand, filtered)] == [{"calendar"}, {"manual"}, {"filter"}]
    assert late() == [] and not any(failing(rig, each) for each in (closed, by_hand, filtered, idle))
    assert column(runs_of(rig, idle), "status") == ["skipped"]
    rig.advance("1d")
    assert sorted(event["schedule"]["id"] for event in late()) == sorted([closed, by_hand])


def test_the_ticks_of_events_and_of_unmet_conditions_are_expected_too(sqlite_rig):
    rig, late, schedules = sqlite_rig, listen(sqlite_rig, "schedule.late"), sqlite_rig.client.schedules
    rig.publish("upstream", NAP)
    rig.publish("never", NAP)
    for name, nap in (("quick", "1m"), ("queued", "40m"), ("paused", None)):
        schedules.create(name=name, **napping(rig, nap), afterRun="upstream", expectBy="1h", enabled=name != "paused")
    schedules.create(name="silent", **napping(rig), afterRun="never", expectEvery="3h")
    for name, give_up in (("waiting", "09:00"), ("unmet", "03:00")):
        create(rig, name=name, **NIGHTLY, afterRun="never", giveUp=give_up, expectBy="07:00")
    for _ in range(2):
        rig.client.runs.start(kind="graph", target="upstream", input={"nap": "5m"})
    rig.advance("12h")
    reasons = {event["schedule"]["name"]: event["reason"] for event in late()}
    assert reasons.keys() == {"queued", "paused", "silent", "waiting", "unmet"}
    assert "is still running" in reasons["queued"] and "it is held" in reasons["paused"]
    assert re.search("it is held: .*never", reasons["waiting"]) and "it was skipped:unmet" in reasons["unmet"]


def test_of_two_ticks_that_inherit_one_time_only_the_retried_one_is_met(sqlite_rig):
    rig, late = sqlite_rig, listen(sqlite_rig, "schedule.late")
    rig.publish("upstream", NAP)
    rig.publish("child", "steps: [{sleep: '${{ input.nothing }}'}]")
    body = rig.pipeline("steps: [{workflow: child}]")
    schedule = rig.client.schedules.create(**body, afterRun="upstream", expectBy="1h")["id"]
    rig.client.runs.start_many([{"kind": "graph", "target": "upstream", "input": {"nap": "5m"}}] * 2)
    rig.advance("10m")
    first, second = runs_of(rig, schedule)
    again = rig.client.runs.retry(first["id"])
    rig.advance("1m")
    rig.publish("child", "steps: [{sleep: 1s}]")
    rig.client.runs.retry(again["id"])
    rig.advance("2h")
    assert [event["run"]["id"] for event in late()] == [second["id"]]


def test_a_deadline_that_summer_time_delays_is_still_due_that_night(make_rig):
    rig = make_rig(clock=FakeClock("2027-03-28T00:00:00Z"))  # in an hour, Berlin goes from 02:00 to 03:00
    late = listen(rig, "schedule.late")
    for cron, due in (("0 2 * * *", "03:00"), ("0 2 * * *", "07:00"), ("0 3 * * *", "03:00")):
        create(rig, BROKEN, cron=cron, timezone="Europe/Berlin", expectBy=due, until="2027-03-29")
    rig.advance("25h")
    first_night = [event["reason"].split()[8] for event in late() if event["scheduled_at"] == "2027-03-28T01:00:00Z"]
    assert first_night == ["2027-03-28T02:00:00Z:", "2027-03-28T05:00:00Z:", "2027-03-29T01:00:00Z:"]


def test_of_two_servers_one_raises_it(sqlite_rig, neighbour):
    rig, late = sqlite_rig, listen(sqlite_rig, "schedule.late")
    other = neighbour(rig, work="none")
    other.pump()
    create(rig, BROKEN, **NIGHTLY, expectBy="1h", expectEvery="4h")
    rig.advance("2h30m")
    for first, count in ((other, 1), (rig, 2)):
        rig.clock.advance(3_000_000)
        for each in (first, rig, other):
            each.pump()
        assert len(late()) == count


def test_a_wrong_clock_does_not_silence_the_next_alert(sqlite_rig):
    rig, late = sqlite_rig, listen(sqlite_rig, "schedule.late")
    schedule = create(rig, cron="0 0 1 6 *", expectEvery="2h")
    rig.jump("100d")
    rig.client.schedules.run(schedule)
    rig.advance("1h")
    rig.jump("100d", back=True)
    rig.advance("1h59m")
    assert late() == []
    rig.advance("1m")
    assert len(late()) == 1


@pytest.mark.parametrize(("field", "typed"), [("expectBy", "25:00"), ("expectEvery", "07:00"), ("expectEvery", "5ms")])
def test_a_bad_expectation_is_refused(sqlite_rig, field, typed):
    with pytest.raises(Invalid, match=typed) as refusal:
        create(sqlite_rig, **{field: typed})
    assert refusal.value.field == field and sqlite_rig.client.schedules.list() == []


def test_with_no_settings_a_rare_deadline_that_gets_no_run_is_a_failure(sqlite_rig):
    rig = sqlite_rig
    occupy_group(rig, "3h")
    hung, often = create(rig, "1d", interval="1h"), create(rig, "1d", interval="59m")
    shut_out = create(rig, header=GROUP % "queue", **NIGHTLY)
    missed, evening = create(rig, cron="0 3 * * *"), create(rig, cron="*/20 3 * * *")
    rig.advance("2h")
    assert outcomes(rig, hung) == outcomes(rig, often) == ["triggered", "overlap"]
    assert failing(rig, hung).startswith(f"its deadline of {at('2h')} was skipped: run-")
    assert "concurrency group" in failing(rig, shut_out) and failing(rig, often) is None
    rig.restart(down="1d30m")
    rig.settle()
    assert failing(rig, missed).startswith(f"its deadline of {at('3h')} was missed: downtime")
    assert failing(rig, evening).startswith(f"its deadline of {at('3h40m')} was missed")


BERLIN = ZoneInfo("Europe/Berlin")
DUE = {"3h": timedelta(hours=3), "90m": timedelta(minutes=90), "07:00": 7, "13:00": 13}


def due_after(deadline, due):
    """By brute force. Every deadline here is on the hour."""
    if isinstance(DUE[due], timedelta):
        return deadline + DUE[due]
    hours = (deadline + timedelta(hours=n) for n in range(1, 26))
    return next(hour for hour in hours if hour.astimezone(BERLIN).hour == DUE[due])


@pytest.mark.parametrize(("seed", "start"), [(1, "2027-03-23T00:10:00Z"), (2, "2027-10-26T00:10:00Z")])
def test_each_late_tick_is_raised_exactly_once_through_edits_downtime_and_clock_changes(make_rig, seed, start):
    rig, chance = make_rig(clock=FakeClock(start)), random.Random(seed)
    late, due = listen(rig, "schedule.late"), "07:00"
    schedule = create(rig, cron="0 2,8,14,20 * * *", timezone="Europe/Berlin", expectBy=due)
    judged, raised, up_since, verdicts = set(), [], rig.clock.wall, set()
    for _ in range(70):
        action, hours = (
            chance.choice(["wait"] * 3 + ["down", "down", "ahead", "back", "due", "edit", "edit"]),
            chance.randint(1, 18),
        )
        if action == "wait":
            rig.advance(f"{hours}h")
        elif action in ("down", "ahead"):
            rig.restart(down=f"{hours}h") if action == "down" else rig.jump(f"{hours}h")
            up_since = rig.clock.wall
        elif action == "back" and rig.clock.wall - hours * 3_600_000 > up_since:  # missed deadlines would come again
            rig.jump(f"{hours}h", back=True)
        elif action == "due":
            rig.client.schedules.update(schedule, expectBy=(due := chance.choice(list(DUE))))
        elif action == "edit":
            rig.client.schedules.update(
                schedule,
                input={"nap": chance.choice([None, None, "100m", "7h5m", BROKEN])},
                cron=chance.choice(["0 2,8,14,20 * * *", "0 */4 * * *"]),
                overlapPolicy=chance.choice(["skip", "buffer-one", "cancel-other"]),
                misfirePolicy=chance.choice(["skip", "fire-once", "catch-up"]),
            )
        rig.settle()
        now, expected = datetime.fromtimestamp(rig.clock.wall / 1000, UTC), {}
        ends = {run["id"]: run["finishedAt"] for run in runs_of(rig, schedule) if run["status"] == "succeeded"}
        for tick in rig.ticks(schedule):
            due_at = due_after(datetime.fromisoformat(tick["scheduledAt"]), due)
            if tick["scheduledAt"] not in judged and due_at <= now:
                judged.add(tick["scheduledAt"])
                is_late = tick["runId"] not in ends or datetime.fromisoformat(ends[tick["runId"]]) > due_at
                verdicts.add((tick["outcome"], is_late))
                expected |= {tick["scheduledAt"]: tick["count"]} if is_late else {}
        events = [event for event in late() if event not in raised]
        raised += events
        others = sum(int(found) for event in events for found in re.findall(r"nor had (\d+)", event["reason"]))
        assert len(events) + others == sum(expected.values()), (action, now)
        assert set(column(events, "scheduled_at")) <= expected.keys()
    assert len(set(column(late(), "scheduled_at"))) == len(late()) > 10
    assert {("triggered", True), ("triggered", False), ("skipped:misfire", True)} <= verdicts
