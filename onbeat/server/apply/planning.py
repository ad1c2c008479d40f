"""Works out what an apply changes, or refuses it. Nothing here writes."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec.structs import replace

from onbeat.api.records import Applied, Change, Definition
from onbeat.api.requests import AppliedFile, ApplyRequest, BroadcastDeclaration, RunRequest, ScheduleRequest
from onbeat.core.errors import Conflict, Invalid, InvalidFile, OnbeatError
from onbeat.core.names import check_name
from onbeat.core.places import Place
from onbeat.core.schemas import check_value
from onbeat.core.values import checked_json, from_json, to_json
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.engine.runs.signal_settings import read_signal_settings
from onbeat.engine.runs.signals import Signal, kinds_with
from onbeat.schedules.events.upstreams import upstreams_of
from onbeat.schedules.model import Schedule
from onbeat.schedules.sources.bodies import with_graph
from onbeat.schedules.sources.file_entries import check_entries
from onbeat.schedules.sources.file_sync import WORKFLOW, FileSchedules, workflow_name
from onbeat.schedules.sources.needs import (
    Need,
    children_of_workflow,
    needs_of,
    published_schemas,
    refuse_rejected_inputs,
    refuse_tightening,
    with_what_they_need,
)
from onbeat.schedules.sources.plans import Plan, in_turns
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.apply.broadcasts import broadcast_text
from onbeat.server.apply.declaration_plans import Declared, StoredDeclarations
from onbeat.server.apply.declarations import read_declarations
from onbeat.server.apply.folders import SentFolders
from onbeat.server.apply.missing import find_missing, named_in, named_in_signals
from onbeat.server.apply.paths import AppliedPaths
from onbeat.server.apply.writing import APPLIED_ROWS, AppliedRow, DefinitionEdit, Edit, write_edits
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Files, Graph
from onbeat.workflows.kinds.registry import runnable_kinds
from onbeat.workflows.loading.compile import load_workflow
from onbeat.workflows.sent_files import SENT
from onbeat.workflows.stored_graphs import EncodedGraph, encode_graph, load_graphs
from onbeat.workflows.versions import Workflows

Subject = Literal["workflow", "signal", "var", "calendar", "handler"]

_SIGNAL_SCHEMA = {
    "$ref": "https://json-schema.org/draft/2020-12/schema",  # jsonschema holds a copy; nothing is fetched
    "properties": {"$schema": False, "properties": {"additionalProperties": {"type": "object"}}},
}
_FEW_TARGETS = 50  # for more, one pass over all schedules is quicker than a query for each


class Stored:
    """What earlier applies left."""

    def __init__(self, tx: Tx) -> None:
        self.rows: dict[tuple[str, str], AppliedRow] = {(row.subject, row.name): row for row in tx.rows(APPLIED_ROWS)}
        self.schedules = list(Schedules.of(tx).scan(Filter(source="/")))
        self.declarations = StoredDeclarations(tx)
        self.file_keys = tx.service(Workflows).file_keys


class _Target(NamedTuple):
    """A workflow or a signal, with the schedules that its file gives it."""

    path: str
    body: RunRequest
    entries: list[ScheduleRequest]
    schema: dict[str, Any] | None = None  # of a workflow's input
    file: Graph | None = None  # in whose text the entries are written, unless they come from Python


class Planner:
    """It compiles the files when it is made. Then its public methods are called in their order."""

    def __init__(self, request: ApplyRequest, stored: Stored) -> None:
        self._request = request
        self._stored = stored
        self._before = stored.rows
        self._force = request.get("force", False)
        self._paths = AppliedPaths(request)
        self._folders = SentFolders(request)
        self._rows = dict(stored.rows)  # as they will be
        self._defined: dict[tuple[str, str], str] = {}
        self._targets: list[_Target] = []
        self._published: dict[str, EncodedGraph] = {}
        self._changed_signals: dict[str, str] = {}
        self._changes: list[Change] = []
        self._newly_scheduled: list[tuple[str, str, str]] = []  # a workflow, its path and its text

        self._for_each_file(self._define_signals)
        self._changes += self._remove("signal")
        self._signals = {
            row.name: Signal(row.source, msgspec.json.decode(row.content))
            for row in self._rows.values()
            if row.subject == "signal"
        }
        self._kinds = kinds_with(self._signals)
        self._declared = Declared(stored.declarations, self._kinds, self._signals, stored.file_keys)
        self._for_each_file(self._define_workflows)
        for subject in ("handler", "calendar", "var"):
            for change in self._remove(subject):
                self._changes.append(change)
                self._declared.remove(subject, change["name"], change["source"])
        self._pruned = self._remove("workflow")
        self._schedules = FileSchedules(
            stored.schedules, self._kinds, self._declared.calendars, is_remote=request.get("remote", False)
        )
        self._vanished = [
            row
            for key, row in (self._before.items() if self._newly_scheduled else ())
            if row.subject == "workflow" and row.scheduled and key not in self._defined
            if self._paths.has_vanished(row.source)
        ]
        with_schema = [name for name, encoded in self._published.items() if encoded.graph.input_schema is not None]
        self._checked_targets = set() if self._force else {*with_schema, *self._changed_signals}
        self._named = [each for one in self._targets for each in named_in(one.path, one.file, one.entries)]
        self._named += (
            each for file in request["files"] for each in named_in_signals(file["path"], file.get("signals", ()))
        )
        self._named += (each for handler in self._declared.handlers() for each in named_in(*handler))

    def look_up(self, tx: Tx) -> None:
        removed = [key for key in self._before if key[0] == "var" and key not in self._rows]
        self._missing = find_missing(tx, self._named, self._defined, removed)
        self._vanished_graphs = load_graphs(tx, [row.content for row in self._vanished])
        targets = self._checked_targets | {change["name"] for change in self._pruned}
        filters = [Filter()] if len(targets) > _FEW_TARGETS else [Filter(target=target) for target in targets]
        self._users = [each for wanted in filters for each in Schedules.of(tx).scan(wanted) if each.target in targets]
        self._old_schemas = published_schemas(tx, self._checked_targets) if self._checked_targets else {}
        self._needs = needs_of(tx, {*self._old_schemas, *(change["name"] for change in self._pruned)})

    def plan_schedules(self) -> set[str]:
        """Returns the names that they would like."""
        for old, new, path in self._renamed_workflows():
            self._schedules.rename_workflow(old.name, new, path)
            if ("workflow", old.name) in self._rows:
                self._rows["workflow", old.name] = replace(old, scheduled=False)
        for target in self._targets:
            with _in_file(target.path):
                self._schedules.plan(*target)
        self._schedules.plan_removals(self._is_covered)
        return self._schedules.wanted_names()

    def choose_names(self, taken_names: set[str]) -> None:
        self._schedules.choose_names(taken_names)

    def resolve_declared(self, tx: Tx) -> None:
        self._declared.resolve(tx, self._published, self._schedules.edits)

    def finish(self) -> Plan[Applied]:
        schedules = self._schedules
        for change in self._changes:
            if change["action"] == "unchanged" and (change["subject"], change["name"]) in self._declared.writes:
                change["action"] = "updated"
        # A file may change its schema and its schedules' input together, and those were checked with it.
        edited = {edit.before.id for edit in schedules.edits if edit.before}
        users: defaultdict[str | None, list[Schedule]] = defaultdict(list)
        for schedule in self._users:
            if schedule.id not in edited:
                users[schedule.target].append(schedule)
        needs = self._needs_afterwards()
        if not self._force:
            self._declared.refuse_taking_over(self._before)
            schemas = {name: encoded.graph.input_schema for name, encoded in self._published.items()}
            refuse_tightening(needs, self._old_schemas, schemas)
            for name, encoded in self._published.items():
                refuse_rejected_inputs(name, encoded.graph.input_schema, users.get(name, ()))
            for name, path in self._changed_signals.items():
                with _in_file(path):
                    self._check_signal_inputs(name, users.get(name, []))
        pruned = {change["name"] for change in self._pruned}
        scheduled = {name for name, own in users.items() if any(each.kind in WORKFLOW_KINDS for each in own)}
        in_use = with_what_they_need(pruned & (scheduled | self._declared.handled_workflows()), pruned, needs)
        changes = self._changes + schedules.changes + [each for each in self._pruned if each["name"] not in in_use]
        leaving = {edit.before.id for edit in schedules.edits if edit.before and not edit.entry}
        graphs = [*self._published.values(), *self._declared.new_graphs()]
        turns = [
            partial(write_edits, edits, leaving) for edits in in_turns(self._by_file(in_use), lambda edit: edit.rows)
        ]
        return Plan(
            {"changes": changes, "leftOver": self._left_over(), "files": self._folders.paths, "missing": self._missing},
            [*self._folders.turns(graphs, has_new_signals=bool(self._changed_signals)), *turns],
            self._checked_targets,
        )

    def resolve_upstreams(self, tx: Tx) -> None:
        """An upstream may be one that this apply adds."""
        workflows = {name for subject, name in self._rows if subject == "workflow"}
        self._schedules.resolve_upstreams(tx, workflows, _in_file)

    def _needs_afterwards(self) -> list[Need]:
        """What this apply changes needs what its new text says."""
        edits = self._schedules.edits
        changed = {f"workflow {name}" for name in self._published}
        changed.update(f"schedule {edit.before.label}" for edit in edits if edit.before)
        changed.update(f"{subject} {name}" for subject, name in self._declared.writes)
        needs = [*(need for need in self._needs if need.user not in changed), *self._declared.needs()]
        for name, encoded in self._published.items():
            needs += children_of_workflow(name, encoded.graph)
        for edit in edits:
            needs += (Need(each.name, edit.path) for each in upstreams_of(edit.entry.settings if edit.entry else None))
        return needs

    def _by_file(self, in_use: set[str]) -> list[list[Edit]]:
        """Whatever is used is stored before its users, and removed after them."""
        files: defaultdict[str, list[Edit]] = defaultdict(list)
        first: list[Edit] = []
        handlers: list[Edit] = []
        writes = self._declared.writes
        for key, row in sorted(self._rows.items(), key=lambda item: item[1].subject != "signal"):
            if row != self._before.get(key) or key in writes:
                graph = self._published.get(row.name) if row.subject == "workflow" else None
                new = DefinitionEdit(row, graph, write=writes.get(key))
                (first if new.is_for_schedules else handlers if key[0] == "handler" else files[row.source]).append(new)
        for edit in self._schedules.edits:
            files[edit.path].append(edit)
        removed = [row for key, row in self._before.items() if key not in self._rows]
        removed.sort(key=lambda row: (row.subject != "handler", row.subject != "workflow"))
        removals: list[list[Edit]] = [
            [DefinitionEdit(row, None, True, row.name in in_use, writes.get((row.subject, row.name)))]
            for row in removed
        ]
        return [first, *files.values(), handlers, *removals]

    def _renamed_workflows(self) -> Iterator[tuple[AppliedRow, str, str]]:
        """A workflow that is named after its file is renamed with it: one file vanishes, and its text appears."""
        by_text: dict[str | None, list[AppliedRow]] = {}
        for row in self._vanished:
            if graph := self._vanished_graphs.get(row.content):
                by_text.setdefault(graph.source, []).append(row)
        for name, path, text in self._newly_scheduled:
            if alike := by_text.get(text):
                neighbours = (row for row in alike if os.path.dirname(row.source) == os.path.dirname(path))
                old = next(neighbours, alike[0])
                alike.remove(old)
                yield old, name, path

    def _left_over(self) -> list[Definition]:
        if self._request.get("prune"):
            return []
        definitions: list[Any] = [
            {"subject": row.subject, "name": row.name, "source": row.source}
            for key, row in self._before.items()
            if key not in self._defined
        ]
        paths, undefined = self._paths, self._schedules.undefined() + definitions
        return [each for each in undefined if paths.is_under_roots(each["source"]) and not paths.has(each["source"])]

    def _check_signal_inputs(self, signal: str, users: list[Schedule]) -> None:
        for schedule in (each for each in users if each.kind == "signal" and not each.settings.has_templated_input):
            try:
                with_graph(schedule.settings.body, self._kinds)
            except Invalid as error:
                raise Conflict(
                    f"the signal {signal} would reject the input of schedule {schedule.label}: {error.message}\n"
                    "Update the input first, or apply anyway with --force.",
                    code="breaks_schedules",
                ) from None

    def _for_each_file(self, action: Callable[[AppliedFile, str | None], None]) -> None:
        for file in self._request["files"]:
            with _in_file(file["path"]):
                is_elsewhere = self._request.get("remote") or "localPath" in file
                action(file, None if is_elsewhere else os.path.dirname(file["path"]))

    def _define_signals(self, file: AppliedFile, folder: str | None) -> None:
        for signal in file.get("signals", ()):
            name = check_name(signal["name"], "signal name")
            if name in runnable_kinds():
                raise Invalid(f"{name!r} is already a kind of node; give the signal another name")
            checked_json(signal["inputSchema"], what := f"the inputSchema of {name!r}")
            check_value(_SIGNAL_SCHEMA, signal["inputSchema"], what)
            read_signal_settings(signal)
            entries = _entries(signal["schedules"], file["path"])
            declaration = {**signal, "schedules": []}
            if sent := self._folders.for_signals(file):
                declaration[SENT] = sent
            before = self._before.get(("signal", name))
            if before and (python := from_json(before.content).get("python")):
                declaration.setdefault("python", python)
            if self._define("signal", name, file["path"], to_json(declaration), bool(entries)):
                self._changed_signals[name] = file["path"]
            self._targets.append(_Target(file["path"], {"kind": "signal", "target": name, "folder": folder}, entries))

    def _define_workflows(self, file: AppliedFile, folder: str | None) -> None:
        path = file["path"]
        files = self._folders.files_of(file)
        if (declarations := read_declarations(file, self._kinds)) is not None:
            for each in declarations:
                self._define(each.subject, each.name, path, self._declared.add(each, folder, files), False)
        elif "body" in file:
            self._define_workflow(path, file["body"], folder, None, files)
        for broadcast in file.get("broadcasts", ()):
            self._define_workflow(path, broadcast_text(self._signals, broadcast), folder, broadcast, None)

    def _define_workflow(
        self, path: str, text: str, folder: str | None, broadcast: BroadcastDeclaration | None, files: Files | None
    ) -> None:
        filename = os.path.basename(path)
        graph = replace(load_workflow(text, filename, folder, self._kinds, self._stored.file_keys), files=files)
        name = check_name(workflow_name(graph), "workflow name")
        entries = _entries(broadcast["schedules"], path) if broadcast else graph.extensions.get("schedules", [])
        before, encoded = self._before.get(("workflow", name)), encode_graph(graph)
        if entries and not (before and before.scheduled):
            self._newly_scheduled.append((name, path, text))
        if self._define("workflow", name, path, encoded.id, bool(entries)):
            self._published[name] = encoded
        in_text = None if broadcast else graph
        self._targets.append(_Target(path, {"kind": WORKFLOW, "target": name}, entries, graph.input_schema, in_text))

    def _define(self, subject: Subject, name: str, path: str, content: str, scheduled: bool) -> bool:
        """True if its content is not what the last apply saw."""
        if other := self._defined.get((subject, name)):
            raise Conflict(f"the {subject} {name!r} is also defined in {other}; rename one")
        self._defined[subject, name] = path
        before = self._before.get((subject, name))
        if before and not self._force and self._paths.is_another_file(before.source, path):
            raise Conflict(
                f"the {subject} {name!r} belongs to {before.source}; rename one, or take it over with --force"
            )
        is_changed = before is None or before.content != content
        self._rows[subject, name] = AppliedRow(subject, name, path, content, scheduled)
        action: Any = "added" if before is None else "updated" if is_changed else "unchanged"
        self._changes.append({"subject": subject, "name": name, "action": action, "source": path})
        return is_changed

    def _is_covered(self, source: str) -> bool:
        """Whether this apply speaks for what the file `source` once defined."""
        return self._paths.has(source) or self._is_pruned(source)

    def _is_pruned(self, source: str) -> bool:
        return self._request.get("prune", False) and self._paths.is_under_roots(source)

    def _remove(self, subject: Subject) -> list[Change]:
        removed: list[Change] = []
        for key, row in self._before.items():
            if row.subject != subject or key in self._defined:
                continue
            if self._is_pruned(row.source) if subject == "workflow" else self._is_covered(row.source):
                del self._rows[key]
                removed.append({"subject": subject, "name": row.name, "action": "removed", "source": row.source})
            elif row.scheduled and self._is_covered(row.source):
                self._rows[key] = replace(row, scheduled=False)  # its file now defines another
        return removed


@contextmanager
def _in_file(path: str) -> Iterator[None]:
    try:
        yield
    except InvalidFile as error:
        raise InvalidFile(path, error.line, error.cause) from None
    except OnbeatError as error:
        raise type(error)(f"{path}: {error.message}", code=error.code) from None


def _entries(declared: list[dict[str, Any]], path: str) -> list[ScheduleRequest]:
    return check_entries(declared, Place.of(declared, path))
