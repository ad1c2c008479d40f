"""Puts what a transaction does to schedules in the audit log: one entry for each schedule and request."""

from typing import Any, NamedTuple

from msgspec import Struct

from onbeat.api.records import AuditAction
from onbeat.audit.recording import Author, Values, record, record_change
from onbeat.core.clock import to_iso
from onbeat.engine.history.bodies import body_records
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.schedules.model import Schedule, decode_settings
from onbeat.schedules.settings import setting_fields
from onbeat.storage.transaction import Part, Tx


class _Snapshot(NamedTuple):
    settings_json: str
    standing: dict[str, Any]


class _Edit(Struct):
    schedule: Schedule
    author: Author
    request: int
    before: _Snapshot | None
    after: _Snapshot | None = None
    label: str = ""
    is_deleted: bool = False

    def close(self) -> None:
        self.after, self.label = None if self.is_deleted else _snapshot(self.schedule), self.schedule.label

    @property
    def differing_settings(self) -> list[str]:
        """Settings that stay are not read: a schedule may be paused because they cannot be."""
        if self.before and self.after and self.before.settings_json == self.after.settings_json:
            return []
        return [each.settings_json for each in (self.before, self.after) if each]


class ScheduleAudit(Part):
    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self._edits: list[_Edit] = []
        self._open: dict[str, _Edit] = {}

    def note(self, schedule: Schedule, *, is_new: bool = False, is_deleted: bool = False) -> None:
        """Call it before each change."""
        tx, edit = self.tx, self._open.get(schedule.id)
        if edit is None or edit.request != tx.request_number:
            if edit:
                edit.close()
            if not self._edits:
                tx.before_commit.append(self._record)
            edit = _Edit(schedule, Author.of(tx), tx.request_number, None if is_new else _snapshot(schedule))
            self._open[schedule.id] = edit
            self._edits.append(edit)
        edit.is_deleted |= is_deleted

    def _record(self) -> None:
        for edit in self._open.values():
            edit.close()
        edits, self._edits, self._open = self._edits, [], {}
        fields = _fields_of(self.tx, list({each for edit in edits for each in edit.differing_settings}))
        for edit in edits:
            shown = fields if edit.differing_settings else {}
            before, after = (
                each and {**each.standing, **shown.get(each.settings_json, {})} for each in (edit.before, edit.after)
            )
            record_change(self.tx, "schedule", edit.label, before, after, author=edit.author, **_about(edit.schedule))


def record_action(tx: Tx, schedule: Schedule, action: AuditAction, after: Values, before: Values | None = None) -> None:
    """For what is done to a schedule without changing its row."""
    record(tx, "schedule", schedule.label, action, before, after, **_about(schedule))


def _about(schedule: Schedule) -> dict[str, Any]:
    return {"schedule_id": schedule.id, "workflow": schedule.target if schedule.kind in WORKFLOW_KINDS else None}


def _snapshot(schedule: Schedule) -> _Snapshot:
    standing = {
        "name": schedule.name,
        "enabled": schedule.enabled,
        "pausedReason": schedule.paused_reason,
        "pausedUntil": to_iso(schedule.paused_until),
        "source": schedule.file,
    }
    return _Snapshot(schedule.settings_json, standing)


def _fields_of(tx: Tx, documents: list[str]) -> dict[str, dict[str, Any]]:
    """Each document of settings as the API spells it."""
    all_settings = list(map(decode_settings, documents))
    bodies = body_records(tx, [settings.body for settings in all_settings], check_files=False)
    return {
        document: {**body, "fileChanged": None, **setting_fields(settings)}
        for document, settings, body in zip(documents, all_settings, bodies, strict=True)
    }
