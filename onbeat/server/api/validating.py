"""Finds every fault of one file."""

from collections.abc import Mapping

from msgspec import Struct

from onbeat.api.records import Fault
from onbeat.api.requests import AppliedFile, ValidateRequest
from onbeat.core.aside import aside
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.faults import MOST_FAULTS, all_faults
from onbeat.core.places import Place
from onbeat.engine.runs.signals import CAPABILITY_PREFIX, Signal, kinds_with, known_signals
from onbeat.schedules.sources.file_sync import check_schedules, stored_from_files, workflow_name
from onbeat.schedules.stored_calendars import stored_calendars
from onbeat.server.api.compiling import file_name
from onbeat.server.apply.declarations import read_declarations
from onbeat.server.system import System
from onbeat.workflows.checking.absent_keys import check_keys_exist
from onbeat.workflows.checking.shell_syntax import commands_in, faults_in
from onbeat.workflows.graph import Graph
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.kinds.registry import installed_kinds
from onbeat.workflows.loading.compile import ExtensionCheck, read_workflow


class _Reading(Struct):
    faults: list[InvalidFile]
    graph: Graph | None = None  # if it is a workflow, and loads
    commands: list[tuple[str, Place]] = []


async def validate(system: System, request: ValidateRequest) -> tuple[Graph | None, list[Fault]]:
    """The faults are in the order of their lines. Without them and a graph, it is a file of declarations."""
    graph, name, errors = None, "", list[Invalid]()
    try:
        text, name = request["body"], file_name(request.get("file"))
        file: AppliedFile = {"path": name, "body": text, "included": request.get("included", {})}
        arguments = (
            file,
            await system.read(known_signals),
            request.get("signals", []),
            system.engine.workflows.file_keys,
        )
        reading = await system.engine.slow_work.call(f"file {hash(text)}", _read, *arguments)
        graph = reading.graph
        errors += reading.faults + await aside(faults_in, reading.commands)
        entries = graph.extensions.get("schedules", ()) if graph else ()
        if graph and entries and not any(entry.get("calendar") in request.get("calendars", ()) for entry in entries):
            workflow = workflow_name(graph)
            stored = await system.read(lambda tx: stored_from_files(tx, workflow))
            await aside(check_schedules, graph, stored, await system.read(stored_calendars))
    except Invalid as error:
        errors.append(error)
    faults = [_fault(error, name) for error in errors]
    return graph, sorted(faults, key=lambda fault: fault["line"] or 0)[:MOST_FAULTS]


def _fault(error: Invalid, file: str) -> Fault:
    """One in a file that this one includes keeps that file's name and line in its message."""
    if isinstance(error, InvalidFile) and error.file == file:
        return {"line": error.line, "message": error.cause}
    return {"line": None, "message": error.message}


def _read(
    file: AppliedFile, signals: dict[str, Signal], named: list[str], file_keys: Mapping[str, ExtensionCheck]
) -> _Reading:
    """The signals that are only `named` take any config."""
    unapplied = {name: Kind(name, {}, CAPABILITY_PREFIX + name) for name in named if name not in installed_kinds()}
    kinds = kinds_with(signals) | unapplied
    with all_faults() as faults:
        reading = _Reading(faults)
        if (declared := read_declarations(file, kinds)) is None:
            workflow = read_workflow(file["body"], file["path"], None, kinds, file_keys)
            reading.graph, reading.commands = None if faults else workflow.graph, commands_in(workflow)
            check_keys_exist(workflow)
        else:
            places = (each.place for each in declared if each.subject == "handler")
            commands = (run for place in places if (run := place.at("run")) is not place)
            reading.commands = [(run.content, run) for run in commands if isinstance(run.content, str)]
    return reading
