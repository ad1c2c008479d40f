"""Routes for schedules. A name may hold a slash, so routes with a suffix come before those without."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from pydantic import SkipValidation
from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.aside import aside
from onbeat.core.batches import batches
from onbeat.core.clock import from_iso
from onbeat.core.durations import parse_duration
from onbeat.core.errors import Conflict, Invalid, NotFound, OnbeatError, about
from onbeat.core.times import parse_time
from onbeat.engine.history.records import run_detail
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.schedules import commands
from onbeat.schedules.cadence import month_of_fires, preview, read_cadence
from onbeat.schedules.history.coming import preview_stored, upcoming_fires
from onbeat.schedules.history.records import schedule_records, tick_records
from onbeat.schedules.model import Schedule
from onbeat.schedules.settings import read_name
from onbeat.schedules.sources.crontab_import import import_crontab
from onbeat.schedules.sources.plans import ROWS_PER_TURN
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stored_calendars import stored_calendars
from onbeat.schedules.stores.auditing import record_action
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.backfill import get_backfill, plan_backfill, start_backfill
from onbeat.schedules.ticking.skips import drop_held_events, stop_firing
from onbeat.server.api.arguments import IdempotencyKey, Query
from onbeat.server.api.base import Routes, caller, read_own, reply, reply_in_pieces, require, system_of, write
from onbeat.server.api.batches import each_checked, merge_results, write_in_turns
from onbeat.server.api.narrow_keys import check_still_allowed, checked_schedule
from onbeat.server.api.paging import Cursor, Label, Limit, page
from onbeat.server.api.reading import LARGEST_BATCH
from onbeat.storage.transaction import Tx

routes = Routes("schedules")
_WEIGHT = 4  # of a schedule in a batch, against a run
_Fires = Annotated[int, Query(ge=1, le=10_000)]
_ONE = "/schedules/{schedule:path}"


def _record(tx: Tx, schedule: Schedule) -> records.Schedule:
    return schedule_records(tx, [schedule])[0]


def _refuse_if_changed(tx: Tx, schedule: Schedule, revision: str | None) -> None:
    if revision is not None and revision != _record(tx, schedule)["revision"]:
        cause = f"schedule {schedule.label} was edited after that revision; read it again, and repeat the change"
        raise Conflict(cause, code="changed")


async def _with_files_counted(
    request: Request, fields: requests.ScheduleRequest, record: records.Schedule
) -> records.Schedule:
    """The folder is read after the commit and before the answer, so every file that comes after the answer counts."""
    if not fields.get("onFile"):
        return record
    await system_of(request).file_watcher.look(only_new=True)
    return await read_own(request, lambda tx: _record(tx, Schedules.of(tx).find(record["id"])))


@routes.add("POST", "/schedules", "admin", records.Schedule, 201, narrow=True)
async def create_schedule(
    request: Request, fields: requests.ScheduleRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """A repeat with the same `Idempotency-Key` answers with the first schedule."""
    fields = checked_schedule(caller(request), fields)

    def create(tx: Tx) -> records.Schedule:
        return _record(tx, commands.create(tx, fields, idempotency_key))

    return reply(await _with_files_counted(request, fields, await write(request, create)), 201)


@routes.add(
    "POST", "/schedules/batch", "admin", list[records.Schedule | records.Error], largest=LARGEST_BATCH, narrow=True
)
async def create_schedules(request: Request, batch: list[SkipValidation[requests.ScheduleRequest]]) -> Response:
    """For each request, its record or its error."""
    checked = [
        each if isinstance(each, OnbeatError) else checked_schedule(caller(request), each)
        for each in await each_checked(requests.ScheduleRequest, batch)
    ]

    def create(part: dict[int, requests.ScheduleRequest], tx: Tx) -> list[Any]:
        results = commands.create_many(tx, list(part.values()))
        return merge_results(results, schedule_records(tx, [made for made in results if isinstance(made, Schedule)]))

    results = await write_in_turns(request, checked, _WEIGHT, create)
    if any(result.get("onFile") for result in results):
        await system_of(request).file_watcher.look(only_new=True)
    return reply(results)


def listed_filter(
    kind: str | None,
    tag: str | None,
    q: str | None,
    workflow: str | None,
    enabled: bool | None = None,
    due: bool | None = None,
) -> Filter:
    return Filter(kind, enabled, due, tag, workflow, q, kinds=None if workflow is None else WORKFLOW_KINDS)


@routes.add("GET", "/schedules", "read", records.Page[records.Schedule], narrow=True)
async def list_schedules(
    request: Request,
    kind: records.Kind | None = None,
    enabled: bool | None = None,
    due: bool | None = None,
    tag: Label = None,
    q: Label = None,
    workflow: Label = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Response:
    """Newest first. `workflow` is the whole name of one.

    `q` is the start of an id, or a part of the name, target, command, cadence or a tag.
    """
    wanted = listed_filter(kind, tag, q, workflow, enabled, due)

    def read(tx: Tx) -> Response:
        found = Schedules.of(tx).page(wanted, int(cursor) if cursor else None, limit + 1)
        return page(schedule_records(tx, found), limit, lambda _record: found[limit - 1].serial)

    return await read_own(request, read)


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
        by_whom = f"paused by {tx.actor}" if schedule.enabled else None
        commands.pause(tx, schedule, fields.get("reason") or by_whom, until=fields.get("until"))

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


@routes.add("POST", "/schedules/import", "admin", records.CrontabImport)
async def import_schedules(request: Request, fields: requests.ImportRequest) -> Response:
    return reply(await import_crontab(system_of(request), fields, caller(request).name))


def _count(fields: requests.CadencePreviewRequest | requests.SkipRequest | None, default: int) -> int:
    return default if not fields or (n := fields.get("n")) is None else n


@routes.add("POST", "/preview", "read", records.Preview, narrow=True)
async def preview_cadence(
    request: Request, fields: requests.CadencePreviewRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """With an `Idempotency-Key`, the jitter is that of the schedule which the key would create."""
    system, after = system_of(request), fields.get("after")
    calendars = await system.read(stored_calendars) if fields.get("calendar") else {}

    def work_out(now: int) -> records.Preview:
        cadence = read_cadence(fields, now if after is None else 0, None, lambda: calendars, idempotency_key)
        at = now if after is None else parse_time(after, cadence.timezone, now=now)
        cadence = cadence.begun(at)
        coming = preview(cadence, first := cadence.first(at), _count(fields, 5))
        if month := fields.get("month"):
            coming["days"] = month_of_fires(cadence, first, month, at)
        return coming

    return reply(await aside(work_out, system.clock.now()))


@routes.add("POST", _ONE + "/preview", "read", records.Preview, narrow=True)
async def preview_schedule(
    request: Request, schedule: str, fields: requests.CadencePreviewRequest | None = None
) -> Response:
    """With fields of a cadence, as a PATCH of them would leave it."""

    def read(tx: Tx) -> records.Preview:
        return preview_stored(tx, Schedules.of(tx).find(schedule), fields or {}, _count(fields, 5))

    return reply(await read_own(request, read))


@routes.add("GET", "/upcoming", "read", records.Upcoming, narrow=True)
async def list_upcoming(request: Request, within: str = "24h", tag: Label = None, limit: _Fires = 1_000) -> Response:
    """The coming fires of all schedules, in time order."""
    with about("within"):
        within_ms = parse_duration(within)
    return reply(await read_own(request, lambda tx: upcoming_fires(tx, tag, within_ms, limit)))


@routes.add("POST", _ONE + "/skip", "admin", records.Schedule, narrow=True)
async def skip_deadlines(request: Request, schedule: str, fields: requests.SkipRequest | None = None) -> Response:
    def skip(tx: Tx) -> records.Schedule:
        found = Schedules.of(tx).find(schedule)
        commands.skip_next(tx, found, _count(fields, 1), fields.get("reason") if fields else None)
        return _record(tx, found)

    return reply(await write(request, skip))


@routes.add("POST", _ONE + "/run", "run", records.RunDetail, 201, narrow=True)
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


@routes.add("GET", _ONE + "/ticks", "read", records.Page[records.Tick], narrow=True)
async def list_ticks(request: Request, schedule: str, limit: Limit = 100, cursor: Cursor = None) -> Response:
    if request.scope["raw_path"].lower().endswith(b"%2fticks"):  # an escaped slash is part of a name
        return await get_schedule(request, f"{schedule}/ticks")
    before = int(cursor) if cursor else None
    ticks = await read_own(request, lambda tx: tick_records(tx, Schedules.of(tx).find(schedule).id, before, limit + 1))
    return page(ticks, limit, lambda tick: from_iso(tick["scheduledAt"]))


@routes.add("POST", _ONE + "/backfill", "run", records.Backfill)
async def backfill_schedule(request: Request, schedule: str, fields: requests.BackfillRequest) -> Response:
    while True:
        plan = await read_own(request, lambda tx: plan_backfill(tx, Schedules.of(tx).find(schedule), fields))
        if started := await write(request, partial(start_backfill, plan=plan)):
            return reply(started)


@routes.add("GET", "/backfills/{backfill}", "read", records.Backfill)
async def backfill_progress(request: Request, backfill: str) -> Response:
    return reply(await read_own(request, lambda tx: get_backfill(tx, backfill)))


@routes.add("GET", _ONE, "read", records.Schedule, narrow=True)
async def get_schedule(request: Request, schedule: str) -> Response:
    return reply(await read_own(request, lambda tx: _record(tx, Schedules.of(tx).find(schedule))))


@routes.add("PUT", _ONE, "admin", records.Schedule, narrow=True)
async def set_schedule(request: Request, schedule: str, edit: requests.ScheduleEdit) -> Response:
    """Creates the schedule of this name, or replaces all its settings. Its id and its pause stay."""
    name = read_name(schedule) or ""
    if read_name(edit.get("name")) not in (None, name):
        raise Invalid("`name` is not the name in the path; leave it out, or rename with PATCH", field="name")

    revision, fields = edit.pop("revision", None), checked_schedule(caller(request), edit)

    def store(tx: Tx) -> records.Schedule:
        found = Schedules.of(tx).by_id(taken) if (taken := Schedules.of(tx).named(name)) else None
        if found is None or tx.narrow_key not in (None, found.narrow_key):
            if revision is not None:
                raise Conflict(f"schedule {name} was deleted or renamed after that revision", code="deleted")
            return _record(tx, commands.create(tx, {**fields, "name": name}))
        check_still_allowed(caller(request), found)
        _refuse_if_changed(tx, found, revision)
        commands.replace_settings(tx, found, fields)
        return _record(tx, found)

    return reply(await _with_files_counted(request, fields, await write(request, store)))


@routes.add("PATCH", _ONE, "admin", records.Schedule, narrow=True)
async def update_schedule(request: Request, schedule: str, edit: requests.ScheduleEdit) -> Response:
    """What is not mentioned stays, and null restores a default."""
    revision, fields = edit.pop("revision", None), checked_schedule(caller(request), edit)

    def update(tx: Tx) -> records.Schedule:
        found = Schedules.of(tx).find(schedule)
        check_still_allowed(caller(request), found)
        _refuse_if_changed(tx, found, revision)
        commands.update(tx, found, fields)
        return _record(tx, found)

    return reply(await _with_files_counted(request, fields, await write(request, update)))


@routes.add("DELETE", _ONE, "admin", narrow=True)
async def delete_schedule(request: Request, schedule: str) -> Response:
    def delete(tx: Tx) -> None:
        found = Schedules.of(tx).find(schedule)
        commands.refuse_if_file_defined(found, "remove")
        commands.delete(tx, found)

    await write(request, delete)
    return reply()
