"""Plans the vars, calendars and handlers that files declare."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from onbeat.api.requests import HandlerRequest
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, Invalid, InvalidFile, NotFound
from onbeat.core.places import Place
from onbeat.core.values import from_json
from onbeat.engine.events.event_input import check_event_input
from onbeat.engine.events.handler_requests import chosen_schedules, make_handler, one_or_several
from onbeat.engine.events.handlers import Handler, all_handlers, delete_handler, put_handler
from onbeat.engine.runs.body import (
    ONE_STEP_KINDS,
    WORKFLOW_KINDS,
    Body,
    common_fields,
    signal_input_schema,
    step_options,
)
from onbeat.engine.runs.stored_vars import delete_var, set_var, stored_vars
from onbeat.schedules.calendar_commands import delete_calendar, refuse_if_used, set_calendar, users_of
from onbeat.schedules.sources.file_sync import ScheduleEdit
from onbeat.schedules.sources.needs import Need, children
from onbeat.schedules.sources.plans import rows_for
from onbeat.schedules.stored_calendars import stored_calendars
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.apply.declarations import CalendarText, Declaration
from onbeat.server.apply.writing import Write
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Files, Graph
from onbeat.workflows.inputs import check_fixed_input
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.loading.compile import ExtensionCheck, load_workflow, node_graph, script_graph
from onbeat.workflows.loading.run_env import check_env
from onbeat.workflows.stored_graphs import EncodedGraph, encode_graph, store_graphs
from onbeat.workflows.versions import Workflows, split_reference

_ROWS_PER_WRITE = 2  # each takes round trips of its own
_DELETE: dict[str, Callable[[Tx, str], None]] = {
    "var": delete_var,
    "calendar": delete_calendar,
    "handler": delete_handler,
}


class StoredDeclarations:
    def __init__(self, tx: Tx) -> None:
        self.vars = stored_vars(tx)
        self.calendars = stored_calendars(tx)
        self.handlers = {handler.name: handler for handler in all_handlers(tx)}


class _DeclaredHandler(NamedTuple):
    name: str
    place: Place
    request: HandlerRequest
    body: Body
    graph: EncodedGraph | None  # None for a stored workflow


class Declared:
    """Call `add` and `remove` for each, and `resolve` once the schedules have their names."""

    def __init__(
        self,
        stored: StoredDeclarations,
        kinds: Mapping[str, Kind],
        signals: Collection[str],
        file_keys: Mapping[str, ExtensionCheck],
    ) -> None:
        self._stored, self._kinds, self._signals, self._file_keys = stored, kinds, signals, file_keys
        self.calendars = dict(stored.calendars)  # as they will be
        self.writes: dict[tuple[str, str], Write] = {}  # for those that differ from what is stored
        self._places: dict[tuple[str, str], Place] = {}
        self._handlers: list[_DeclaredHandler] = []
        self._removed: dict[tuple[str, str], str] = {}

    def add(self, declaration: Declaration, folder: str | None, files: Files | None) -> str:
        """Returns a hash of what it says."""
        subject, name, place, value = declaration
        self._places[subject, name] = place
        if isinstance(value, str):
            if self._stored.vars.get(name) != value:
                self._write(subject, name, partial(set_var, name=name, value=value), value)
        elif isinstance(value, CalendarText):
            if self.calendars.get(name) != value.packed:
                self._write(subject, name, partial(set_calendar, name=name, **value._asdict()), *value)
            self.calendars[name] = value.packed
            return digest(value.packed, size=12)
        else:
            with _at(place):
                self._handlers.append(_DeclaredHandler(name, place, value, *self._compile(value, folder, files)))
        return digest(value, size=12)

    def remove(self, subject: str, name: str, source: str) -> None:
        self._removed[subject, name] = source
        self._write(subject, name, lambda tx: _DELETE[subject](tx, name))
        if subject == "calendar":
            del self.calendars[name]

    def resolve(self, tx: Tx, published: Mapping[str, EncodedGraph], edits: list[ScheduleEdit]) -> None:
        """Checks them against the workflows and the schedules as this apply leaves them."""
        planned = {edit.name: edit.before for edit in edits if edit.entry and edit.name}
        leaving = {edit.before.id for edit in edits if edit.before and not edit.entry}
        for name, place, request, body, graph in self._handlers:
            with _at(place):
                if graph is None:
                    new = published.get(body.target) if body.version is None else None
                    workflow = (new or tx.service(Workflows).resolve(tx, body.target, body.version)).graph
                    tx.wait_for(partial(check_fixed_input, workflow.input_schema, from_json(body.input)))
                named = chosen_schedules(request)
                found = [
                    planned[each] if each in planned else Schedules.of(tx).find_for_handler(each) for each in named
                ]
                if gone := [each.label for each in found if each and each.id in leaving]:
                    raise Invalid(f"this apply removes the schedule {gone[0]}; take it out here too", field="schedule")
                ids = [schedule.id if schedule else each for schedule, each in zip(found, named, strict=True)]
                handler = make_handler(tx, name, request, body, ids, check_event_input(request.get("input")))
            before = self._stored.handlers.get(name)
            if before is None or replace(before, updated_at=handler.updated_at) != handler:
                self._write("handler", name, partial(_put_handler, handler, graph), graph.document if graph else "")
        edited = {edit.before.id for edit in edits if edit.before}
        for (subject, name), source in self._removed.items():
            if subject == "calendar":
                refuse_if_used(f"{name} of {source}", (each for each in users_of(tx, name) if each.id not in edited))

    def refuse_taking_over(self, applied: Collection[tuple[str, str]]) -> None:
        """What was set by hand may be adopted as it is, but not changed."""
        stored: dict[str, Collection[str]] = {
            "var": self._stored.vars,
            "calendar": self._stored.calendars,
            "handler": self._stored.handlers,
        }
        for subject, name in self.writes:
            if name in stored[subject] and (subject, name) not in applied:
                cause = f"the {subject} {name!r} was set by hand, and differs; rename one, or take it over with --force"
                raise Conflict(self._places[subject, name].error(cause).message)

    def handled_workflows(self) -> set[str]:
        """Those that handlers will run."""
        kept = (each.body for name, each in self._stored.handlers.items() if ("handler", name) not in self.writes)
        bodies = (*kept, *(each.body for each in self._handlers))
        return {body.target for body in bodies if body.kind in WORKFLOW_KINDS}

    def new_graphs(self) -> list[EncodedGraph]:
        return [each.graph for each in self._handlers if each.graph and ("handler", each.name) in self.writes]

    def handlers(self) -> list[tuple[str, Graph | None, list[HandlerRequest]]]:
        """Of each, the path of its file, its own graph and its request."""
        return [(each.place.file, each.graph.graph if each.graph else None, [each.request]) for each in self._handlers]

    def needs(self) -> Iterator[Need]:
        """Of the handlers that change."""
        for name, _, _, body, graph in self._handlers:
            if ("handler", name) in self.writes:
                user = f"handler {name}"
                yield from children(user, graph.graph) if graph else [Need(body.target, user)]

    def _write(self, subject: str, name: str, work: Callable[[Tx], None], *texts: str) -> None:
        self.writes[subject, name] = Write(work, _ROWS_PER_WRITE + rows_for(*texts))

    def _compile(
        self, request: HandlerRequest, folder: str | None, files: Files | None
    ) -> tuple[Body, EncodedGraph | None]:
        kind, target, common = request["kind"], request["target"] or "", common_fields(request)
        text, config, options = request.get("body"), request.get("config"), step_options(request)
        if options.env and kind not in ONE_STEP_KINDS:
            check_env(options.env)
        if kind == "graph":
            return Body(kind, *split_reference(target), options=options, **common), None
        if text is None:
            graph = node_graph(target, config, folder, options, self._kinds)
        elif kind == "script":
            graph = script_graph(text, target, folder, options)
        elif (graph := load_workflow(text, target, folder, self._kinds, self._file_keys)).form == "graph":
            raise Invalid(f"{target} is a graph; apply it, and name it with `workflow`", field="file")
        schema = graph.input_schema
        if text is None and target in self._signals:
            kind, schema = "signal", signal_input_schema(self._kinds[target].schema, config)
        check_fixed_input(schema, from_json(common["input"]))
        encoded = encode_graph(replace(graph, files=files))
        return Body(kind, target, None, encoded.id, folder, config, options, **common), encoded


def _put_handler(handler: Handler, graph: EncodedGraph | None, tx: Tx) -> None:
    """Until now it has had the names of the schedules that this apply adds, in place of their ids."""
    store_graphs(tx, [graph] if graph else [])
    ids = [Schedules.of(tx).find_for_handler(each).id for each in handler.schedule_ids]
    put_handler(tx, replace(handler, updated_at=tx.now, schedule_id=one_or_several(ids) if ids else None))


@contextmanager
def _at(entry: Place) -> Iterator[None]:
    try:
        yield
    except (Invalid, NotFound, Conflict) as error:
        place = entry.at("file") if isinstance(error, InvalidFile) else entry.at(*(error.field or "").split("."))
        raise place.error(error.message) from None
