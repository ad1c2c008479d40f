"""Runs past deadlines. Each run's end starts the next, so nothing has to poll."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import exists, select

from onbeat.api.records import Backfill
from onbeat.api.requests import BackfillRequest
from onbeat.core.batches import batches
from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict, Invalid, NotFound, about
from onbeat.core.ids import random_id
from onbeat.core.limits import MAX_PREVIEW
from onbeat.core.times import parse_time
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.live import live_runs
from onbeat.engine.runs.slow_work import Pending, Results, SlowWork
from onbeat.engine.runs.state import Run
from onbeat.schedules.model import BACKFILL, MANUAL, Schedule
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.stores.auditing import record_action
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking import backfill_queue
from onbeat.schedules.ticking.firing import fire, launch_for
from onbeat.schedules.ticking.rewind import SHIFT_MS
from onbeat.schedules.ticking.watermark import LATE_SUCCESSES, SUCCESSFUL_TICKS
from onbeat.storage.memory import cached
from onbeat.storage.statements import Rows
from onbeat.storage.tables import backfills, late_successes, ticks
from onbeat.storage.transaction import Tx

MAX_DEADLINES = 100_000
MAX_PARALLEL = 1_000
# Runs that end as they start would otherwise keep one transaction going, and every tick waiting.
_ROUNDS_PER_TRANSACTION = 20
_DEADLINES_PER_QUERY = 4_000  # a snapshot's rows arrive on the event loop
_earlier = backfills.alias()


def ended_count(counts: Any) -> Any:
    """From a row's values, or from the table's columns."""
    return counts["succeeded"] + counts["failed"] + counts["skipped"]


_LIVE = backfills.select().where(ended_count(backfills.c) < backfills.c.total).order_by(backfills.c.created_at)
_WITH_ROOM = select(backfills.c.id).where(
    backfills.c.running < backfills.c.max_parallel,
    backfills.c.running + ended_count(backfills.c) < backfills.c.total,
    ~exists().where(
        _earlier.c.schedule_id == backfills.c.schedule_id,
        _earlier.c.created_at < backfills.c.created_at,
        ended_count(_earlier.c) < _earlier.c.total,
    ),
)


class Plan(NamedTuple):
    schedule_id: str
    max_parallel: int
    is_dry: bool
    rerun: bool
    total: int
    preview: list[str]
    packed: Rows
    range: tuple[str, str]  # as it was asked for
    live: set[str]  # the schedule's backfills that it took into account
    joins: str | None  # the one of them that will run all its deadlines anyway


def plan_backfill(tx: Tx, schedule: Schedule, request: BackfillRequest) -> Plan:
    """On a snapshot. Each deadline is checked again as it starts, so the plan may be a little out of date."""
    parallel = request.get("maxParallel", 1)
    if not 1 <= parallel <= MAX_PARALLEL:
        raise Invalid(f"--max-parallel must be from 1 to {MAX_PARALLEL:,}", field="maxParallel")
    in_range, deadlines, rerun = _deadlines_in_range(tx, schedule, request), [], bool(request.get("rerun"))
    for some in batches(in_range, _DEADLINES_PER_QUERY):
        deadlines += _open_deadlines(tx, schedule, some, rerun)
    live = tx.rows(_LIVE.where(backfills.c.schedule_id == schedule.id))
    alike = [row.id for row in live if row.rerun or not rerun]
    return Plan(
        schedule.id,
        parallel,
        is_dry=bool(request.get("dryRun")),
        rerun=rerun,
        total=len(deadlines),
        preview=[to_iso(deadline) for deadline in deadlines[:MAX_PREVIEW]],
        packed=tx.wait_for(lambda: backfill_queue.pack(deadlines)),
        range=(request["from"], request["to"]),
        live={row.id for row in live},
        joins=next((each for each in alike if deadlines and backfill_queue.holds_all(tx, each, deadlines)), None),
    )


def start_backfill(tx: Tx, plan: Plan) -> Backfill | None:
    """None if it must be planned again, because another has begun meanwhile that it may be able to join.

    A schedule's backfills take turns, or together they would exceed the parallelism that each was given.
    """
    schedule = Schedules.of(tx).find(plan.schedule_id)
    launch_for(tx, schedule, None)  # a body that cannot run is refused once, not per deadline
    counts = {"total": plan.total, "running": 0, "succeeded": 0, "failed": 0, "skipped": 0}
    if plan.is_dry:
        return _record(None, schedule.id, counts, plan.preview)
    live = tx.rows(_LIVE.where(backfills.c.schedule_id == schedule.id))
    if any(row.id not in plan.live for row in live):
        return None
    if backfill_id := plan.joins:
        tx.write(backfills.update().where(backfills.c.id == backfill_id).values(max_parallel=plan.max_parallel))
    else:
        backfill_id = random_id("bkf")
        tx.write(
            backfills.insert(),
            id=backfill_id,
            schedule_id=schedule.id,
            max_parallel=plan.max_parallel,
            rerun=plan.rerun,
            created_at=max(tx.now, live[-1].created_at + 1) if live else tx.now,  # its place in the queue
            **counts,
        )
        backfill_queue.add(tx, backfill_id, plan.packed)
    asked = {"backfill": backfill_id, "total": plan.total, "maxParallel": plan.max_parallel, "rerun": plan.rerun}
    record_action(tx, schedule, "backfill", {"from": plan.range[0], "to": plan.range[1], **asked})
    if not live or live[0].id == backfill_id:
        _advance(tx, backfill_id, Counter())
    Runs.of(tx).settle()
    return {**get_backfill(tx, backfill_id), "deadlines": plan.preview}


def get_backfill(tx: Tx, backfill_id: str) -> Backfill:
    row = tx.first(backfills.select().where(backfills.c.id == backfill_id)) if backfill_id.isprintable() else None
    if not row:
        raise NotFound(f"there is no backfill {backfill_id[:60]!r}")
    record = _record(row.id, row.schedule_id, row._mapping, [])
    if not record["done"]:
        ahead = tx.first(
            _LIVE.where(backfills.c.schedule_id == row.schedule_id, backfills.c.created_at < row.created_at)
        )
        record["behind"] = ahead.id if ahead else None
    return record


def continue_backfills(tx: Tx, ended: Iterable[Run]) -> None:
    tallies: dict[str, Counter[str]] = {}
    for run in ended:
        if backfill_id := run.context.ticket:
            tally = tallies.setdefault(backfill_id, Counter())
            tally["running"] -= 1
            tally["failed" if run.status == "cancelled" else run.status] += 1
    for backfill_id, tally in tallies.items():
        _advance(tx, backfill_id, tally)


def backfills_with_room(tx: Tx) -> list[str]:
    """Those that an earlier transaction left for the ticker to carry on with."""
    awaited = tx.service(SlowWork).awaited
    return [backfill_id for backfill_id in _with_room(tx) if backfill_id not in awaited]


@cached
def _with_room(tx: Tx) -> list[str]:
    return list(tx.scalars(_WITH_ROOM))


def fill_backfills(tx: Tx, backfill_ids: Iterable[str]) -> None:
    for backfill_id in backfill_ids:
        _advance(tx, backfill_id, Counter())


def give_up_backfill(backfill_id: str, _cause: str, tx: Tx) -> None:
    """The deadlines that it has not begun count as failed."""
    backfill_queue.clear(tx, backfill_id)
    others = backfills.c.total - backfills.c.running - backfills.c.succeeded - backfills.c.skipped
    tx.write(backfills.update().where(backfills.c.id == backfill_id).values(failed=others))


def _rounds(_tx: Tx) -> Counter[str]:
    return Counter()


def _advance(tx: Tx, backfill_id: str, changes: Counter[str]) -> None:
    row = tx.first(backfills.select().where(backfills.c.id == backfill_id))
    schedule = Schedules.of(tx).by_id(row.schedule_id)
    if schedule is None:
        backfill_queue.clear(tx, backfill_id)
        changes["total"] -= row.total - row.running - ended_count(row._mapping)
    while schedule and (room := row.max_parallel - row.running - changes["running"]) > 0:
        rounds = tx.local(_rounds)
        rounds[backfill_id] += 1
        if rounds[backfill_id] > _ROUNDS_PER_TRANSACTION:
            break
        taken = backfill_queue.take(tx, backfill_id, room)
        if not taken:
            break
        # A retry or another backfill may have covered some since this one was planned.
        still_open = _open_deadlines(tx, schedule, taken, row.rerun)
        changes["total"] -= len(taken) - len(still_open)
        for at, deadline in enumerate(still_open):
            try:
                runs, _ = fire(tx, schedule, deadline, BACKFILL, "endless", backfill_id)
            except Pending as pending:
                backfill_queue.add(tx, backfill_id, backfill_queue.pack(still_open[at:]))
                Results.of(tx).resume_after(pending, backfill_id, lambda _: None)  # then the ticker carries on
                schedule = None
                break
            # Several handlers may own a deadline, and each of their runs counts.
            changes.update(running=len(runs), failed=int(not runs), total=max(0, len(runs) - 1))
    if changes:
        counts = {name: row._mapping[name] + change for name, change in changes.items()}
        tx.put(backfills, id=backfill_id, **counts)


def _deadlines_in_range(tx: Tx, schedule: Schedule, request: BackfillRequest) -> list[int]:
    cadence = schedule.settings.cadence.plain().open_only()
    if not cadence.has_deadlines:
        raise Invalid(f"only events fire schedule {schedule.label}, so it has no deadlines to backfill")
    with about("from"):
        start = parse_time(request["from"], cadence.timezone, now=tx.now)
    with about("to"):
        end = parse_time(request["to"], cadence.timezone, now=tx.now, is_end=True)
    if end < start:
        raise Invalid("--to is before --from", field="to")
    if start > tx.now:
        raise Invalid("--from is in the future; a backfill runs past deadlines", field="from")
    pruned = ScheduleStates.of(tx).get(schedule.id).pruned_through
    if pruned is not None and start <= pruned and not (request.get("force") or request.get("rerun")):
        raise Conflict(
            f"history up to {to_iso(pruned)} has been pruned, so deadlines that succeeded would run again; "
            "choose a later --from, or pass --force"
        )
    latest = tx.now - schedule.settings.cadence.offset_ms
    if schedule.enabled and schedule.deadline is not None:
        latest = min(latest, schedule.deadline - 1)  # later ones are still the ticker's
    end = min(end, latest)
    moved_out = tx.wait_for(lambda: [at for at in cadence.moved_out_of(start, end) if at <= latest])
    first = cadence.resume(schedule.anchor, start - 1)
    if first is None:
        return moved_out
    if (count := tx.wait_for(lambda: cadence.span(first, end, 0)).count) > MAX_DEADLINES:
        raise Invalid(f"that range has {count:,} deadlines; the limit for one backfill is {MAX_DEADLINES:,}")
    return tx.wait_for(lambda: sorted(moved_out + cadence.span(first, end, count).latest))


def _open_deadlines(tx: Tx, schedule: Schedule, deadlines: list[int], rerun: bool) -> list[int]:
    """Those that nothing is working on. Without `rerun`, they must not have succeeded either."""
    if not deadlines:
        return []
    state = ScheduleStates.of(tx).get(schedule.id)
    live = live_runs(tx, "schedule_id", {schedule.id})[schedule.id]
    covered = {*state.held, *(run.scheduled_at for run in live if run.origin != MANUAL)}
    if not rerun:
        covered.add(state.success_at)
        for query, table in ((SUCCESSFUL_TICKS, ticks), (LATE_SUCCESSES, late_successes)):
            in_range = table.c.scheduled_at.between(deadlines[0] - SHIFT_MS, deadlines[-1] + SHIFT_MS)
            covered.update(tx.scalars(query.where(table.c.schedule_id == schedule.id, in_range)))
    known = sorted(filter(None, covered))
    return [at for at in deadlines if bisect_left(known, at - SHIFT_MS) == bisect_left(known, at + SHIFT_MS)]


def _record(backfill_id: str | None, schedule_id: str, counts: Any, deadlines: list[str]) -> Backfill:
    return {
        "id": backfill_id,
        "scheduleId": schedule_id,
        "deadlines": deadlines,
        "total": counts["total"],
        "succeeded": counts["succeeded"],
        "failed": counts["failed"],
        "skipped": counts["skipped"],
        "running": counts["running"],
        "done": ended_count(counts) >= counts["total"],
        "behind": None,
    }
