"""Routes that define and list schedules. A name may hold a slash, so a route with a suffix comes first."""

from typing import Any

from pydantic import SkipValidation
from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.clock import from_iso
from onbeat.core.errors import Conflict, Invalid, OnbeatError
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.schedules import commands
from onbeat.schedules.history.records import schedule_records, tick_records
from onbeat.schedules.model import Schedule
from onbeat.schedules.settings import read_name
from onbeat.schedules.sources.crontab_import import import_crontab
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.arguments import IdempotencyKey
from onbeat.server.api.base import Routes, caller, read_own, reply, system_of, write
from onbeat.server.api.batches import each_checked, merge_results, write_in_turns
from onbeat.server.api.narrow_keys import check_still_allowed, checked_schedule
from onbeat.server.api.paging import Cursor, Label, Limit, page
from onbeat.server.api.reading import LARGEST_BATCH
from onbeat.storage.transaction import Tx

routes = Routes("schedules")
_WEIGHT = 4  # of a schedule in a batch, against a run
ONE_SCHEDULE = "/schedules/{schedule:path}"


def record_of(tx: Tx, schedule: Schedule) -> records.Schedule:
    return schedule_records(tx, [schedule])[0]


def _refuse_if_changed(tx: Tx, schedule: Schedule, revision: str | None) -> None:
    if revision is not None and revision != record_of(tx, schedule)["revision"]:
        cause = f"schedule {schedule.label} was edited after that revision; read it again, and repeat the change"
        raise Conflict(cause, code="changed")


async def _with_files_counted(
    request: Request, fields: requests.ScheduleRequest, record: records.Schedule
) -> records.Schedule:
    """The folder is read after the commit and before the answer, so every file that comes after the answer counts."""
    if not fields.get("onFile"):
        return record
    await system_of(request).file_watcher.look(only_new=True)
    return await read_own(request, lambda tx: record_of(tx, Schedules.of(tx).find(record["id"])))


@routes.add("POST", "/schedules", "admin", records.Schedule, 201, narrow=True)
async def create_schedule(
    request: Request, fields: requests.ScheduleRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """A repeat with the same `Idempotency-Key` answers with the first schedule."""
    fields = checked_schedule(caller(request), fields)

    def create(tx: Tx) -> records.Schedule:
        return record_of(tx, commands.create(tx, fields, idempotency_key))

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


@routes.add("POST", "/schedules/import", "admin", records.CrontabImport)
async def import_schedules(request: Request, fields: requests.ImportRequest) -> Response:
    return reply(await import_crontab(system_of(request), fields, caller(request).name))


@routes.add("GET", ONE_SCHEDULE + "/ticks", "read", records.Page[records.Tick], narrow=True)
async def list_ticks(request: Request, schedule: str, limit: Limit = 100, cursor: Cursor = None) -> Response:
    if request.scope["raw_path"].lower().endswith(b"%2fticks"):  # an escaped slash is part of a name
        return await get_schedule(request, f"{schedule}/ticks")
    before = int(cursor) if cursor else None
    ticks = await read_own(request, lambda tx: tick_records(tx, Schedules.of(tx).find(schedule).id, before, limit + 1))
    return page(ticks, limit, lambda tick: from_iso(tick["scheduledAt"]))


@routes.add("GET", ONE_SCHEDULE, "read", records.Schedule, narrow=True)
async def get_schedule(request: Request, schedule: str) -> Response:
    return reply(await read_own(request, lambda tx: record_of(tx, Schedules.of(tx).find(schedule))))


@routes.add("PUT", ONE_SCHEDULE, "admin", records.Schedule, narrow=True)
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
            return record_of(tx, commands.create(tx, {**fields, "name": name}))
        check_still_allowed(caller(request), found)
        _refuse_if_changed(tx, found, revision)
        commands.replace_settings(tx, found, fields)
        return record_of(tx, found)

    return reply(await _with_files_counted(request, fields, await write(request, store)))


@routes.add("PATCH", ONE_SCHEDULE, "admin", records.Schedule, narrow=True)
async def update_schedule(request: Request, schedule: str, edit: requests.ScheduleEdit) -> Response:
    """What is not mentioned stays, and null restores a default."""
    revision, fields = edit.pop("revision", None), checked_schedule(caller(request), edit)

    def update(tx: Tx) -> records.Schedule:
        found = Schedules.of(tx).find(schedule)
        check_still_allowed(caller(request), found)
        _refuse_if_changed(tx, found, revision)
        commands.update(tx, found, fields)
        return record_of(tx, found)

    return reply(await _with_files_counted(request, fields, await write(request, update)))


@routes.add("DELETE", ONE_SCHEDULE, "admin", narrow=True)
async def delete_schedule(request: Request, schedule: str) -> Response:
    def delete(tx: Tx) -> None:
        found = Schedules.of(tx).find(schedule)
        commands.refuse_if_file_defined(found, "remove")
        commands.delete(tx, found)

    await write(request, delete)
    return reply()
