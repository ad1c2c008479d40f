"""What people do to schedules."""

from collections.abc import Collection
from functools import partial
from typing import Any

from msgspec.structs import replace

from onbeat.api.requests import RunRequest, ScheduleRequest
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, Invalid, OnbeatError, about
from onbeat.core.ids import id_from, random_id
from onbeat.core.limits import MAX_PREVIEW
from onbeat.core.times import parse_time
from onbeat.core.values import checked_json, from_json
from onbeat.core.wording import first_few
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.commands import accepted
from onbeat.engine.events.event_input import mentions_vars
from onbeat.engine.history.bodies import edited_request, noting_file
from onbeat.engine.history.masked_bodies import without_masks
from onbeat.engine.runs.auditing import note_starter
from onbeat.engine.runs.body import compile_body, launch_of
from onbeat.engine.runs.live import live_runs
from onbeat.engine.runs.state import Run
from onbeat.schedules.cadence import read_cadence
from onbeat.schedules.events.edits import checked_triggers, follow_edit
from onbeat.schedules.events.upstreams import (
    Planned,
    follow_rename,
    followers_of,
    missing_upstream,
    sources_of_schedule,
)
from onbeat.schedules.expectations import expect_success, revise_expectations
from onbeat.schedules.model import MANUAL, Schedule, Settings
from onbeat.schedules.narrow_schedules import check_edit, refuse_replacing
from onbeat.schedules.settings import edited_settings, read_name, read_settings
from onbeat.schedules.state import PauseCause, ScheduleStates
from onbeat.schedules.stored_calendars import stored_calendars, with_current_calendar
from onbeat.schedules.stores.auditing import record_action
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.ticking.conditions import filtered
from onbeat.schedules.ticking.firing import plan_runs
from onbeat.schedules.ticking.planned_skips import ManualSkip, manual_skip, set_manual_skip
from onbeat.schedules.ticking.resuming import end_pause, plan_under, resume_if_due
from onbeat.schedules.ticking.skips import drop_held, drop_held_events, stop_firing
from onbeat.schedules.ticking.stored_events import Event
from onbeat.schedules.ticking.ticker import downtime, in_maintenance
from onbeat.schedules.ticking.ticks import Ticks, close_arrivals
from onbeat.schedules.triggers import names_events
from onbeat.storage.settings import set_setting
from onbeat.storage.transaction import Tx

_BODY_FIELDS = RunRequest.__annotations__.keys()
LAST_INPUT_EDIT = "last_input_edit"  # a setting, by which an apply knows that the inputs it checked still stand
_RETIMED = "the schedule's timing was changed"
_RUNS_NAMED = 10


def create(tx: Tx, request: ScheduleRequest, idempotency_key: str | None = None) -> Schedule:
    """A repeat with the same key gives the same schedule."""
    name, schedule_id = read_name(request.get("name")), None
    if idempotency_key:
        schedule_id = id_for_key(idempotency_key, tx.narrow_key)
        made = Schedules.of(tx).by_id(schedule_id)
        if made and _is_as_requested(tx, made, name, request):
            return made
        if ScheduleStates.of(tx).exists(schedule_id):  # a state outlives its schedule, with the history
            since = "has other settings" if made else "was deleted"
            raise Conflict(f"this Idempotency-Key has made {schedule_id}, which {since}", code="key_reused")
    settings = _read_whole(tx, name, without_masks(tx, request, None), None, idempotency_key)
    return add(tx, name, settings, enabled=request.get("enabled") is not False, schedule_id=schedule_id)


def id_for_key(idempotency_key: str, narrow_key: str | None = None) -> str:
    """The id follows from the key, so the key itself need not be stored."""
    return id_from("sch", bytes.fromhex(digest([narrow_key, idempotency_key], size=16)))


def _is_as_requested(tx: Tx, schedule: Schedule, name: str | None, request: ScheduleRequest) -> bool:
    stored, wanted = schedule.settings, _read_whole(tx, name, request, schedule)
    is_same = name == schedule.name and replace(wanted, cadence=stored.cadence) == stored
    return is_same and not wanted.cadence.differs_from(stored.cadence)


def _read_whole(
    tx: Tx, name: str | None, request: ScheduleRequest, replaced: Schedule | None, seed: str | None = None
) -> Settings:
    old, seed = (replaced.settings, replaced.id) if replaced else (None, seed)
    cadence = read_cadence(request, tx.now, old.cadence if old else None, partial(stored_calendars, tx), seed)
    reads_vars = not tx.narrow_key and mentions_vars(request.get("input"))
    body = compile_body(tx, request, templated_input=reads_vars or names_events(request))
    settings = read_settings(request, body, cadence, reads_vars=reads_vars)
    return checked_triggers(tx, Planned(replaced.id if replaced else None, name, settings), old)


def replace_settings(tx: Tx, schedule: Schedule, request: ScheduleRequest) -> None:
    """What `request` does not mention goes back to its default, apart from the pause."""
    refuse_if_file_defined(schedule, "edit")
    refuse_replacing(tx, schedule)
    request = without_masks(tx, request, schedule.settings.body)
    reconfigure(tx, schedule, schedule.name, _read_whole(tx, schedule.name, request, schedule))
    set_setting(tx, LAST_INPUT_EDIT, tx.serial())
    if request.get("enabled") is not None:
        update(tx, schedule, {"enabled": request["enabled"]})


def add(
    tx: Tx, name: str | None, settings: Settings, *, enabled: bool = True, schedule_id: str | None = None
) -> Schedule:
    now, cadence = tx.now, with_current_calendar(tx, settings.cadence).begun(tx.now)
    schedule = Schedule(
        id=schedule_id or random_id("sch"),
        serial=tx.serial(),
        name=None,
        kind="",
        target=None,
        tags="",
        search="",
        settings_json="",
        source=None,
        source_key=None,
        created_at=now,
        created_by=tx.actor,
        updated_at=now,
        revision=0,
        enabled=enabled,
        paused_reason=None,
        deadline=None,
        due_at=None,
        decided_through=0,
        planned_at=now,
    )
    Schedules.of(tx).take_name(schedule, name)
    schedule.configure(name, replace(settings, cadence=cadence))
    schedule.plan(cadence.first(now), cadence.offset_ms, now)
    Schedules.of(tx).add(schedule)
    ScheduleStates.of(tx).add(schedule.id).pause_cause = None if enabled else "asked"
    follow_edit(tx, schedule, None, settings)
    expect_success(tx, schedule)
    _pause_if_ended(tx, schedule)
    return schedule


def create_many(tx: Tx, requests: list[ScheduleRequest]) -> list[Schedule | OnbeatError]:
    Schedules.of(tx).look_up_names([name.strip() for request in requests if (name := request.get("name"))])
    results: list[Schedule | OnbeatError] = []
    for request in requests:
        try:
            results.append(create(tx, request))
        except OnbeatError as error:
            results.append(error)
    return results


def update(tx: Tx, schedule: Schedule, patch: ScheduleRequest) -> None:
    """What `patch` does not mention stays, and null restores a default."""
    if patch.keys() - {"enabled"}:
        refuse_if_file_defined(schedule, "edit")
        old = schedule.settings
        body, reads_vars, patch = old.body, old.reads_vars, without_masks(tx, patch, old.body)
        if "input" in patch and patch["input"] != from_json(body.input):
            reads_vars = not schedule.narrow_key and mentions_vars(patch["input"])
        if patch.keys() & _BODY_FIELDS:
            request = edited_request(tx, body, patch)
            literal = body.literal and (request.get("target"), request.get("config")) == (body.target, body.config)
            is_templated = reads_vars or bool(old.triggers) or names_events(patch)
            body = compile_body(tx, request, literal=literal, templated_input=is_templated)
            body = noting_file(body, old.body, patch)
            set_setting(tx, LAST_INPUT_EDIT, tx.serial())
        settings = edited_settings(schedule, patch, body, tx.now, partial(stored_calendars, tx), reads_vars=reads_vars)
        check_edit(tx, schedule, settings)
        name = read_name(patch.get("name", schedule.name))
        reconfigure(tx, schedule, name, checked_triggers(tx, Planned(schedule.id, name, settings), old))
    if patch.get("enabled") is False:
        pause(tx, schedule)
    elif "enabled" in patch:
        resume(tx, schedule)


def reconfigure(tx: Tx, schedule: Schedule, name: str | None, settings: Settings) -> None:
    now, before, cadence = tx.now, schedule.settings.cadence, with_current_calendar(tx, settings.cadence)
    Schedules.of(tx).take_name(schedule, name)
    retimed = not cadence.has_timing_of(before)
    if cadence.differs_from(before):
        decide_before_edit(tx, [schedule])
    if retimed:
        drop_held(tx, schedule, _RETIMED)
    old, old_name = schedule.settings, schedule.followed_name
    schedule.configure(name, replace(settings, cadence=plan_under(schedule, cadence, now)))
    follow_edit(tx, schedule, old, settings)
    if old_name and old_name != name:
        follow_rename(tx, schedule, old_name)
    revise_expectations(tx, schedule, old)
    ScheduleStates.of(tx).get(schedule.id).wake()
    _pause_if_ended(tx, schedule)
    goes_on = schedule.deadline is not None or not cadence.has_deadlines
    if goes_on and cadence.differs_from(before) and ScheduleStates.of(tx).get(schedule.id).pause_cause == "ended":
        schedule.paused_reason = "an edit has given it more to do; resume it"


def decide_before_edit(tx: Tx, schedules: list[Schedule]) -> None:
    """A deadline that came before an edit of the cadence is decided by the settings that it came under."""
    due = [schedule for schedule in schedules if schedule.due_at is not None and schedule.due_at <= tx.now]
    if in_maintenance(tx):
        for schedule in due:
            close_arrivals(tx, schedule, downtime(tx), _RETIMED)
    elif due:
        Ticks(tx, due, downtime(tx)).decide_all()


def pause(
    tx: Tx, schedule: Schedule, reason: str | None = None, cause: PauseCause = "asked", until: str | None = None
) -> None:
    """Without a reason it says who asked, unless it is paused already."""
    reason = reason or (f"paused by {tx.actor}" if schedule.enabled else None)
    with about("until"):
        resume_at = None if until is None else parse_time(until, schedule.settings.cadence.timezone)
        if resume_at is not None and resume_at <= tx.now:
            raise Invalid(f"{until} is in the past; choose a later time")
    close_arrivals(tx, schedule, downtime(tx), "the schedule was paused")
    stop_firing(tx, schedule, cause, None if reason is None else _as_reason(reason))
    schedule.due_at = None if resume_at is None or _why_unusable(tx, schedule) else resume_at


def resume(tx: Tx, schedule: Schedule) -> None:
    resume_if_due(tx, schedule)
    if schedule.enabled:
        return
    if obstacle := _why_unusable(tx, schedule):
        raise Conflict(f"schedule {schedule.label} cannot resume: {obstacle}")
    end_pause(tx, schedule)


def _why_unusable(tx: Tx, schedule: Schedule) -> str | None:
    try:
        launch_of(tx, schedule.settings.body)
    except OnbeatError as error:
        return error.message
    source = missing_upstream(tx, schedule.settings)
    return source and f"its upstream {source} is gone; choose another for it to run after"


def skip_next(tx: Tx, schedule: Schedule, count: int, reason: str | None) -> None:
    if not 0 <= count <= MAX_PREVIEW:
        raise Invalid(f"cannot skip {count} deadlines; give 0 to {MAX_PREVIEW:,}, or pause it until a time", field="n")
    if not schedule.settings.cadence.has_deadlines:
        raise Conflict(f"schedule {schedule.label} has no deadlines to skip; pause it instead")
    why = f"skipped by {tx.actor}" + (f": {_as_reason(reason)}" if reason else "")
    if (state := ScheduleStates.of(tx).get(schedule.id)).manual_skip:
        decide_before_edit(tx, [schedule])
    earlier = manual_skip(state.manual_skip)
    set_manual_skip(state, ManualSkip(count, why, tx.now))
    record_action(
        tx, schedule, "skip", {"skipNext": count, "reason": reason}, {"skipNext": earlier.left if earlier else 0}
    )


def pause_followers(tx: Tx, sources: Collection[str]) -> None:
    """These workflows or schedules were deleted, though another may have taken a name since."""
    for follower in followers_of(tx, sources):
        if source := missing_upstream(tx, follower.settings):
            pause(tx, follower, f"its upstream {source.replace(':', ' ', 1)} was deleted", "unusable")


def delete(tx: Tx, schedule: Schedule) -> None:
    pause_followers(tx, remove(tx, schedule))


def remove(tx: Tx, schedule: Schedule) -> list[str]:
    """Its runs and ticks stay, until retention takes them. Returns what to pass to `pause_followers`."""
    drop_held(tx, schedule, "the schedule was deleted")
    drop_held_events(tx, schedule, "the schedule was deleted")
    follow_edit(tx, schedule, schedule.settings, None)
    state = ScheduleStates.of(tx).get(schedule.id)
    state.failing_since = state.failing_reason = None
    state.deleted_name = schedule.name
    Schedules.of(tx).delete(schedule)
    return sources_of_schedule(schedule.id, schedule.followed_name)


def run_now(tx: Tx, schedule: Schedule, *, alongside: bool, event: dict[str, Any] | None = None) -> list[Run]:
    """The body's run, or the runs of the handlers that own the schedule."""
    submissions = plan_runs(tx, schedule, tx.now, MANUAL, "policy", _event_by_hand(tx, schedule, event))
    groups = [submission.launch.program.graph.concurrency for submission in submissions]
    replaces = all(group and group.policy == "cancel-running" for group in groups)
    live = live_runs(tx, "schedule_id", {schedule.id})[schedule.id]
    if live and not (alongside or replaces):
        listed = first_few([f"{run.id} ({run.status})" for run in live], _RUNS_NAMED)
        raise Conflict(
            f"schedule {schedule.label} has runs in progress: {listed}\n"
            "Wait for them, cancel them, or pass --alongside.",
            code="runs_in_progress",
            runs=[run.id for run in live[:_RUNS_NAMED]],
        )
    runs = [note_starter(tx, accepted(result)) for result in Runs.of(tx).submit(submissions)]
    record_action(tx, schedule, "run", {"runs": [run.id for run in runs], "event": event})
    Runs.of(tx).settle()
    return runs


@about("event")
def _event_by_hand(tx: Tx, schedule: Schedule, given: dict[str, Any] | None) -> Event | None:
    if given is None:
        return None
    event = Event(schedule.id, "", tx.now, checked_json(given, "the event"))
    if refusal := filtered(tx, schedule, event):
        raise Conflict(f"schedule {schedule.label} would skip it, because {refusal.reason}", code="filtered")
    return event


def refuse_if_file_defined(schedule: Schedule, verb: str) -> None:
    if schedule.file:
        raise Conflict(
            f"schedule {schedule.label} is defined in {schedule.file}; {verb} it there and run `onbeat apply`",
            code="file_defined",
        )


def _pause_if_ended(tx: Tx, schedule: Schedule) -> None:
    if schedule.deadline is None and schedule.enabled and schedule.settings.cadence.has_deadlines:
        stop_firing(tx, schedule, "ended", "its final deadline has passed")


def _as_reason(text: str) -> str:
    return text.replace("\0", "")[:1000]
