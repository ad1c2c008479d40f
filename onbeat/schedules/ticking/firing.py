"""Turns one deadline into runs: of the schedule's body, or of the handlers that own its firing."""

import logging

from msgspec.structs import replace

from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid, OnbeatError
from onbeat.core.ids import derived_run_id
from onbeat.core.values import from_json
from onbeat.engine.admission.decisions import Refusal
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.events.event_input import launch_for_event
from onbeat.engine.events.handlers import Handler, event_context, handlers_on
from onbeat.engine.events.payloads import make_event
from onbeat.engine.history.runs import SCHEDULE_TAG
from onbeat.engine.runs.body import launch_of
from onbeat.engine.runs.slow_work import Pending, protected
from onbeat.engine.runs.state import Run
from onbeat.engine.runs.submission import Launch, Patience, Submission
from onbeat.schedules.model import TICK, Schedule
from onbeat.schedules.ticking.stored_events import Event
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx, is_database_error

log = logging.getLogger("onbeat")


def owners(tx: Tx, schedule: Schedule) -> list[Handler]:
    """The tick handlers that take this schedule, before their conditions are looked at."""
    return [handler for handler in handlers_on(tx, "schedule.tick") if handler.takes(schedule.for_event())]


def plan_runs(
    tx: Tx, schedule: Schedule, deadline: int, origin: str, patience: Patience, cause: Event | None = None
) -> list[Submission]:
    body = schedule.settings.body
    tags = (SCHEDULE_TAG + schedule.id, *body.tags)
    if origin != TICK:
        tags = tuple(dict.fromkeys((*tags, f"trigger:{origin}")))
    planned, seen = [], vault_of(tx).unsealed(cause.document) if cause else None
    if cause:
        tags = tuple(dict.fromkeys((*tags, *cause.tags)))
        deadline = deadline if cause.scheduled_at is None else cause.scheduled_at
    if handlers := owners(tx, schedule):
        is_templated = schedule.settings.has_templated_input
        event = make_event(
            tx,
            "schedule.tick",
            f"is due for {to_iso(deadline)}",
            schedule=schedule.for_event(),
            scheduled_at=deadline,
            input=from_json(launch_for(tx, schedule, seen).input if is_templated else body.input),
        )
        if seen:
            event |= from_json(seen)
        for handler in (handler for handler in handlers if handler.wants(tx, event)):
            own = handler.launch(tx, event)
            all_tags = tuple(dict.fromkeys((*tags, f"handler:{handler.name}", *handler.body.tags)))
            context = event_context(tx, replace(own.context, hops=cause.hops if cause else 0), event, quiet=False)
            planned.append(Submission(own, origin, schedule.id, deadline, all_tags, patience, context=context))
    if planned:
        return planned
    submission = Submission(launch_for(tx, schedule, seen), origin, schedule.id, deadline, tags, patience)
    submission.narrow_key = schedule.narrow_key
    if cause and seen:
        variables = {"event": protected(tx, vault_of(tx), "events", seen)}
        submission.context = replace(submission.launch.context, variables=variables, hops=cause.hops)
    return [submission]


def launch_for(tx: Tx, schedule: Schedule, event: str | None) -> Launch:
    """`event` is JSON. A manual run or a backfill has none."""
    settings = schedule.settings
    if not settings.has_templated_input:
        return launch_of(tx, settings.body)
    try:
        return launch_for_event(tx, settings.body, event or "null")
    except Invalid as error:
        if event or not settings.triggers or isinstance(error, Pending):
            raise
        raise Invalid(
            f"the input of schedule {schedule.label} is made from an event, and this run has none: {error.message}\n"
            "Give one with `schedule run --event @FILE`, or allow for none, as in ${{ event.x if event else 0 }}."
        ) from None


def fire(
    tx: Tx,
    schedule: Schedule,
    deadline: int,
    origin: str,
    patience: Patience,
    ticket: str | None = None,
    cause: Event | None = None,
) -> tuple[list[Run], Refusal | None]:
    """The runs that were made, and why one was not. No fault of one schedule escapes to the others.

    Raises `Pending` before it has made any run.
    """
    runs: list[Run] = []
    refusal = None
    try:
        submissions = plan_runs(tx, schedule, deadline, origin, patience, cause)
        if len(submissions) > 1:
            Runs.of(tx).prepare(submissions)
        for submission in submissions:
            if not runs and origin == TICK:
                # The tick's own record names this run, so it needs no entry for its schedule in the tag index.
                submission.id, submission.indexed_from = derived_run_id(deadline, schedule.id), 1
            if ticket:
                submission.context = replace(submission.context or submission.launch.context, ticket=ticket)
            (result,) = Runs.of(tx).submit([submission])
            if isinstance(result, Run):
                runs.append(result)
            else:
                refusal = result
    except Exception as error:
        if isinstance(error, Pending) or is_database_error(error):
            raise
        if isinstance(error, OnbeatError):
            return runs, Refusal("invalid", error.message)
        log.error("schedule %s could not start a run: %r", schedule.label, error)
        return runs, Refusal("fault", f"internal error: {error}")
    return runs, refusal
