"""Keeps file-defined schedules in step with their files. Ids, deadlines and pauses survive."""

import glob
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, Final, NamedTuple

from msgspec import Struct

from onbeat.api.records import Change, Definition
from onbeat.api.requests import RunRequest, ScheduleRequest
from onbeat.core.digests import digest
from onbeat.core.ids import random_id
from onbeat.core.values import from_json, to_json
from onbeat.engine.events.event_input import mentions_vars
from onbeat.engine.runs.body import Body, common_fields
from onbeat.expressions.syntax import has_expression
from onbeat.schedules import commands
from onbeat.schedules.cadence import read_cadence
from onbeat.schedules.events.upstreams import Planned, existing_sources, refuse_cycles, resolved, upstreams_of
from onbeat.schedules.model import Schedule, Settings
from onbeat.schedules.settings import read_settings
from onbeat.schedules.sources.bodies import with_graph
from onbeat.schedules.sources.file_entries import at_entry
from onbeat.schedules.sources.plans import rows_for
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.schedules.triggers import names_events
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.inputs import check_input
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.stored_graphs import EncodedGraph, store_graphs

WORKFLOW: Final = "broadcast-static"


class _Entry(NamedTuple):
    key: str
    names: tuple[str, ...]  # it takes the first that is free: two workflows may each call an entry `nightly`
    settings: Settings
    graph: EncodedGraph | None  # of a signal


class ScheduleEdit(Struct):
    path: str  # the file that it is written with
    before: Schedule | None  # None to add
    entry: _Entry | None  # None to remove
    change: Change
    name: str | None = None

    @property
    def rows(self) -> int:
        return rows_for(self.entry.settings.body.input) if self.entry else 1


class FileSchedules:
    """A schedule's `source_key` is its identity (kind, target and entry name), and a hash of its entry."""

    def __init__(
        self,
        stored: Iterable[Schedule],
        kinds: Mapping[str, Kind],
        calendars: Mapping[str, str],
        *,
        is_remote: bool = False,
    ) -> None:
        self.edits: list[ScheduleEdit] = []
        self.changes: list[Change] = []
        self._kinds, self._calendars, self._is_remote = kinds, calendars, is_remote
        self._paths: dict[tuple[Any, ...], str] = {}  # of each target
        self._renamed: dict[str, str] = {}
        self._unclaimed = {tuple(from_json(schedule.source_key or "")[:-1]): schedule for schedule in stored}

    def rename_workflow(self, old: str, new: str, path: str) -> None:
        """Before `plan`: the entries of `new` take over the schedules of `old`."""
        self._renamed[new] = old
        self._paths[WORKFLOW, old] = path

    def plan(
        self,
        path: str,
        body: RunRequest,
        entries: list[ScheduleRequest],
        schema: dict[str, Any] | None,
        file: Graph | None,
    ) -> None:
        """Check the entries that a file has for one signal, or for one workflow whose input has this `schema`.

        `file` is the workflow in whose text they are written, unless they come from Python.
        """
        kind, target = body["kind"], body["target"] or ""
        self._paths[kind, target] = path
        for index, fields in enumerate(entries):
            request: Any = {**fields, **body}
            name = fields.get("name")
            identity = (kind, target, name)
            key = to_json([*identity, digest(request, size=12)])
            schedule = self._unclaimed.pop(identity, None)
            if schedule is None and kind == WORKFLOW and target in self._renamed:
                schedule = self._unclaimed.pop((WORKFLOW, self._renamed[target], name), None)
            if schedule and (schedule.source, schedule.source_key) == (path, key):
                self.changes.append(_change(schedule.label, "unchanged", path))
                continue
            with at_entry(file, index):
                # As of the epoch: an entry that has run out is stored paused, and does not fail the apply.
                previous = schedule.settings.cadence if schedule else None
                cadence = read_cadence(request, 0, previous, lambda: self._calendars)
                reads_vars = mentions_vars(request.get("input"))
                is_templated = reads_vars or (names_events(request) and has_expression(request.get("input")))
                if schema and not is_templated:
                    check_input(schema, request.get("input") or {})
            if request.get("onFile") and not (self._is_remote or (file and file.files)):
                request["onFile"] = os.path.join(glob.escape(os.path.dirname(path) or "/"), request["onFile"])
            own, graph = Body(request["kind"], target, folder=body.get("folder"), **common_fields(request)), None
            if kind != WORKFLOW:
                own, graph = with_graph(own, self._kinds, checks_input=not is_templated)
            names = (name, f"{target}.{name}") if name else (target,)
            entry = _Entry(key, names, read_settings(request, own, cadence, reads_vars=reads_vars), graph)
            self.edits.append(
                ScheduleEdit(path, schedule, entry, _change("", "updated" if schedule else "added", path))
            )

    def plan_removals(self, is_covered: Callable[[str], bool]) -> None:
        for identity, schedule in list(self._unclaimed.items()):
            source = schedule.source or ""
            if identity[:2] in self._paths or is_covered(source):
                del self._unclaimed[identity]
                change = _change(schedule.label, "removed", source)
                self.edits.append(ScheduleEdit(self._paths.get(identity[:2], source), schedule, None, change))
        self.edits.sort(key=lambda edit: (edit.entry is not None, edit.before is None))  # first those that free names
        self.changes += (edit.change for edit in self.edits)

    def undefined(self) -> list[Definition]:
        """After `plan_removals`: the schedules that stay, though no entry of this apply is theirs."""
        return [
            {"subject": "schedule", "name": schedule.label, "source": schedule.source or ""}
            for schedule in self._unclaimed.values()
        ]

    def resolve_upstreams(
        self, tx: Tx, workflows: set[str], in_file: Callable[[str], AbstractContextManager[None]]
    ) -> None:
        """After `choose_names`. `workflows` are those that files will define."""
        following = [(edit, edit.entry) for edit in self.edits if edit.entry and upstreams_of(edit.entry.settings)]
        if not following:
            return
        existing = existing_sources(tx, (each for _, entry in following for each in upstreams_of(entry.settings)))
        existing -= {f"schedule:{edit.before.name}" for edit in self.edits if edit.before}
        existing |= {f"schedule:{edit.name}" for edit in self.edits if edit.entry and edit.name}
        existing |= {f"workflow:{name}" for name in workflows}
        planned = []
        for edit, entry in following:
            with in_file(edit.path):
                edit.entry = entry._replace(settings=resolved(entry.settings, existing))
            planned.append(Planned(edit.before.id if edit.before else None, edit.name, edit.entry.settings))
        refuse_cycles(tx, planned, {edit.before.id for edit in self.edits if edit.before})

    def wanted_names(self) -> set[str]:
        return {name for edit in self.edits if edit.entry for name in edit.entry.names}

    def choose_names(self, taken: set[str]) -> None:
        for edit in self.edits:
            before, entry = edit.before, edit.entry
            old = before.name if before else None
            if entry:
                edit.name = old
                if before is None or (before.target != entry.settings.body.target and old not in entry.names):
                    edit.name = next((name for name in entry.names if name not in taken), old)
                edit.change["name"] = edit.name or (before.id if before else random_id("sch"))
            taken.discard(old or "")
            taken.add(edit.name or "")


def workflow_name(graph: Graph) -> str:
    return graph.name or os.path.splitext(graph.filename or "")[0].replace(" ", "-")


def stored_from_files(tx: Tx, workflow: str) -> list[Schedule]:
    return list(Schedules.of(tx).scan(Filter(target=workflow, source="/")))


def check_schedules(graph: Graph, stored: Iterable[Schedule], calendars: Mapping[str, str]) -> None:
    """Refuses the entries that an apply would refuse."""
    body: RunRequest = {"kind": WORKFLOW, "target": workflow_name(graph)}
    FileSchedules(stored, {}, calendars).plan("", body, graph.extensions["schedules"], graph.input_schema, graph)


def write_schedules(tx: Tx, edits: list[ScheduleEdit], leaving: Collection[str]) -> None:
    """`leaving` has the ids of all that the apply removes. One that holds a wanted name goes now, whatever its file."""
    schedules = Schedules.of(tx)
    names = [edit.name for edit in edits if edit.name]
    schedules.look_up_names(names)
    in_the_way = [owner for owner in map(schedules.named, names) if owner and owner in leaving]
    stored = schedules.get([*in_the_way, *(edit.before.id for edit in edits if edit.before)])
    ScheduleStates.of(tx).load(stored)
    store_graphs(tx, [edit.entry.graph for edit in edits if edit.entry and edit.entry.graph])
    removed = [source for each in stored.values() if each.id in leaving for source in commands.remove(tx, each)]
    wanted = [(edit, edit.entry, stored.get(edit.before.id) if edit.before else None) for edit in edits if edit.entry]
    commands.decide_before_edit(
        tx, [old for _, entry, old in wanted if old and entry.settings.cadence.differs_from(old.settings.cadence)]
    )
    for edit, entry, old in wanted:
        # Someone may have taken the planned name since.
        choices = (edit.name, *entry.names) if edit.name else ()
        own_id, own_name = (old.id, old.name) if old else (None, None)
        name = next((name for name in choices if schedules.named(name) in (None, own_id)), own_name)
        if old:
            commands.reconfigure(tx, old, name, entry.settings)
        schedule = old or commands.add(tx, name, entry.settings)
        schedule.source, schedule.source_key = edit.path, entry.key
        edit.change["name"] = schedule.label
    commands.pause_followers(tx, removed)


def _change(name: str, action: Any, source: str) -> Change:
    return {"subject": "schedule", "name": name, "action": action, "source": source}
