"""The deadlines of a timed sample: `ticks` whole seconds in a row."""

import math
import time
from collections import defaultdict

from benchmarks.harness.checks import Late, percentile, require, wait_for

WARM_UP = "warm-up"


def daily_cron(at):
    """Six fields, second first, in UTC."""
    moment = time.gmtime(at)
    return f"{moment.tm_sec} {moment.tm_min} {moment.tm_hour} * * *"


def far_cron(index):
    """Daily, and at least six hours away."""
    return daily_cron(time.time() // 60 * 60 + (6 * 60 + index % 720) * 60)


class Window:
    def __init__(self, lead, ticks=1):
        """`lead` is the seconds that setting up may take."""
        self.ticks = ticks
        self.first = math.ceil(time.time() + lead) + 1
        self.last = self.first + ticks - 1

    @property
    def cron(self):
        """Not every system has start and end dates, so the cron itself names the seconds."""
        if self.ticks == 1:
            return daily_cron(self.first)
        start, end = self.first % 60, self.last % 60
        spans = [(start, end)] if start < end else [(start, 59), (0, end)]
        return ",".join(f"{low}-{high}" if low < high else str(low) for low, high in spans) + " * * * * *"

    @property
    def warm_up_cron(self):
        """One more schedule fires a second early, so that no system is measured compiling its first query."""
        return daily_cron(self.first - 1)

    def ready(self):
        if time.time() > self.first - 1.2:
            raise Late("setting up ran into the first deadline")

    def sleep_through(self, extra=0.3):
        time.sleep(max(0, self.last + extra - time.time()))

    def await_starts(self, starts, count):
        """Until the list `starts` is complete. Steady ticks may be skipped, so there a quiet spell ends the wait."""
        self.sleep_through()
        expected = count * self.ticks
        if self.ticks == 1:
            wait_for(lambda: len(starts) >= expected, "the burst to end", every=0.1)
        while len(starts) < expected and starts and time.time() < min(starts[-1][2] + 3, self.last + 60):
            time.sleep(0.1)

    def figures(self, starts, count):
        """`starts` has the schedule, the deadline and the start time of each body."""
        starts = [start for start in starts if self.first <= start[1] <= self.last]
        require(len({(key, deadline) for key, deadline, _ in starts}) == len(starts), "a tick ran twice")
        require(starts and (self.ticks > 1 or len(starts) == count), f"{len(starts):,} of {count:,} bodies ran")
        lags = [(started - deadline) * 1000 for _, deadline, started in starts]
        ran = 100 * len(starts) / (count * self.ticks)
        return {"p50 ms": percentile(lags, 0.5), "p99 ms": percentile(lags, 0.99), "% of ticks": ran}


def worst_lag(starts, first, last):
    """In milliseconds, over the seconds from `first` to `last`. A deadline that was skipped waits for the next body."""
    by_schedule = defaultdict(list)
    for schedule, deadline, started in starts:
        by_schedule[schedule].append((deadline, started))
    return 1000 * max(
        min((started for deadline, started in ran if deadline >= second), default=last + 1) - second
        for ran in by_schedule.values()
        for second in range(first, last + 1)
    )
