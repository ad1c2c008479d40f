"""Makes the store agree with workflow files and Python apps, in one transaction."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

from onbeat.api.records import Applied, Change, Definition
from onbeat.api.requests import AppliedFile, ApplyRequest, BroadcastDeclaration, RunRequest, ScheduleRequest
from onbeat.core.errors import Conflict, Invalid, InvalidFile, OnbeatError
from onbeat.core.names import check_name
from onbeat.core.places import Place
from onbeat.core.values import from_json, to_json
from onbeat.engine.events.handlers import all_handlers
from onbeat.engine.history.bodies import edited_request
from onbeat.engine.runs.body import compile_body
from onbeat.engine.runs.signals import known_kinds
from onbeat.schedules.sources.file_entries import check_entries
from onbeat.schedules.sources.file_sync import FileSchedules
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.applied_paths import AppliedPaths
from onbeat.server.broadcasts import broadcast_text
from onbeat.storage.tables import applied
from onbeat.storage.transaction import Tx
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.kinds.registry import runnable_kinds
from onbeat.workflows.loading.compile import load_workflow
from onbeat.workflows.stored_graphs import load_graphs, store_graph
from onbeat.workflows.versions import Program, Workflows

Subject = Literal["workflow", "signal"]


def apply(tx: Tx, request: ApplyRequest) -> Applied:
    tx.dry_run = request.get("dryRun", False)
    return _Apply(tx, request).run()


def forget_workflow(tx: Tx, name: str) -> None:
    """A deleted workflow is new to the next apply."""
    tx.write(applied.delete().where(applied.c.subject == "workflow", applied.c.name == name))


class _Apply:
    def __init__(self, tx: Tx, request: ApplyRequest) -> None:
        self._tx = tx
        self._workflows = tx.service(Workflows)
        self._request = request
        self._force = request.get("force", False)
        self._paths = AppliedPaths(request)
        self._before = {(row.subject, row.name): row for row in tx.rows(applied.select())}
        self._defined: dict[tuple[str, str], str] = {}
        self._wanted: list[tuple[str, RunRequest, list[ScheduleRequest]]] = []
        self._kinds: Mapping[str, Kind] = {}  # once this apply's signals are among them
        self._published: list[Program] = []
        self._changed_signals: list[tuple[str, str]] = []
        self._changes: list[Change] = []
        self._newly_scheduled: list[tuple[str, str, str]] = []  # a workflow, its path and its text

    def run(self) -> Applied:
        files = self._request["files"]
        self._for_each(files, self._apply_signals)
        self._remove("signal")
        self._kinds = known_kinds(self._tx)
        self._for_each(files, self._apply_workflows)
        schedules = FileSchedules(self._tx, self._changes)
        for old, new in self._renamed_workflows():
            schedules.rename_workflow(old, new)
            self._tx.put(applied, subject="workflow", name=old, scheduled=False)
        for path, body, entries in self._wanted:
            with _in_file(path):
                schedules.plan(path, body, entries)
        schedules.commit(self._is_covered)
        self._remove("workflow")
        # Checked last, because a file may change its schema and its schedules' input together.
        for program in self._published:
            self._workflows.check_publishing(self._tx, program, force=self._force)
        if not self._force:
            for path, name in self._changed_signals:
                with _in_file(path):
                    self._check_signal_inputs(name)
        return {"changes": self._changes, "leftOver": self._left_over(schedules)}

    def _renamed_workflows(self) -> Iterator[tuple[str, str]]:
        """A workflow that is named after its file is renamed with it: one file vanishes, and its text appears."""
        rows = [
            row
            for key, row in (self._before.items() if self._newly_scheduled else ())
            if row.subject == "workflow" and row.scheduled and key not in self._defined
            if self._paths.has_vanished(row.source)
        ]
        graphs = load_graphs(self._tx, [row.content for row in rows])
        by_text: dict[str | None, list[Any]] = {}
        for row in rows:
            if row.content in graphs:
                by_text.setdefault(graphs[row.content].source, []).append(row)
        for name, path, text in self._newly_scheduled:
            if alike := by_text.get(text):
                neighbours = (row for row in alike if os.path.dirname(row.source) == os.path.dirname(path))
                old = next(neighbours, alike[0])
                alike.remove(old)
                yield old.name, name

    def _left_over(self, schedules: FileSchedules) -> list[Definition]:
        if self._request.get("prune"):
            return []
        undefined = schedules.undefined() + [
            {"subject": row.subject, "name": row.name, "source": row.source}
            for key, row in self._before.items()
            if key not in self._defined
        ]
        paths = self._paths
        return [each for each in undefined if paths.is_under_roots(each["source"]) and not paths.has(each["source"])]

    def _check_signal_inputs(self, signal: str) -> None:
        for schedule in Schedules.of(self._tx).scan(Filter(kind="signal", target=signal)):
            try:
                compile_body(self._tx, edited_request(self._tx, schedule.settings.body, {}))
            except Invalid as error:
                raise Conflict(
                    f"the signal {signal} would reject the input of schedule {schedule.label}: {error.message}\n"
                    "Update the input first, or apply anyway with --force.",
                    code="breaks_schedules",
                ) from None

    def _for_each(self, files: list[AppliedFile], action: Callable[[AppliedFile, str | None], None]) -> None:
        for file in files:
            with _in_file(file["path"]):
                action(file, None if self._request.get("remote") else os.path.dirname(file["path"]))

    def _apply_signals(self, file: AppliedFile, folder: str | None) -> None:
        for signal in file.get("signals", ()):
            name = check_name(signal["name"], "signal name")
            if name in runnable_kinds():
                raise Invalid(f"{name!r} is already a kind of node; give the signal another name")
            entries = _entries(signal["schedules"], file["path"])
            declaration = {**signal, "schedules": []}
            before = self._before.get(("signal", name))
            if before and (python := from_json(before.content).get("python")):
                declaration.setdefault("python", python)
            if self._note("signal", name, file["path"], to_json(declaration), bool(entries)):
                self._changed_signals.append((file["path"], name))
            self._wanted.append((file["path"], {"kind": "signal", "target": name, "folder": folder}, entries))

    def _apply_workflows(self, file: AppliedFile, folder: str | None) -> None:
        path = file["path"]
        if "body" in file:
            self._apply_workflow(path, file["body"], folder, None)
        for broadcast in file.get("broadcasts", ()):
            self._apply_workflow(path, broadcast_text(self._tx, broadcast), folder, broadcast)

    def _apply_workflow(self, path: str, text: str, folder: str | None, broadcast: BroadcastDeclaration | None) -> None:
        tx, filename = self._tx, os.path.basename(path)
        graph = load_workflow(text, filename, folder, self._kinds, self._workflows.file_keys)
        name = check_name(graph.name or os.path.splitext(filename)[0].replace(" ", "-"), "workflow name")
        entries = _entries(broadcast["schedules"], path) if broadcast else graph.extensions.get("schedules", [])
        before = self._before.get(("workflow", name))
        if entries and not (before and before.scheduled):
            self._newly_scheduled.append((name, path, text))
        if self._note("workflow", name, path, store_graph(tx, graph), bool(entries)):
            version, _ = self._workflows.store(tx, name, graph)
            self._workflows.publish(tx, name, version, force=True)
            self._published.append(self._workflows.resolve(tx, name))
        self._wanted.append((path, {"kind": "broadcast-static", "target": name}, entries))

    def _note(self, subject: Subject, name: str, path: str, content: str, scheduled: bool) -> bool:
        """Record a definition. True if its content is not what the last apply saw."""
        if other := self._defined.get((subject, name)):
            raise Conflict(f"the {subject} {name!r} is also defined in {other}; rename one")
        self._defined[subject, name] = path
        before = self._before.get((subject, name))
        if before and not self._force and self._paths.is_another_file(before.source, path):
            raise Conflict(
                f"the {subject} {name!r} belongs to {before.source}; rename one, or take it over with --force"
            )
        is_changed = before is None or before.content != content
        if is_changed or (before and (before.source, before.scheduled) != (path, scheduled)):
            self._tx.put(applied, subject=subject, name=name, source=path, content=content, scheduled=scheduled)
        action: Any = "added" if before is None else "updated" if is_changed else "unchanged"
        self._changes.append({"subject": subject, "name": name, "action": action, "source": path})
        return is_changed

    def _is_covered(self, source: str) -> bool:
        """Whether this apply speaks for what the file `source` once defined."""
        return self._paths.has(source) or self._is_pruned(source)

    def _is_pruned(self, source: str) -> bool:
        return self._request.get("prune", False) and self._paths.is_under_roots(source)

    def _remove(self, subject: Subject) -> None:
        for (kind, name), row in self._before.items():
            if kind != subject or (kind, name) in self._defined:
                continue
            is_gone = self._is_covered(row.source) if subject == "signal" else self._is_pruned(row.source)
            if is_gone:
                self._tx.write(applied.delete().where(applied.c.subject == subject, applied.c.name == name))
                if subject == "workflow":
                    if self._is_in_use(name):
                        continue  # it stays, as a workflow that no file defines
                    self._workflows.delete(self._tx, name)
                self._changes.append({"subject": subject, "name": name, "action": "removed", "source": row.source})
            elif row.scheduled and self._is_covered(row.source):
                self._tx.put(applied, subject=subject, name=name, scheduled=False)  # its file now defines another

    def _is_in_use(self, workflow: str) -> bool:
        handled = any(handler.body.target == workflow for handler in all_handlers(self._tx))
        return handled or any(Schedules.of(self._tx).scan(Filter(target=workflow)))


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
