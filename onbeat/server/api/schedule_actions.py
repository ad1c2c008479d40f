"""Routes that pause, resume, skip, run and backfill schedules."""

from collections.abc import Callable
from functools import partial

from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.batches import batches
from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.engine.history.records import run_detail
from onbeat.schedules import commands
from onbeat.schedules.history.records import schedule_records
from onbeat.schedules.model import Schedule
from onbeat.schedules.sources.plans import ROWS_PER_TURN
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.auditing import record_action
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.backfill import get_backfill, plan_backfill, start_backfill
from onbeat.schedules.ticking.skips import drop_held_events, stop_firing
from onbeat.server.api.base import Routes, caller, read_own, reply, reply_in_pieces, require, write
from onbeat.server.api.narrow_keys import check_still_allowed
from onbeat.server.api.schedules import ONE_SCHEDULE, record_of
from onbeat.storage.transaction import Tx

routes = Routes("schedules")


async def _change_chosen(
    request: Request, fields: requests.PauseRequest | requests.ResumeRequest, change: Callable[[Tx, Schedule], None]
) -> Response:
    """A tag may have any number of schedules, so they take several turns."""
    reference, tag = fields.get("schedule"), fields.get("tag")
    if (reference is None) == (tag is None):
        raise Invalid("give either one schedule or a tag")

    def in_turn(ids: list[str], tx: Tx) -> list[records.Schedule]:
        stored = Schedules.of(tx)
        chosen = list(stored.get(ids).values()) if reference is None else [stored.find(reference)]
        ScheduleStates.of(tx).load([schedule.id for schedule in chosen])
        for schedule in chosen:
            change(tx, schedule)
        return schedule_records(tx, chosen)

    def tagged(tx: Tx) -> list[str]:
        return [schedule.id for schedule in Schedules.of(tx).scan(Filter(tag=tag))]

    if tag is None:
        return reply(await write(request, partial(in_turn, [])))
    if not (tag and tag.isprintable() and (ids := await read_own(request, tagged))):
        raise NotFound(f"no schedule has the tag {tag!r:.200}")
    changed = []
    for some in batches(ids, ROWS_PER_TURN):
        changed += await write(request, partial(in_turn, some))
    return reply(changed)


@routes.add("POST", "/schedules/pause", "admin", list[records.Schedule], narrow=True)
async def pause_schedules(request: Request, fields: requests.PauseRequest) -> Response:
    def pause(tx: Tx, schedule: Schedule) -> None:
        commands.pause(tx, schedule, fields.get("reason"), until=fields.get("until"))

    return await _change_chosen(request, fields, pause)


@routes.add("POST", "/schedules/resume", "admin", list[records.Schedule], narrow=True)
async def resume_schedules(request: Request, fields: requests.ResumeRequest) -> Response:
    """By tag, a schedule that cannot resume stays paused, and its record says why."""

    def resume(tx: Tx, schedule: Schedule) -> None:
        check_still_allowed(caller(request), schedule)
        try:
            commands.resume(tx, schedule)
        except Conflict as error:
            if fields.get("tag") is None:
                raise
            stop_firing(tx, schedule, "unusable", error.message)
        if fields.get("dropHeld") and (held := ScheduleStates.of(tx).get(schedule.id).held_events):
            record_action(tx, schedule, "update", {"heldEvents": 0}, {"heldEvents": held})
            drop_held_events(tx, schedule, f"{tx.actor} resumed the schedule and dropped its held events")

    return await _change_chosen(request, fields, resume)


@routes.add("POST", ONE_SCHEDULE + "/skip", "admin", records.Schedule, narrow=True)
async def skip_deadlines(request: Request, schedule: str, fields: requests.SkipRequest | None = None) -> Response:
    n, reason = (fields.get("n"), fields.get("reason")) if fields else (None, None)

    def skip(tx: Tx) -> records.Schedule:
        found = Schedules.of(tx).find(schedule)
        commands.skip_next(tx, found, 1 if n is None else n, reason)
        return record_of(tx, found)

    return reply(await write(request, skip))


@routes.add("POST", ONE_SCHEDULE + "/run", "run", records.RunDetail, 201, narrow=True)
async def run_schedule_now(request: Request, schedule: str, fields: requests.RunNowRequest | None = None) -> Response:
    if fields and fields.get("event") is not None:
        require(caller(request), "admin", "making up an event")  # it stands in for the sender's signature

    def run(tx: Tx) -> list[records.RunDetail]:
        found, given = Schedules.of(tx).find(schedule), fields or requests.RunNowRequest()
        check_still_allowed(caller(request), found)
        runs = commands.run_now(tx, found, alongside=bool(given.get("alongside")), event=given.get("event"))
        return [run_detail(tx, run) for run in runs]

    started = await write(request, run)
    if owners := [f"{tag} (as {run['id']})" for run in started for tag in run["tags"] if tag.startswith("handler:")]:
        raise Conflict(
            f"a handler owns this schedule, and runs instead of its body: {', '.join(owners)}", code="handled"
        )
    return await reply_in_pieces(request, started[0], 201)


@routes.add("POST", ONE_SCHEDULE + "/backfill", "run", records.Backfill)
async def backfill_schedule(request: Request, schedule: str, fields: requests.BackfillRequest) -> Response:
    while True:
        plan = await read_own(request, lambda tx: plan_backfill(tx, Schedules.of(tx).find(schedule), fields))
        if started := await write(request, partial(start_backfill, plan=plan)):
            return reply(started)


@routes.add("GET", "/backfills/{backfill}", "read", records.Backfill)
async def backfill_progress(request: Request, backfill: str) -> Response:
    return reply(await read_own(request, lambda tx: get_backfill(tx, backfill)))
