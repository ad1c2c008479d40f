"""The same life with calendars, rules, skips by hand and timed pauses, and what brute force expects of it."""

from bisect import bisect_left
from datetime import timedelta

from onbeat.core.clock import DAY, HOUR, MINUTE, from_iso, to_iso
from tests.schedules.cadence.reference import Days, Deadline, listed_times, wall_time
from tests.schedules.ticking.simulation import Simulation

ON_CLOSED = ["skip", "next", "previous"]
TIMINGS = [
    ("Europe/Berlin", {"cron": ["30 2 * * *", "0 18 L * *", "30 2,14 * * 5"]}),
    ("America/New_York", {"rrule": "DTSTART:20270101T023000\nRRULE:FREQ=WEEKLY;INTERVAL=2;BYDAY=SU,TU,SA;BYHOUR=2,23"}),
    ("Australia/Sydney", {"interval": "31h"}),
    ("UTC", {"cron": ["0 21 * * *"], "jitter": "10h"}),
]
OFFSET = 5 * HOUR
LONGEST_LIFE = timedelta(days=250)


class CalendarExpectation:
    def __init__(self, record, timing, days, now):
        self.id, self.fields, self.days = record["id"], record, days
        self.offset, zone = OFFSET if record["jitter"] else 0, record["timezone"]
        if record["interval"]:
            walls = [wall_time(now + n * 31 * HOUR, zone) for n in range(1, LONGEST_LIFE.days)]
        else:
            walls = listed_times(timing, wall_time(now, zone) - timedelta(days=40), wall_time(now, zone) + LONGEST_LIFE)
        self.deadlines = [Deadline(wall, zone, days, record["onClosed"]) for wall in walls]
        self._sort()
        self.now, self.enabled, self.paused_until, self.skips_left = now, True, None, 0
        self.changed_at = now  # by itself
        self.owed = set()  # must be on record
        self.fates = {}  # of every deadline that may be on record

    def _after(self, now):
        return self.in_order[bisect_left(self.in_order, (now - self.offset + 1,)) :]

    def _sort(self):
        self.in_order = sorted({each.at: each for each in self.deadlines}.items())

    @property
    def next(self):
        return self._after(self.now)[0][0]

    @property
    def possible(self):
        return self.fates.keys()

    def pass_time(self, now, owed_after):
        for at, deadline in self._after(self.now):
            if at + self.offset > now:
                break
            self._resume_by(at + self.offset, now)
            if self.enabled:
                if at not in self.fates:
                    self.fates[at] = self._fate(deadline)
                if at + self.offset > owed_after:
                    self.owed.add(at)
        self._resume_by(now, now)
        self.now = now

    def _resume_by(self, due_at, now):
        if self.paused_until is not None and self.paused_until <= due_at:
            self.enabled, self.paused_until, self.changed_at = True, None, now

    def _fate(self, deadline):
        if not deadline.fires(self.days):
            return "skipped:calendar"
        self.skips_left -= 1
        return "skipped:manual" if self.skips_left >= 0 else "open"

    def follow_edit(self, days, on_closed):
        self.days, self.fields["onClosed"] = days, on_closed
        for deadline in self.deadlines:
            deadline.follow_edit(days, on_closed, self.now - self.offset)
        self._sort()

    def go_back(self, now, _following):
        self.now = now

    def covered_by(self, tick):
        """A missed stretch reaches across closed days, and a closed one across nothing."""
        start, outcome = from_iso(tick["scheduledAt"]), tick["outcome"]
        fate = outcome if outcome in ("skipped:calendar", "skipped:manual") else "open"
        later = sorted(
            at for at in self.fates if at >= start and (fate != "open" or self.fates[at] != "skipped:calendar")
        )
        covered = later[: tick["count"]]
        assert (covered[:1], [self.fates[at] for at in covered]) == ([start], [fate] * tick["count"]), tick
        return covered


class CalendarSimulation(Simulation):
    def create_schedules(self):
        days = self.new_days()
        self.client.calendars.set("office", days.text())
        for zone, timing in TIMINGS:
            # An interval that has never been moved shifts when the clock goes back, which the other simulation covers.
            on_closed = self.random.choice(ON_CLOSED[1:] if "interval" in timing else ["skip", *ON_CLOSED])
            record = self.create(calendar="office", onClosed=on_closed, timezone=zone, **timing)
            self.schedules[record["id"]] = CalendarExpectation(record, timing, days, self.clock.wall)

    def new_days(self):
        return Days(self.random, wall_time(self.clock.wall, "UTC").date(), 20)

    def weights(self):
        return super().weights() | {self.edit_calendar: 3, self.skip: 2, self.pause_until: 1, self.pause_or_resume: 2}

    def change(self, action):
        """Only in time that is lived for the first time, and the clock does not go back across it."""
        if self.clock.wall < self.furthest or not self.command(action):
            return False
        self.retimed_at = self.clock.wall
        return True

    def jump_back(self):
        self.retimed_at = max(self.retimed_at, *(schedule.changed_at for schedule in self.schedules.values()))
        super().jump_back()

    def edit_calendar(self):
        days = self.new_days()
        if self.change(lambda: self.client.calendars.set("office", days.text())):
            for schedule in self.schedules.values():
                schedule.follow_edit(days, schedule.fields["onClosed"])

    def retime(self):
        schedule, on_closed = self.pick(), self.random.choice(ON_CLOSED)
        if self.change(lambda: self.client.schedules.update(schedule.id, onClosed=on_closed)):
            schedule.follow_edit(schedule.days, on_closed)

    def skip(self):
        schedule, n = self.pick(), self.random.randrange(4)
        if self.change(lambda: self.client.schedules.skip(schedule.id, n=n)):
            schedule.skips_left = n

    def pause_or_resume(self):
        schedule, enabled = self.pick(), self.random.random() < 0.7
        if self.change(lambda: self.client.schedules.update(schedule.id, enabled=enabled)):
            schedule.enabled, schedule.paused_until = enabled, None

    def pause_until(self):
        schedule, until = self.pick(), self.clock.wall + self.random.randrange(MINUTE, 4 * DAY)
        if self.change(lambda: self.client.schedules.pause(schedule.id, until=to_iso(until))):
            schedule.enabled, schedule.paused_until = False, until
