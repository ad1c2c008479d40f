"""A chain and a schedule with conditions, through months of edits, pauses, downtime and changes of the clock.

The model knows only what the manual says, and what the test itself did.
"""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from onbeat.core.clock import DAY, HOUR, MINUTE, from_iso
from tests.schedules.events.support import echoing, notice_files
from tests.schedules.helpers import BROKEN, column, napping, outcomes, runs_of
from tests.support.rig import FakeClock

ZONE, START, DAYS = "Europe/Berlin", "2027-03-01T12:00:00Z", 61  # summer time begins on 28 March
DAILY = {"timezone": ZONE, "misfirePolicy": "catch-up"}


def on_day(day, hour):
    return int((datetime(2027, 3, 2, hour, tzinfo=ZoneInfo(ZONE)) + timedelta(day)).astimezone(UTC).timestamp()) * 1000


class Model:
    def __init__(self, rig):
        self.rig, self.day = rig, 0  # of the oldest deadline that is not settled
        self.look_back_hours = self.give_up = None
        self.successes, self.known, self.files = {}, set(), {}  # those unused, each with its time

    def window(self):
        before, deadline, after = (on_day(self.day + step, 4) for step in (-1, 0, 1))
        back, next_back = ((end - start) // 2 for start, end in ((before, deadline), (deadline, after)))
        if self.look_back_hours:
            back = next_back = self.look_back_hours * HOUR
        until = {None: after - next_back, "07:00": on_day(self.day, 7), "5h": deadline + 5 * HOUR}[self.give_up]
        return deadline - back, deadline, until

    def is_met(self, successes):
        since, _, until = self.window()
        return all(any(since <= at <= until for at in unused.values()) for unused in (successes, self.files))

    def check(self):
        client, earlier = self.rig.client, set(self.known)
        for run in client.runs.list(tags=["schedule:extract"], status="succeeded", limit=6):
            if run["id"] not in self.known:
                self.known.add(run["id"])
                self.successes[run["id"]] = from_iso(run["scheduledAt"])
        ticks = {from_iso(tick["scheduledAt"]): tick for tick in client.schedules.history("nightly", limit=6)}
        while tick := ticks.get(on_day(self.day, 4)):
            since, deadline, until = self.window()
            if tick["outcome"] == "held":
                assert self.rig.clock.now() < until, tick
                assert not self.is_met(self.successes), tick
                return
            if tick["outcome"] == "triggered":
                run = client.runs.get(tick["runId"])
                used_at = self.successes[run["output"]["upstream"]["extract"]["run_id"]]
                assert (since <= used_at <= until, from_iso(run["scheduledAt"])) == (True, deadline), tick
                assert self.is_met(self.successes), tick
                assert column(run["output"]["files"], "path") == [
                    path for path, at in self.files.items() if at <= until
                ]
                self.successes = {key: at for key, at in self.successes.items() if at > used_at}
                self.files = {path: at for path, at in self.files.items() if at > until}
            else:
                assert (tick["outcome"], from_iso(tick["decidedAt"]) >= until) == ("skipped:unmet", True), tick
                assert not self.is_met({key: at for key, at in self.successes.items() if key in earlier}), tick
            self.day += 1
        assert on_day(self.day, 4) > self.rig.clock.now()


@pytest.mark.parametrize("seed", [1])
def test_every_success_and_every_deadline_is_accounted_for(make_rig, seed):
    rig, chance = make_rig(clock=FakeClock(START)), random.Random(seed)
    model, create = Model(rig), rig.client.schedules.create
    create(name="extract", cron="30 2 * * *", overlapPolicy="queue", **DAILY, **napping(rig, "1h"))
    create(name="load", afterRun="extract", **echoing(rig, "20h"))
    create(name="report", afterRun="load", **echoing(rig))
    create(name="nightly", cron="0 4 * * *", afterRun="extract", onFile="*.csv", **DAILY, **echoing(rig))

    def drop_file():
        (path := rig.folder / f"{rig.clock.elapsed}.csv").touch()
        notice_files(rig)
        model.files[str(path)] = rig.clock.now()

    def edit_conditions():
        model.look_back_hours, model.give_up = chance.choice([None, 3, 20]), chance.choice([None, "07:00", "5h"])
        look_back = model.look_back_hours and f"{model.look_back_hours}h"
        rig.client.schedules.update("nightly", lookBack=look_back, giveUp=model.give_up)

    def edit_upstream():
        rig.client.schedules.update("extract", input={"nap": chance.choice(["10m", "1h", "3h", "9h", BROKEN])})

    def switch_follower():
        rig.client.schedules.update(chance.choice(["load", "report"]), enabled=chance.random() < 0.6)

    def go_down():
        rig.restart(down=f"{chance.choice([1, 5, 60])}h")

    def set_clock():
        rig.jump(f"{chance.choice([1, 7, 30])}h", back=chance.random() < 0.6)

    actions = {drop_file: 16, edit_conditions: 2, edit_upstream: 3, switch_follower: 3, go_down: 1, set_clock: 1}
    while rig.clock.now() < from_iso(START) + DAYS * DAY:
        rig.advance(f"{chance.randrange(MINUTE, 26 * HOUR)}ms")
        model.check()
        chance.choices(list(actions), list(actions.values()))[0]()
        rig.settle()
        model.check()
    rig.client.schedules.pause("extract")
    for name in ("load", "report"):
        rig.client.schedules.update(name, enabled=True, input={"nap": None})
    rig.advance("2d")
    model.check()

    decided = outcomes(rig, "nightly")
    assert len(decided) - decided.count("held") == model.day
    assert min(decided.count("triggered"), decided.count("unmet")) > 5
    for name, upstream in (("load", "extract"), ("report", "load")):
        successes = {run["id"]: run["scheduledAt"] for run in runs_of(rig, upstream) if run["status"] == "succeeded"}
        runs = runs_of(rig, name)
        assert sorted((run["output"]["upstream"][upstream]["run_id"], run["scheduledAt"]) for run in runs) == sorted(
            successes.items()
        )
        assert column(rig.ticks(name), "runId") == column(runs, "id")
        assert len(runs) > DAYS / 3
