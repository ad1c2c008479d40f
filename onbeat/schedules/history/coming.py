"""When stored schedules will fire, given their calendars, skips and pauses."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, starmap, takewhile

from msgspec.structs import replace

from onbeat.api import records
from onbeat.api.requests import CadencePreviewRequest
from onbeat.core.clock import to_iso
from onbeat.core.errors import OnbeatError, about
from onbeat.core.times import parse_time
from onbeat.schedules.cadence import describe_time, month_of_fires, preview
from onbeat.schedules.model import Schedule
from onbeat.schedules.settings import cadence_after_edit
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stored_calendars import stored_calendars
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.planned_skips import manual_skip
from onbeat.schedules.ticking.resuming import plan_under, upcoming
from onbeat.storage.transaction import Tx

_PAGE = 500


def next_fire_at(schedule: Schedule, stored_skip: str | None) -> int | None:
    """It is in the past while the ticker is behind."""
    if schedule.enabled and (stored_skip or schedule.settings.cadence.skips_closed_days):
        with suppress(OnbeatError):  # the ticker will pause it, and say why
            first = _first_fire(schedule, stored_skip, schedule.deadline)
            return None if first is None else first + schedule.settings.cadence.offset_ms
    return schedule.due_at if schedule.enabled else None


def preview_stored(tx: Tx, schedule: Schedule, fields: CadencePreviewRequest, n: int) -> records.Preview:
    """As an edit of these fields would leave it. One that is paused until further notice is shown as if resumed now."""
    schedule, after = replace(schedule), fields.get("after")
    edited = plan_under(schedule, cadence_after_edit(schedule, fields, tx.now, partial(stored_calendars, tx)), tx.now)
    schedule.configure(schedule.name, replace(schedule.settings, cadence=edited))
    cadence, first = schedule.settings.cadence, _next_deadline(schedule, tx.now)
    skipped = _skipped_by_hand(schedule, ScheduleStates.of(tx).get(schedule.id).manual_skip, first)
    if after is not None:
        with about("after"):
            at = parse_time(after, cadence.timezone, now=tx.now)
        at = max(at, _resumed_at(schedule, tx.now)) if at >= tx.now else at
        first = cadence.first(at) if first is None else cadence.resume(first, at)
    coming = tx.wait_for(lambda: preview(cadence, first, n, skipped))
    if month := fields.get("month"):
        coming["days"] = tx.wait_for(lambda: month_of_fires(cadence, first, month, tx.now, skipped))
    if schedule.paused_until is not None:
        coming["notes"].append(f"it is paused until {describe_time(schedule.paused_until, cadence.timezone)}")
    return coming


def first_fires(schedules: list[Schedule], now: int, tx: Tx) -> list[tuple[Schedule, int]]:
    """Those that will fire after `now`, each with that deadline. Nothing but its calendar skips a later one."""
    due = [schedule for schedule in schedules if schedule.due_at is not None]
    states = ScheduleStates.of(tx).load([schedule.id for schedule in due])

    def first(schedule: Schedule) -> int | None:
        with suppress(OnbeatError):
            return _first_fire(schedule, states[schedule.id].manual_skip, _next_deadline(schedule, now))
        return None

    return tx.wait_for(lambda: [(schedule, at) for schedule in due if (at := first(schedule)) is not None])


def upcoming_fires(tx: Tx, tag: str | None, within_ms: int, limit: int) -> records.Upcoming:
    """It holds no more than `limit` fires and a page of schedules at a time."""
    found: list[tuple[int, str, Schedule]] = []
    end, below = tx.now + within_ms, None

    def within(schedule: Schedule, first: int) -> Iterator[tuple[int, str, Schedule]]:
        cadence = schedule.settings.cadence
        times = (deadline + cadence.offset_ms for deadline in cadence.open_from(first))
        return ((at, schedule.label, schedule) for at in takewhile(end.__ge__, times))

    def merge(firing: list[tuple[Schedule, int]]) -> None:
        found[:] = islice(heapq.merge(found, *starmap(within, firing)), limit + 1)

    while page := Schedules.of(tx).page(Filter(tag=tag), below, _PAGE):
        below = page[-1].serial
        if len(found) > limit:
            end = found[-1][0]
        tx.wait_for(partial(merge, first_fires([each for each in page if (each.due_at or 0) <= end], tx.now, tx)))
    fires: list[records.Fire] = [
        {"at": to_iso(at), "scheduleId": each.id, "name": each.name, "timezone": each.settings.cadence.timezone}
        for at, _, each in found[:limit]
    ]
    return {"fires": fires, "more": len(found) > limit}


def _resumed_at(schedule: Schedule, now: int) -> int:
    """The time after which it fires."""
    return max(now, (schedule.paused_until or 0) - 1)


def _next_deadline(schedule: Schedule, now: int) -> int | None:
    return upcoming(schedule, _resumed_at(schedule, now))


def _skipped_by_hand(schedule: Schedule, stored_skip: str | None, first: int | None) -> dict[int, str]:
    if first is None or not (skip := manual_skip(stored_skip)):
        return {}
    # Deadlines that are waiting for the ticker will use some up.
    start = min(first, schedule.anchor) if schedule.enabled else first
    return dict.fromkeys(skip.deadlines(schedule.settings.cadence, first, start), skip.reason)


def _first_fire(schedule: Schedule, stored_skip: str | None, first: int | None) -> int | None:
    """The first deadline from `first` on that nothing skips."""
    skipped = _skipped_by_hand(schedule, stored_skip, first)
    return next((each for each in schedule.settings.cadence.open_from(first) if each not in skipped), None)
