"""Routes for schedules. A name may hold a slash, so routes with a suffix come before those without."""

from typing import Any

from fastapi import Request, Response
from pydantic import SkipValidation

from onbeat.api import records, requests
from onbeat.core.clock import from_iso
from onbeat.core.errors import Conflict, Invalid, NotFound, OnbeatError
from onbeat.core.times import parse_time
from onbeat.engine.history.bodies import edited_request
from onbeat.engine.history.runs import run_detail
from onbeat.schedules import commands
from onbeat.schedules.cadence import Cadence, preview
from onbeat.schedules.history.records import schedule_records, tick_records
from onbeat.schedules.model import Schedule
from onbeat.schedules.settings import read_cadence
from onbeat.schedules.sources.crontab_import import import_crontab
from onbeat.schedules.store import Filter
from onbeat.schedules.ticking.backfill import get_backfill, start_backfill
from onbeat.schedules.ticking.changes import Desk
from onbeat.server.api.base import Routes, caller, reply, system_of
from onbeat.server.api.batches import each_checked, merge_results
from onbeat.server.api.compiling import write_with_bodies
from onbeat.server.api.paging import Cursor, Label, Limit, page
from onbeat.server.api.reading import LARGEST_BATCH

routes = Routes("schedules")
_ONE = "/schedules/{schedule:path}"


def _record(desk: Desk, schedule: Schedule) -> records.Schedule:
    return schedule_records(desk, [schedule])[0]


@routes.add("POST", "/schedules", "admin", records.Schedule, 201)
async def create_schedule(request: Request, fields: requests.ScheduleRequest) -> Response:
    def create(desk: Desk) -> records.Schedule:
        return _record(desk, commands.create(desk, fields, caller(request).name))

    return reply(await write_with_bodies(system_of(request), [fields], create), 201)


@routes.add("POST", "/schedules/batch", "admin", list[records.Schedule | records.Error], largest=LARGEST_BATCH)
async def create_schedules(request: Request, batch: list[SkipValidation[requests.ScheduleRequest]]) -> Response:
    """One transaction, and for each request its record or its error."""
    checked = each_checked(requests.ScheduleRequest, batch)
    valid = [fields for fields in checked if not isinstance(fields, OnbeatError)]

    def create(desk: Desk) -> list[Any]:
        results = commands.create_many(desk, valid, caller(request).name)
        return merge_results(results, schedule_records(desk, [made for made in results if isinstance(made, Schedule)]))

    return reply(merge_results(checked, await write_with_bodies(system_of(request), valid, create)))


@routes.add("GET", "/schedules", "read", records.Page[records.Schedule])
async def list_schedules(
    request: Request,
    kind: records.Kind | None = None,
    enabled: bool | None = None,
    due: bool | None = None,
    tag: Label = None,
    q: Label = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Response:
    """Newest first. `q` is a part of the id, name, target or a tag."""

    def read(desk: Desk) -> Response:
        found = desk.roster.page(Filter(kind, enabled, due, tag, text=q), int(cursor) if cursor else None, limit + 1)
        return page(schedule_records(desk, found), limit, lambda _record: found[limit - 1].serial)

    return await system_of(request).read(read)


def _chosen(desk: Desk, fields: requests.PauseRequest) -> list[Schedule]:
    reference, tag = fields.get("schedule"), fields.get("tag")
    if (reference is None) == (tag is None):
        raise Invalid("give either one schedule or a tag")
    if reference is not None:
        return [desk.roster.find(reference)]
    if not (found := list(desk.roster.scan(Filter(tag=tag))) if tag and tag.isprintable() else []):
        raise NotFound(f"no schedule has the tag {tag!r:.200}")
    desk.journal.marks([schedule.id for schedule in found])
    return found


@routes.add("POST", "/schedules/pause", "admin", list[records.Schedule])
async def pause_schedules(request: Request, fields: requests.PauseRequest) -> Response:
    def pause(desk: Desk) -> list[records.Schedule]:
        chosen = _chosen(desk, fields)
        for schedule in chosen:
            by_whom = f"paused by {caller(request).name}" if schedule.enabled else None
            commands.pause(desk, schedule, fields.get("reason") or by_whom)
        return schedule_records(desk, chosen)

    return reply(await system_of(request).write(pause))


@routes.add("POST", "/schedules/resume", "admin", list[records.Schedule])
async def resume_schedules(request: Request, fields: requests.PauseRequest) -> Response:
    """By tag, a schedule that cannot resume stays paused, and its record says why."""

    def resume(desk: Desk) -> list[records.Schedule]:
        chosen = _chosen(desk, fields)
        for schedule in chosen:
            try:
                commands.resume(desk, schedule)
            except Conflict as error:
                if fields.get("tag") is None:
                    raise
                desk.pause(schedule, error.message)
        return schedule_records(desk, chosen)

    return reply(await system_of(request).write(resume))


@routes.add("POST", "/schedules/import", "admin", records.CrontabImport)
async def import_schedules(request: Request, fields: requests.ImportRequest) -> Response:
    return reply(await system_of(request).write(lambda desk: import_crontab(desk, fields, caller(request).name)))


def _preview(
    cadence: Cadence, first: int | None, fields: requests.PreviewRequest, now: int, *, keep_phase: bool
) -> Response:
    if (after := fields.get("after")) is not None:
        at = parse_time(after, cadence.timezone, now=now)
        first = cadence.resume(first, at) if keep_phase and first is not None else cadence.first(at)
    count = fields.get("n")
    return reply(preview(cadence, first, 5 if count is None else count))


@routes.add("POST", "/preview", "read", records.Preview)
async def preview_cadence(request: Request, fields: requests.CadencePreviewRequest) -> Response:
    now = system_of(request).clock.now()
    cadence = read_cadence(fields, now if fields.get("after") is None else 0)
    return _preview(cadence, cadence.first(now), fields, now, keep_phase=False)


@routes.add("POST", _ONE + "/preview", "read", records.Preview)
async def preview_schedule(request: Request, schedule: str, fields: requests.PreviewRequest | None = None) -> Response:
    system = system_of(request)
    found = await system.read(lambda desk: desk.roster.find(schedule))
    return _preview(
        found.settings.cadence,
        commands.upcoming(found, system.clock.now()),
        fields or requests.PreviewRequest(),
        system.clock.now(),
        keep_phase=True,
    )


@routes.add("POST", _ONE + "/run", "run", records.RunDetail, 201)
async def run_schedule_now(request: Request, schedule: str, fields: requests.RunNowRequest | None = None) -> Response:
    def run(desk: Desk) -> list[records.RunDetail]:
        runs = commands.run_now(desk, desk.roster.find(schedule), alongside=bool(fields and fields.get("alongside")))
        return [run_detail(desk.batch, run) for run in runs]

    started = await system_of(request).write(run)
    if owners := [f"{tag} (as {run['id']})" for run in started for tag in run["tags"] if tag.startswith("handler:")]:
        raise Conflict(
            f"a handler owns this schedule, and runs instead of its body: {', '.join(owners)}", code="handled"
        )
    return reply(started[0], 201)


@routes.add("GET", _ONE + "/ticks", "read", records.Page[records.Tick])
async def list_ticks(request: Request, schedule: str, limit: Limit = 100, cursor: Cursor = None) -> Response:
    if request.scope["raw_path"].lower().endswith(b"%2fticks"):  # an escaped slash is part of a name
        return await get_schedule(request, f"{schedule}/ticks")
    before = int(cursor) if cursor else None
    ticks = await system_of(request).read(
        lambda desk: tick_records(desk.tx, desk.roster.find(schedule).id, before, limit + 1)
    )
    return page(ticks, limit, lambda tick: from_iso(tick["scheduledAt"]))


@routes.add("POST", _ONE + "/backfill", "run", records.Backfill)
async def backfill_schedule(request: Request, schedule: str, fields: requests.BackfillRequest) -> Response:
    return reply(await system_of(request).write(lambda desk: start_backfill(desk, desk.roster.find(schedule), fields)))


@routes.add("GET", "/backfills/{backfill}", "read", records.Backfill)
async def backfill_progress(request: Request, backfill: str) -> Response:
    return reply(await system_of(request).read(lambda desk: get_backfill(desk.tx, backfill)))


@routes.add("GET", _ONE, "read", records.Schedule)
async def get_schedule(request: Request, schedule: str) -> Response:
    return reply(await system_of(request).read(lambda desk: _record(desk, desk.roster.find(schedule))))


@routes.add("PATCH", _ONE, "admin", records.Schedule)
async def update_schedule(request: Request, schedule: str, fields: requests.ScheduleRequest) -> Response:
    """What is not mentioned stays, and null restores a default."""

    def update(desk: Desk) -> records.Schedule:
        found = desk.roster.find(schedule)
        commands.update(desk, found, fields, caller(request).name)
        return _record(desk, found)

    system, bodies = system_of(request), []
    if fields.keys() & requests.RunRequest.__annotations__.keys():
        bodies = await system.read(
            lambda desk: [edited_request(desk.tx, desk.roster.find(schedule).settings.body, fields)]
        )
    return reply(await write_with_bodies(system, bodies, update))


@routes.add("DELETE", _ONE, "admin")
async def delete_schedule(request: Request, schedule: str) -> Response:
    def delete(desk: Desk) -> None:
        found = desk.roster.find(schedule)
        commands.refuse_if_file_defined(found, "remove")
        commands.delete(desk, found)

    await system_of(request).write(delete)
    return reply()
