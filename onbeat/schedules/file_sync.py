"""Keeps file-defined schedules in step with their files. Ids, deadlines and pauses survive."""

from collections.abc import Callable
from hashlib import blake2b
from typing import Any

from onbeat.core.values import canonical_json, from_json, to_json
from onbeat.schedules import commands
from onbeat.schedules.desk import Desk
from onbeat.schedules.model import Schedule
from onbeat.schedules.settings import read_cadence, read_settings
from onbeat.schedules.store import Filter
from onbeat.sdk.records import Change
from onbeat.sdk.requests import RunRequest, ScheduleRequest


class FileSchedules:
    """A schedule's `source_key` is its identity (kind, target and entry name), and a hash of its entry."""

    def __init__(self, desk: Desk, author: str, changes: list[Change]) -> None:
        self._desk = desk
        self._author = author
        self._changes = changes
        self._synced_targets: set[tuple[Any, ...]] = set()
        self._unclaimed: dict[tuple[Any, ...], Schedule] = {
            tuple(from_json(schedule.source_key or "")[:-1]): schedule
            for schedule in desk.roster.scan(Filter(source="/"))
        }

    def sync(self, path: str, body: RunRequest, entries: list[ScheduleRequest]) -> None:
        desk, target = self._desk, body["target"] or ""
        self._synced_targets.add((body["kind"], target))
        desk.roster.look_up_names([entry.get("name") or target for entry in entries])
        for entry in entries:
            request: Any = {**entry, **body}
            identity = (body["kind"], target, entry.get("name"))
            key = to_json([*identity, blake2b(canonical_json(request), digest_size=12).hexdigest()])
            schedule = self._unclaimed.pop(identity, None)
            if schedule and (schedule.source, schedule.source_key) == (path, key):
                self._note(schedule, "unchanged")
                continue
            # As of the epoch: an entry that has run out is stored paused, and does not fail the apply.
            cadence = read_cadence(request, 0, schedule.settings.cadence if schedule else None)
            settings = read_settings(request, desk.engine.bodies.compile(desk.tx, request), cadence)
            action = "updated" if schedule else "added"
            if schedule:
                commands.reconfigure(desk, schedule, schedule.name, settings)
            else:
                schedule = commands.add(desk, self._free_name(target, entry.get("name")), settings, self._author)
            schedule.source, schedule.source_key = path, key
            self._note(schedule, action)

    def remove_the_rest(self, is_covered: Callable[[str], bool]) -> None:
        for identity, schedule in self._unclaimed.items():
            if identity[:2] in self._synced_targets or is_covered(schedule.source or ""):
                commands.delete(self._desk, schedule)
                self._note(schedule, "removed")

    def _free_name(self, target: str, name: str | None) -> str | None:
        """Names are unique everywhere, but two workflows may each call an entry `nightly`."""
        choices = (name, f"{target}.{name}") if name else (target,)
        return next((choice for choice in choices if self._desk.roster.named(choice) is None), None)

    def _note(self, schedule: Schedule, action: Any) -> None:
        self._changes.append(
            {"subject": "schedule", "name": schedule.label, "action": action, "source": schedule.source or ""}
        )
