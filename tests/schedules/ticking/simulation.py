"""A random life on two tickers, and what plain arithmetic expects of it."""

import random
import time
from collections import Counter

from sqlalchemy import select

from onbeat.core.clock import DAY, HOUR, MINUTE, SECOND, from_iso
from onbeat.core.errors import Conflict, Unavailable
from onbeat.storage.tables import runs
from tests.schedules.helpers import BROKEN, NAP, runs_of
from tests.support.commits import LOST, UNCONFIRMED

NAPS = [None, BROKEN, "1h", "20h", "20h", "3d"]
CHOICES = {
    "overlapPolicy": ["skip", "allow", "buffer-one", "cancel-other"],
    "overlapScope": ["schedule", "schedule", "target"],
    "misfirePolicy": ["skip", "fire-once", "catch-up"],
    "input": [{"nap": nap} for nap in NAPS],
}
CADENCES = [(hours * HOUR, {"interval": f"{hours}h"}) for hours in (17, 31, 50)]
CADENCES += [(12 * HOUR, {"cron": "0 */12 * * *"}), (DAY, {"cron": "@daily"})]


class Expectation:
    """One schedule's deadlines: a grid, walked while the schedule is enabled."""

    def __init__(self, record, period, now):
        self.id, self.fields, self.enabled = record["id"], record, True
        self.offset = from_iso(record["nextRunAt"]) % period if record["jitter"] else 0
        self.owed = set()  # must be on record
        self.periods = {}  # of every deadline that may be on record
        self.retime(period, now, aligned=bool(record["cron"] or record["jitter"]))

    def retime(self, period, now, *, aligned):
        self.period = period
        self.follow(0 if aligned else now, now)

    def follow(self, phase, now):
        passed = now - self.offset
        self.next = passed - (passed - phase) % self.period + self.period

    def pass_time(self, now, owed_after):
        while self.next + self.offset <= now:
            if self.enabled:
                self.periods[self.next] = self.period
                if self.next + self.offset > owed_after:
                    self.owed.add(self.next)
            self.next += self.period

    def go_back(self, now, following):
        """An interval may take a new phase here."""
        assert following <= now + self.period + self.offset
        self.follow(following - self.offset, now)

    @property
    def possible(self):
        return self.periods.keys()

    def covered_by(self, tick):
        start = from_iso(tick["scheduledAt"])
        assert start in self.periods, tick
        return [start + n * self.periods[start] for n in range(tick["count"])]


class Simulation:
    def __init__(self, seed, rigs, commits, observer):
        self.random, self.rigs, self.commits, self.observer = random.Random(seed), rigs, commits, observer
        self.luck = random.Random(seed)  # for passes, whose number varies with threads, and must not alter the story
        self.clock = rigs[0].clock
        self.furthest = self.retimed_at = self.clock.wall
        self.in_maintenance = False
        self.seen_runs = set()
        self.schedules = {}
        rigs[0].publish("job", NAP)
        self.create_schedules()

    def create_schedules(self):
        for number in range(4):
            period, cadence = self.random.choice(CADENCES)
            record = self.create(jitter="5h" if number == 0 else None, **cadence)
            self.schedules[record["id"]] = Expectation(record, period, self.clock.wall)

    def create(self, **cadence):
        fields = {key: self.random.choice(values) for key, values in CHOICES.items()}
        return self.client.schedules.create(kind="graph", target="job", **cadence, **fields)

    @property
    def client(self):
        return self.random.choice(self.rigs).client

    def pick(self):
        return self.random.choice(list(self.schedules.values()))

    def attempt(self, action, dice):
        """Whether it was committed, and whether it said so."""
        self.commits.fate = fate = dice.choices([None, LOST, UNCONFIRMED], [12, 1, 1])[0]
        try:
            action()
        except Unavailable:
            assert fate
        finally:
            self.commits.fate = None
        self.check_overlap()
        return fate != LOST, fate is None

    def command(self, action):
        return self.attempt(action, self.random)[0]

    def check_overlap(self):
        live = self.observer.execute(select(runs).where(runs.c.finished_at.is_(None))).all()
        self.observer.rollback()
        for run in live:
            fields = self.schedules[run.schedule_id].fields
            if run.id not in self.seen_runs and run.origin == "tick" and fields["overlapPolicy"] != "allow":
                older = [other for other in live if other.serial < run.serial]
                assert not [other for other in older if (other.schedule_id, other.origin) == (run.schedule_id, "tick")]
                if fields["overlapScope"] == "target":
                    assert not [other for other in older if other.input == run.input]
            self.seen_runs.add(run.id)

    def work(self):
        """Both tickers make passes, in any order, until neither has anything to do."""
        waiting = self.luck.sample(self.rigs, 2)
        for _ in range(100_000):
            if not waiting:
                return
            rig = waiting.pop(0)
            loop = rig.system.loop
            if not self.attempt(rig.step, self.luck)[1] or loop.has_work() or loop.worker.executing:
                waiting.append(rig)
                time.sleep(0)
        raise AssertionError("the tickers spin")

    def moved(self, *, watched):
        """Time that is lived for a second time is owed only if a ticker is there for each deadline."""
        for schedule in self.schedules.values():
            is_sure = watched and not self.in_maintenance
            schedule.pass_time(self.clock.wall, 0 if is_sure else self.furthest + SECOND)
        self.furthest = max(self.furthest, self.clock.wall)

    def live(self, ms=None):
        end = self.clock.wall + (ms or self.random.randrange(MINUTE, 2 * DAY))
        self.work()
        while self.clock.wall < end:
            due_at = min(end, *(rig.system.loop.due_at for rig in self.rigs))
            self.clock.advance(due_at - self.clock.wall)
            self.moved(watched=True)
            self.work()

    def downtime(self):
        self.clock.advance(self.random.randrange(MINUTE, 6 * DAY))
        self.moved(watched=False)

    def race(self):
        """The next action comes just as a deadline does."""
        schedule = self.pick()
        self.clock.advance(schedule.next + schedule.offset - self.clock.wall)
        self.moved(watched=False)

    def restart(self):
        self.work()
        self.random.choice(self.rigs).restart()

    def jump_forward(self):
        self.clock.wall += self.random.randrange(MINUTE, 8 * DAY)
        self.moved(watched=False)

    def jump_back(self):
        """Never across a change of cadence: a stretch does not say which cadence it was counted by."""
        if (room := self.clock.wall - self.retimed_at) <= MINUTE:
            return
        self.work()
        now = self.clock.wall = self.clock.wall - self.random.randrange(MINUTE, min(room, 4 * DAY))
        self.work()
        for schedule in self.schedules.values():
            schedule.owed = {at for at in schedule.owed if at + schedule.offset <= now}
            schedule.go_back(now, from_iso(self.client.schedules.preview(schedule.id, n=1)["fires"][0]))

    def retime(self):
        schedule, (period, cadence) = self.pick(), self.random.choice(CADENCES)
        if schedule.fields["jitter"] or period == schedule.period or self.clock.wall < self.furthest:
            return
        if self.command(lambda: self.client.schedules.update(schedule.id, **cadence)):
            schedule.retime(period, self.clock.wall, aligned="cron" in cadence)
            self.retimed_at = self.clock.wall

    def edit(self):
        schedule, key = self.pick(), self.random.choice(list(CHOICES))
        change = {key: self.random.choice(CHOICES[key])}
        if self.command(lambda: self.client.schedules.update(schedule.id, **change)):
            schedule.fields |= change

    def pause_or_resume(self):
        schedule, enabled = self.pick(), self.random.random() < 0.7
        if self.command(lambda: self.client.schedules.update(schedule.id, enabled=enabled)):
            schedule.enabled = enabled

    def maintenance(self):
        enabled = self.random.random() < 0.3
        if self.command(lambda: self.client.maintenance(enabled)):
            self.in_maintenance = enabled

    def run_now(self):
        try:
            self.command(lambda: self.client.schedules.run(self.pick().id, alongside=self.random.random() < 0.5))
        except Conflict as refusal:
            assert refusal.code == "runs_in_progress"

    def weights(self):
        weights = {self.live: 8, self.edit: 6, self.retime: 2, self.pause_or_resume: 4, self.run_now: 2, self.race: 3}
        weights |= {self.downtime: 2, self.jump_forward: 1, self.jump_back: 2, self.restart: 0.5, self.maintenance: 1}
        return weights

    def go_on_for(self, ms):
        end, weights = self.clock.wall + ms, self.weights()
        while self.clock.wall < end:
            self.random.choices(list(weights), weights.values())[0]()

    def wind_down(self):
        """With quick bodies, every backlog drains."""
        self.client.maintenance(False)
        self.in_maintenance = False
        for schedule in self.schedules.values():
            self.client.schedules.update(schedule.id, input={"nap": None})
        self.live(max(self.furthest - self.clock.wall, 0) + 3 * DAY + HOUR)

    def check_history(self, schedule):
        ticks = self.rigs[0].ticks(schedule.id)
        accounted = Counter(at for tick in ticks for at in schedule.covered_by(tick))
        assert [at for at, times in accounted.items() if times > 1] == []
        assert schedule.owed <= accounted.keys() <= schedule.possible
        assert [tick for tick in ticks if tick["outcome"] == "held"] == []
        started = [run for run in runs_of(self.rigs[0], schedule.id) if "trigger:manual" not in run["tags"]]
        assert [(run["scheduledAt"], run["id"]) for run in started] == [
            (tick["scheduledAt"], tick["runId"]) for tick in ticks if tick["outcome"] == "triggered"
        ]
        return ticks
