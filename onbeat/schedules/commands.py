"""What people do to schedules."""

from typing import Any

from msgspec.structs import replace

from onbeat.api.records import Pause
from onbeat.api.requests import RunRequest, ScheduleRequest
from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict, OnbeatError
from onbeat.core.ids import random_id
from onbeat.core.values import to_json
from onbeat.core.wording import first_few
from onbeat.engine.commands import accepted
from onbeat.engine.history.bodies import edited_request
from onbeat.engine.runs.live import live_runs
from onbeat.engine.runs.state import Run
from onbeat.schedules.cadence import Cadence
from onbeat.schedules.model import ENDED, MANUAL, Schedule, Settings
from onbeat.schedules.settings import edited_cadence, policy_fields, read_cadence, read_name, read_settings
from onbeat.schedules.ticking.changes import Desk
from onbeat.schedules.ticking.firing import plan_runs
from onbeat.schedules.ticking.ticker import downtime, in_maintenance
from onbeat.schedules.ticking.ticks import Ticks, close_arrivals

_BODY_FIELDS = RunRequest.__annotations__.keys()
_RETIMED = "the schedule's timing was changed"


def create(desk: Desk, request: ScheduleRequest, author: str, *, literal: bool = False) -> Schedule:
    name, cadence = read_name(request.get("name")), read_cadence(request, desk.tx.now)
    settings = read_settings(request, desk.engine.bodies.compile(desk.tx, request, literal=literal), cadence)
    return add(desk, name, settings, author, enabled=request.get("enabled") is not False)


def add(desk: Desk, name: str | None, settings: Settings, author: str, *, enabled: bool = True) -> Schedule:
    now, cadence = desk.tx.now, settings.cadence
    schedule = Schedule(
        id=random_id("sch"),
        serial=desk.tx.serial(),
        name=None,
        kind="",
        target=None,
        tags="",
        search="",
        settings_json="",
        source=None,
        source_key=None,
        created_at=now,
        created_by=author,
        updated_at=now,
        revision=0,
        enabled=enabled,
        paused_reason=None,
        deadline=None,
        due_at=None,
        decided_through=0,
        planned_at=now,
    )
    desk.roster.take_name(schedule, name)
    schedule.configure(name, settings)
    schedule.plan(cadence.first(now), cadence.offset_ms, now)
    desk.roster.add(schedule)
    desk.journal.begin(schedule.id)
    _pause_if_ended(desk, schedule)
    return schedule


def create_many(desk: Desk, requests: list[ScheduleRequest], author: str) -> list[Schedule | OnbeatError]:
    desk.roster.look_up_names([name.strip() for request in requests if (name := request.get("name"))])
    results: list[Schedule | OnbeatError] = []
    for request in requests:
        try:
            results.append(create(desk, request, author))
        except OnbeatError as error:
            results.append(error)
    return results


def update(desk: Desk, schedule: Schedule, patch: ScheduleRequest, author: str) -> None:
    """What `patch` does not mention stays, and null restores a default."""
    if patch.keys() - {"enabled"}:
        refuse_if_file_defined(schedule, "edit")
        old = schedule.settings
        body = old.body
        if patch.keys() & _BODY_FIELDS:
            request = edited_request(desk.tx, body, patch)
            literal = body.literal and (request.get("target"), request.get("config")) == (body.target, body.config)
            body = desk.engine.bodies.compile(desk.tx, request, literal=literal)
        merged: Any = {**policy_fields(old), **patch}
        settings = read_settings(merged, body, edited_cadence(old.cadence, patch, desk.tx.now))
        reconfigure(desk, schedule, read_name(patch.get("name", schedule.name)), settings)
    if patch.get("enabled") is False:
        pause(desk, schedule, f"paused by {author}" if schedule.enabled else None)
    elif "enabled" in patch:
        resume(desk, schedule)


def reconfigure(desk: Desk, schedule: Schedule, name: str | None, settings: Settings) -> None:
    now, before, cadence = desk.tx.now, schedule.settings.cadence, settings.cadence
    desk.roster.take_name(schedule, name)
    retimed = _timing(before) != _timing(cadence)
    if cadence != before:
        decide_before_edit(desk, [schedule])
    if retimed:
        desk.drop_held(schedule, _RETIMED)
    if cadence != before:
        starts_anew = retimed or (cadence.start != before.start and max(cadence.start or 0, before.start or 0) > now)
        deadline = cadence.first(now) if starts_anew else cadence.resume(schedule.anchor, now)
        schedule.plan(_not_yet_decided(schedule, cadence, deadline, now), cadence.offset_ms, now)
    schedule.configure(name, settings)
    desk.roster.change(schedule)
    desk.journal.wake(desk.journal.mark(schedule.id))
    _pause_if_ended(desk, schedule)


def decide_before_edit(desk: Desk, schedules: list[Schedule]) -> None:
    """A deadline that came before an edit of the cadence is decided by the settings that it came under."""
    due = [schedule for schedule in schedules if schedule.due_at is not None and schedule.due_at <= desk.tx.now]
    if in_maintenance(desk.tx):
        for schedule in due:
            close_arrivals(desk, schedule, downtime(desk.tx), _RETIMED)
    elif due:
        Ticks(desk, due, downtime(desk.tx)).decide_all()


def pause(desk: Desk, schedule: Schedule, reason: str | None) -> None:
    close_arrivals(desk, schedule, downtime(desk.tx), "the schedule was paused")
    desk.pause(schedule, None if reason is None else reason.replace("\0", "")[:1000])


def resume(desk: Desk, schedule: Schedule) -> None:
    if schedule.enabled:
        return
    now, settings = desk.tx.now, schedule.settings
    try:
        desk.engine.bodies.launch(desk.tx, settings.body)
    except OnbeatError as error:
        raise Conflict(f"schedule {schedule.label} cannot resume: {error.message}") from None
    deadline = upcoming(schedule, now)
    if deadline is None:
        raise Conflict(f"schedule {schedule.label} has no future deadline; update its --until or --cron first")
    last_pause = None
    if schedule.deadline is not None and schedule.deadline < deadline:
        ended = Pause(firstDeadline=to_iso(schedule.deadline), resumedAt=to_iso(now), reason=schedule.paused_reason)
        last_pause = to_json(ended)
    schedule.enabled, schedule.paused_reason = True, last_pause
    schedule.plan(deadline, settings.cadence.offset_ms, now)
    desk.roster.change(schedule)
    mark = desk.journal.mark(schedule.id)
    if mark.failures or mark.skips:
        mark.failures = mark.skips = 0
        desk.journal.touch(mark)


def delete(desk: Desk, schedule: Schedule) -> None:
    """Its runs and ticks stay, until retention takes them."""
    desk.drop_held(schedule, "the schedule was deleted")
    mark = desk.journal.mark(schedule.id)
    mark.failing_since = mark.failing_reason = None
    desk.journal.touch(mark)
    desk.roster.delete(schedule)


def run_now(desk: Desk, schedule: Schedule, *, alongside: bool) -> list[Run]:
    """The body's run, or the runs of the handlers that own the schedule."""
    submissions = plan_runs(desk, schedule, desk.tx.now, MANUAL, "policy")
    groups = [submission.launch.program.graph.concurrency for submission in submissions]
    replaces = all(group and group.policy == "cancel-running" for group in groups)
    live = live_runs(desk.batch, "schedule_id", {schedule.id})[schedule.id]
    if live and not (alongside or replaces):
        listed = first_few([f"{run.id} ({run.status})" for run in live], 10)
        raise Conflict(
            f"schedule {schedule.label} has runs in progress: {listed}\n"
            "Wait for them, cancel them, or pass --alongside.",
            code="runs_in_progress",
        )
    runs = [accepted(result) for result in desk.batch.submit(submissions)]
    desk.batch.settle()
    return runs


def upcoming(schedule: Schedule, now: int) -> int | None:
    """The next deadline after `now`, whether the schedule is paused or not."""
    cadence = schedule.settings.cadence
    if schedule.due_at is not None and schedule.due_at > now:
        return schedule.deadline
    return _not_yet_decided(schedule, cadence, cadence.resume(schedule.anchor, now), now)


def refuse_if_file_defined(schedule: Schedule, verb: str) -> None:
    if schedule.file:
        raise Conflict(
            f"schedule {schedule.label} is defined in {schedule.file}; {verb} it there and run `onbeat apply`",
            code="file_defined",
        )


def _pause_if_ended(desk: Desk, schedule: Schedule) -> None:
    if schedule.deadline is None and schedule.enabled:
        desk.pause(schedule, f"{ENDED} has passed", keep_held=True)


def _timing(cadence: Cadence) -> Cadence:
    return replace(cadence, start=None, until=None)


def _not_yet_decided(schedule: Schedule, cadence: Cadence, deadline: int | None, now: int) -> int | None:
    """New jitter can make a deadline due that has already been decided without it."""
    if deadline is not None and deadline <= schedule.decided_through <= now:
        return cadence.resume(deadline, schedule.decided_through + cadence.offset_ms)
    return deadline
