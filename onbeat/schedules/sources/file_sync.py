"""Keeps file-defined schedules in step with their files. Ids, deadlines and pauses survive."""

from collections.abc import Callable
from typing import Any, NamedTuple

from onbeat.api.records import Change, Definition
from onbeat.api.requests import RunRequest, ScheduleRequest
from onbeat.core.digests import digest
from onbeat.core.values import from_json, to_json
from onbeat.engine.runs.body import compile_body
from onbeat.schedules import commands
from onbeat.schedules.cadence import read_cadence
from onbeat.schedules.model import Schedule, Settings
from onbeat.schedules.settings import read_settings
from onbeat.schedules.state import ScheduleStates
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.transaction import Tx

_WORKFLOW = "broadcast-static"


class _Entry(NamedTuple):
    path: str
    key: str
    names: tuple[str, ...]  # it takes the first that is free: two workflows may each call an entry `nightly`
    settings: Settings


class FileSchedules:
    """A schedule's `source_key` is its identity (kind, target and entry name), and a hash of its entry."""

    def __init__(self, tx: Tx, changes: list[Change]) -> None:
        self._tx = tx
        self._changes = changes
        self._targets: set[tuple[Any, ...]] = set()
        self._renamed: dict[str, str] = {}
        self._new: list[_Entry] = []
        self._edited: list[tuple[Schedule, _Entry]] = []
        self._unclaimed: dict[tuple[Any, ...], Schedule] = {
            tuple(from_json(schedule.source_key or "")[:-1]): schedule
            for schedule in Schedules.of(tx).scan(Filter(source="/"))
        }

    def rename_workflow(self, old: str, new: str) -> None:
        """Before `plan`: the entries of `new` take over the schedules of `old`."""
        self._renamed[new] = old
        self._targets.add((_WORKFLOW, old))

    def undefined(self) -> list[Definition]:
        """After `commit`: the schedules that stay, though no entry of this apply is theirs."""
        return [
            {"subject": "schedule", "name": schedule.label, "source": schedule.source or ""}
            for schedule in Schedules.of(self._tx).get(schedule.id for schedule in self._unclaimed.values()).values()
        ]

    def plan(self, path: str, body: RunRequest, entries: list[ScheduleRequest]) -> None:
        """Check the entries that a file has for one workflow or signal."""
        tx, target = self._tx, body["target"] or ""
        self._targets.add((body["kind"], target))
        for fields in entries:
            request: Any = {**fields, **body}
            name = fields.get("name")
            identity = (body["kind"], target, name)
            key = to_json([*identity, digest(request, size=12)])
            schedule = self._unclaimed.pop(identity, None)
            if schedule is None and body["kind"] == _WORKFLOW and target in self._renamed:
                schedule = self._unclaimed.pop((_WORKFLOW, self._renamed[target], name), None)
            if schedule and (schedule.source, schedule.source_key) == (path, key):
                self._note(schedule, "unchanged")
                continue
            # As of the epoch: an entry that has run out is stored paused, and does not fail the apply.
            cadence = read_cadence(request, 0, schedule.settings.cadence if schedule else None)
            settings = read_settings(request, compile_body(tx, request), cadence)
            entry = _Entry(path, key, (name, f"{target}.{name}") if name else (target,), settings)
            if schedule:
                self._edited.append((schedule, entry))
            else:
                self._new.append(entry)

    def commit(self, is_covered: Callable[[str], bool]) -> None:
        """Removals come first, because they free names."""
        tx = self._tx
        gone = [
            schedule
            for identity, schedule in self._unclaimed.items()
            if identity[:2] in self._targets or is_covered(schedule.source or "")
        ]
        edited = [schedule for schedule, _ in self._edited]
        ScheduleStates.of(tx).load([schedule.id for schedule in (*gone, *edited)])
        Schedules.of(tx).look_up_names([name for entry in self._new for name in entry.names])
        Schedules.of(tx).look_up_names([schedule.name for schedule in edited if schedule.name])
        for schedule in gone:
            commands.delete(tx, schedule)
            self._note(schedule, "removed")
        retimed = [schedule for schedule, entry in self._edited if schedule.settings.cadence != entry.settings.cadence]
        commands.decide_before_edit(tx, retimed)
        for schedule, entry in self._edited:
            name = schedule.name
            if schedule.target != entry.settings.body.target and name not in entry.names:
                name = self._free_name(entry) or name
            commands.reconfigure(tx, schedule, name, entry.settings)
            schedule.source, schedule.source_key = entry.path, entry.key
            self._note(schedule, "updated")
        for entry in self._new:
            schedule = commands.add(tx, self._free_name(entry), entry.settings)
            schedule.source, schedule.source_key = entry.path, entry.key
            self._note(schedule, "added")

    def _free_name(self, entry: _Entry) -> str | None:
        return next((name for name in entry.names if Schedules.of(self._tx).named(name) is None), None)

    def _note(self, schedule: Schedule, action: Any) -> None:
        self._changes.append(
            {"subject": "schedule", "name": schedule.label, "action": action, "source": schedule.source or ""}
        )
