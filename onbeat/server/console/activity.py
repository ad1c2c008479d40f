"""The last and next 24 hours of all schedules: what ran, what did not and why, and where starts pile up.

Ticks are indexed only by schedule, so this walks the schedules: a few at a time, with rests, and within limits.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from sqlalchemy import bindparam, case, func, select, union_all

from onbeat.core.clock import DAY, MINUTE
from onbeat.schedules.cadence import Cadence
from onbeat.schedules.history.coming import first_fires
from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.planned_skips import EXCUSED_SKIPS
from onbeat.schedules.ticking.ticks import BEFORE_MAINTENANCE
from onbeat.server.system import System
from onbeat.storage.sql import among
from onbeat.storage.tables import runs, schedule_states, ticks
from onbeat.storage.transaction import Tx

SLOT_MS = 30 * MINUTE
SLOTS_A_DAY = DAY // SLOT_MS
_AT_ONCE = 200
_BUSY_SECONDS = 0.003  # the longest that counting keeps the event loop
_DOWNTIMES_APART = 5  # of one schedule; its earlier ones are counted together
_KEPT_FOR = 20  # times as long as it took


@dataclass(frozen=True)
class Limits:
    schedules: int = 10_000
    ticks: int = 500_000
    steps: int = 1_000_000  # each finds one cadence's fires in one minute


@dataclass
class Miss:
    """One schedule's deadlines that got no run, for one cause. Each downtime is a cause of its own."""

    schedule_id: str
    label: str
    outcome: str
    count: int
    first: int
    latest: int  # the `scheduled_at` of the last such tick, which may stand for later deadlines too


@dataclass
class PileUp:
    at: int
    schedules: int
    examples: list[tuple[str, str]]  # ids and labels


@dataclass
class Activity:
    at: int
    start: int  # of the first slot; the present is in the middle one
    slots: list[Counter[str]] = field(default_factory=lambda: [Counter() for _ in range(2 * SLOTS_A_DAY + 1)])
    misses: list[Miss] = field(default_factory=list)
    pile_ups: list[PileUp] = field(default_factory=list)
    schedules: int = 0
    more_schedules: bool = False  # older ones were left out
    more_ticks: bool = False
    more_fires: bool = False

    def total(self, series: str) -> int:
        return sum(slot[series] for slot in self.slots)


class ActivityCache:
    """Keeps the latest activity, so that any number of viewers cost a twentieth of the time at most."""

    def __init__(self) -> None:
        self._latest: Activity | None = None
        self._good_until = 0.0
        self._turn = asyncio.Lock()

    def at_hand(self, now: int) -> Activity | None:
        return self._latest if self._latest and abs(now - self._latest.at) < 5 * MINUTE else None

    async def fresh(self, system: System) -> Activity:
        async with self._turn:
            if self._latest is None or time.monotonic() > self._good_until:
                began = time.monotonic()
                self._latest = await count_activity(system, Limits())
                self._good_until = time.monotonic() + _KEPT_FOR * (time.monotonic() - began)
            return self._latest


_earlier = ticks.alias()
_BEFORE_THE_DAY = (
    select(func.max(_earlier.c.scheduled_at))
    .where(_earlier.c.schedule_id == schedule_states.c.schedule_id, _earlier.c.scheduled_at < bindparam("since"))
    .correlate(schedule_states)
    .scalar_subquery()
)
# A downtime that ran into maintenance is noticed together with it, and is the older of the two.
_IS_OLDER = case((ticks.c.reason.startswith(BEFORE_MAINTENANCE), 1), else_=0).label("is_older")
_COLUMNS = [*(column for column in ticks.c if column.name != "reason"), _IS_OLDER]
# What was skipped on purpose needs nobody's attention.
_DECIDED = ticks.c.decided_at.between(bindparam("since"), bindparam("now")) & ticks.c.outcome.not_in(EXCUSED_SKIPS)
_in_the_day = (
    select(*_COLUMNS)
    .where(among(ticks.c.schedule_id, "ids"), ticks.c.scheduled_at.between(bindparam("since"), bindparam("now")))
    .where(_DECIDED)
    .limit(bindparam("most"))
    .subquery()
)
# A stretch of missed deadlines is stored under its first, which may be older than a day.
_reaching_in = (
    select(*_COLUMNS)
    .join_from(
        schedule_states,
        ticks,
        (ticks.c.schedule_id == schedule_states.c.schedule_id) & (ticks.c.scheduled_at == _BEFORE_THE_DAY),
    )
    .where(among(schedule_states.c.schedule_id, "ids"), _DECIDED)
)
_day = union_all(select(_in_the_day), _reaching_in).subquery()
_placed = select(
    ((_day.c.decided_at - bindparam("start")) // SLOT_MS).label("slot"),
    _day.c.outcome,
    select(runs.c.status).where(runs.c.id == _day.c.run_id).scalar_subquery().label("status"),
    _day.c["count"],
).subquery()
_GROUPS = (_placed.c.slot, _placed.c.outcome, _placed.c.status)
_BY_SLOT = select(*_GROUPS, func.sum(_placed.c["count"]), func.count()).group_by(*_GROUPS)
_age = func.dense_rank().over(
    partition_by=[_day.c.schedule_id, _day.c.outcome], order_by=[_day.c.decided_at.desc(), _day.c.is_older]
)
_skipped = select(_day, _age.label("age")).where(_day.c.outcome.not_in(["triggered", "held"])).subquery()
_is_apart = (_skipped.c.outcome == "skipped:misfire") & (_skipped.c.age <= _DOWNTIMES_APART)
_caused = select(_skipped, case((_is_apart, _skipped.c.age)).label("downtime")).subquery().c
_MISSES = select(
    _caused.schedule_id,
    _caused.outcome,
    func.sum(_caused["count"]),
    func.min(_caused.scheduled_at),
    func.max(_caused.scheduled_at),
).group_by(_caused.schedule_id, _caused.outcome, _caused.downtime)

_Plans = dict[tuple[Cadence, int], list[tuple[str, str]]]  # the schedules that share a cadence and a next deadline


async def count_activity(system: System, limits: Limits) -> Activity:
    now = system.clock.now()
    activity = Activity(now, now - now % SLOT_MS - DAY)
    plans: _Plans = defaultdict(list)
    before, ticks_left = None, limits.ticks
    while page := await system.read(partial(_next_page, before, min(_AT_ONCE, limits.schedules - activity.schedules))):
        if activity.schedules >= limits.schedules:
            activity.more_schedules = True
            break
        activity.schedules += len(page)
        before = page[-1].serial
        for schedule, first in await system.read(partial(first_fires, page, now)):
            plans[schedule.settings.cadence.open_only(), first].append((schedule.id, schedule.label))
        if ticks_left >= 0:
            ticks_left -= await system.read(partial(_count_ticks, activity, page, ticks_left + 1))
    activity.more_ticks = ticks_left < 0
    activity.misses.sort(key=lambda miss: (-miss.latest, miss.label))
    await _count_fires(activity, plans, limits.steps)
    return activity


def _next_page(before: int | None, size: int, tx: Tx) -> list[Schedule]:
    return Schedules.of(tx).page(Filter(), before, max(1, size))


def _count_ticks(activity: Activity, page: list[Schedule], most: int, tx: Tx) -> int:
    """Returns how many ticks it read."""
    labels = {schedule.id: schedule.label for schedule in page}
    window = {"ids": list(labels), "since": activity.at - DAY, "now": activity.at, "most": most}
    groups = tx.rows(_BY_SLOT, start=activity.start, **window)
    for slot, outcome, status, deadlines, _ in groups:
        activity.slots[int(slot)][_series(outcome, status)] += int(deadlines)
    if any(group.outcome != "triggered" for group in groups):
        activity.misses += [
            Miss(schedule_id, labels[schedule_id], outcome, int(count), first, latest)
            for schedule_id, outcome, count, first, latest in tx.rows(_MISSES, **window)
        ]
    return sum(group[-1] for group in groups)


def _series(outcome: str, run_status: str | None) -> str:
    if outcome == "held":
        return "planned"
    if outcome != "triggered":
        return "missed"
    return "failed" if run_status == "failed" else "ran"


async def _count_fires(activity: Activity, plans: _Plans, steps_left: int) -> None:
    crowds: Counter[int] = Counter()
    examples: dict[int, list[tuple[str, str]]] = defaultdict(list)
    rested = time.monotonic()
    for (cadence, deadline), members in sorted(plans.items(), key=lambda plan: -len(plan[1])):
        if steps_left <= 0:
            activity.more_fires = True
            break
        for minute, fires in _fires_by_minute(cadence, deadline, activity.at):
            steps_left -= 1
            activity.slots[(minute - activity.start) // SLOT_MS]["planned"] += fires * len(members)
            crowds[minute] += len(members)
            if len(examples[minute]) < 3:
                examples[minute] += members[: 3 - len(examples[minute])]
            if time.monotonic() - rested > _BUSY_SECONDS:
                await asyncio.sleep(_BUSY_SECONDS)
                rested = time.monotonic()
    # What fires every minute raises the floor, and is no pile-up.
    usual = sorted(crowds.values())[len(crowds) // 2] if len(crowds) > DAY // MINUTE // 2 else 0
    busiest = sorted(crowds, key=lambda minute: (-crowds[minute], minute))[:3]
    activity.pile_ups = [PileUp(at, crowds[at], examples[at]) for at in busiest if crowds[at] >= max(3, 2 * usual)]


def _fires_by_minute(cadence: Cadence, first: int, now: int) -> Iterator[tuple[int, int]]:
    deadline: int | None = first
    while deadline is not None and (due := deadline + cadence.offset_ms) <= now + DAY:
        minute = due - due % MINUTE
        span = cadence.span(deadline, min(minute + MINUTE - 1, now + DAY), 0)
        yield minute, span.count
        deadline = span.following
