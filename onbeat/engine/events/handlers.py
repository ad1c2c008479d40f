"""Handlers: bodies that run when an event happens."""

import logging
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace
from sqlalchemy import select

from onbeat.api.records import EventType
from onbeat.audit.recording import record_change
from onbeat.core.errors import Invalid, NotFound, OnbeatError
from onbeat.core.names import check_name
from onbeat.core.values import to_json
from onbeat.engine.admission.decisions import Refusal
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.events.event_input import launch_for_event
from onbeat.engine.history.bodies import body_records
from onbeat.engine.runs.body import Body, launch_of
from onbeat.engine.runs.slow_work import Pending, Results, SlowWork, protected
from onbeat.engine.runs.state import EMPTY_GRAPH, Context, Handling, Run, Stop
from onbeat.engine.runs.stored_vars import vars_for
from onbeat.engine.runs.submission import Launch, Submission
from onbeat.expressions.rendering import holds
from onbeat.secrets.vault import vault_of
from onbeat.storage.database import Database
from onbeat.storage.memory import cached
from onbeat.storage.tables import handlers, waiting_events
from onbeat.storage.transaction import Tx, is_database_error
from onbeat.workflows.stored_graphs import store_graph
from onbeat.workflows.versions import Program

Event = dict[str, Any]
log = logging.getLogger("onbeat")
_EVENTS_PER_TURN = 32


class Handler(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    on: EventType | tuple[EventType, ...]
    body: Body
    updated_at: int
    condition: str | None = None
    schedule_id: str | tuple[str, ...] | None = None
    schedule_tag: str | None = None
    all_schedules: bool = False
    renders_input: bool = False  # False for one that was stored when an input was only data

    @property
    def event_types(self) -> tuple[EventType, ...]:
        return (self.on,) if isinstance(self.on, str) else self.on

    @property
    def schedule_ids(self) -> tuple[str, ...]:
        return (self.schedule_id,) if isinstance(self.schedule_id, str) else self.schedule_id or ()

    def launch(self, tx: Tx, event: Event) -> Launch:
        """Raises `Pending`."""
        return launch_for_event(tx, self.body, to_json(event)) if self.renders_input else launch_of(tx, self.body)

    def takes(self, schedule: dict[str, Any] | None) -> bool:
        if schedule is None:
            return not (self.schedule_id or self.schedule_tag or self.all_schedules)
        if self.schedule_id:
            return schedule["id"] in self.schedule_ids
        return self.schedule_tag is None or self.schedule_tag in schedule["tags"]

    def wants(self, tx: Tx, event: Event) -> bool:
        """Raises `Pending`."""
        given = self.name, self.condition, event, vars_for(tx, self.condition or "")
        return self.condition is None or Results.of(tx).shared(f"handler {self.name}", given, _holds, *given)


def _holds(name: str, condition: str, event: Event, stored: dict[str, str]) -> bool:
    try:
        return holds(condition, {"event": event, "vars": stored}, failed=False)
    except OnbeatError as error:
        raise OnbeatError(f"the condition of handler {name} failed: {error.message}") from None


def all_handlers(tx: Tx) -> list[Handler]:
    rows = tx.rows(handlers.select().order_by(handlers.c.name))
    return [msgspec.json.decode(row.document, type=Handler) for row in rows]


@cached
def _by_event(tx: Tx) -> dict[str, list[Handler]]:
    found: dict[str, list[Handler]] = {}
    for handler in all_handlers(tx):
        for event_type in handler.event_types:
            found.setdefault(event_type, []).append(handler)
    return found


def handlers_on(tx: Tx, event_type: str) -> list[Handler]:
    return _by_event(tx).get(event_type, [])


async def graphs_of_handlers(database: Database) -> set[str | None]:
    return {handler.body.graph_id for handler in await database.read(all_handlers)}


def stored_handler(tx: Tx, name: str) -> Handler | None:
    row = tx.first(handlers.select().where(handlers.c.name == check_name(name, "handler name")))
    return None if row is None else msgspec.json.decode(row.document, type=Handler)


def get_handler(tx: Tx, name: str) -> Handler:
    if (handler := stored_handler(tx, name)) is None:
        raise NotFound(f"there is no handler {name!r}; see `onbeat handler list`")
    return handler


def put_handler(tx: Tx, handler: Handler) -> None:
    old = stored_handler(tx, handler.name)
    tx.put(handlers, name=handler.name, document=to_json(handler))
    record_change(tx, "handler", handler.name, _audited(tx, old) if old else None, _audited(tx, handler))


def delete_handler(tx: Tx, name: str) -> None:
    record_change(tx, "handler", name, _audited(tx, get_handler(tx, name)), None)
    tx.write(handlers.delete().where(handlers.c.name == name))


def _audited(tx: Tx, handler: Handler) -> dict[str, Any]:
    return {
        "on": handler.on,
        "condition": handler.condition,
        "scheduleId": handler.schedule_id,
        "scheduleTag": handler.schedule_tag,
        "allSchedules": handler.all_schedules or None,
        **body_records(tx, [handler.body], check_files=False)[0],
        "fileChanged": None,
    }


def raise_event(tx: Tx, event: Event) -> None:
    """Its handlers' runs are created in the transaction that caused it, so each starts exactly once.

    If that takes slow work, the event is stored instead, until the transaction that does create the run.
    """
    for handler in handlers_on(tx, event["type"]):
        if handler.takes(event["schedule"]) and handler.name != event["handler"]:
            try:
                start_handler(tx, handler, event)
            except Pending as pending:
                serial, stored = tx.serial(), vault_of(tx).seal(to_json(event))
                tx.write(waiting_events.insert(), serial=serial, handler=handler.name, event=stored)
                Results.of(tx).resume_after(pending, _waiter(serial), partial(_retry_event, serial))


def retry_waiting_events(tx: Tx) -> None:
    """The process that stored them may have died."""
    awaited = tx.service(SlowWork).awaited
    for serial in [serial for serial in _waiting_events(tx) if _waiter(serial) not in awaited][:_EVENTS_PER_TURN]:
        _retry_event(serial, tx)


def _waiter(serial: int) -> str:
    return f"event {serial}"


@cached
def _waiting_events(tx: Tx) -> list[int]:
    return sorted(tx.scalars(select(waiting_events.c.serial)))


def _retry_event(serial: int, tx: Tx) -> None:
    row = tx.first(waiting_events.select().where(waiting_events.c.serial == serial))
    if row is None:
        return
    try:
        event = vault_of(tx).reveal(row.event)
        for handler in handlers_on(tx, event["type"]):
            if handler.name == row.handler:
                start_handler(tx, handler, event)
    except Pending as pending:
        Results.of(tx).resume_after(pending, _waiter(serial), partial(_retry_event, serial))
        return
    except Invalid as error:
        log.error("an event that waited for its handler cannot be read: %s", error.message)
    tx.write(waiting_events.delete().where(waiting_events.c.serial == serial))
    Runs.of(tx).settle()


def start_handler(tx: Tx, handler: Handler, event: Event, *, test: bool = False) -> Run | None:
    """A handler that cannot start leaves a failed run, so that its fault is seen but fails nothing else."""
    tags = (f"handler:{handler.name}", *handler.body.tags)
    handling = Handling(handler.name, event["type"], event["schedule"] and event["schedule"]["id"])
    try:
        if not (test or handler.wants(tx, event)):
            return None
        launch = handler.launch(tx, event)
        context = replace(event_context(tx, launch.context, event, quiet=True), handling=handling)
        (run,) = Runs.of(tx).submit([Submission(launch, "handler", tags=tags, patience="endless", context=context)])
        if isinstance(run, Refusal):
            raise OnbeatError(run.reason)
    except Exception as error:
        if isinstance(error, Pending) or is_database_error(error):
            raise
        run = _failed_run(tx, handler, tags, handling, str(error))
    return run


def event_context(tx: Tx, context: Context, event: Event, *, quiet: bool) -> Context:
    stored = protected(tx, vault_of(tx), "events", to_json(event))
    return replace(context, variables={**context.variables, "event": stored}, quiet=quiet)


def _failed_run(tx: Tx, handler: Handler, tags: tuple[str, ...], handling: Handling, reason: str) -> Run:
    program = Program(store_graph(tx, EMPTY_GRAPH), EMPTY_GRAPH)
    launch = Launch(program, handler.body.target, "{}", None, Context(quiet=True, handling=handling))
    (run,) = Runs.of(tx).submit([Submission(launch, "handler", tags=tags)])
    assert isinstance(run, Run)
    Runs.of(tx).stop(run, Stop("failed", reason))
    return run
