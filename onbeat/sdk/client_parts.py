"""The parts of `Client`: its `schedules`, `runs`, `workflows` and so on."""

from __future__ import annotations

import builtins
import string
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from onbeat.sdk.resource import Resource
from onbeat.sdk.run_contents import RunContents
from onbeat.sdk.transport import segment

if TYPE_CHECKING:
    from typing import Unpack

    from onbeat.api import records, requests

# mypy: disable-error-code="no-any-return"

_LONGEST_POLL_SECONDS = 30.0


def _once(key: str | None) -> dict[str, str] | None:
    """Printable ASCII goes as it is, so that a key means the same here as from any other program."""
    return {"Idempotency-Key": quote(key, safe=string.punctuation + " ", errors="backslashreplace")} if key else None


class Schedules(Resource):
    """`schedule` is an id, a name, or a unique prefix of an id."""

    def create(
        self, *, idempotency_key: str | None = None, **fields: Unpack[requests.ScheduleRequest]
    ) -> records.Schedule:
        return self._call("POST", "/schedules", fields, headers=_once(idempotency_key))

    def set(self, name: str, /, **fields: Unpack[requests.ScheduleEdit]) -> records.Schedule:
        """Create it, or replace all its settings. Its id and its pause stay."""
        return self._call("PUT", f"/schedules/{segment(name)}", fields)

    def create_many(self, batch: Sequence[requests.ScheduleRequest]) -> builtins.list[records.Schedule | records.Error]:
        """In one transaction. Each result is the record, which has an `id`, or why it was refused."""
        return self._call("POST", "/schedules/batch", batch)

    def get(self, schedule: str) -> records.Schedule:
        return self._call("GET", f"/schedules/{segment(schedule)}")

    def update(self, schedule: str, **fields: Unpack[requests.ScheduleEdit]) -> records.Schedule:
        """With the `revision` of a record, it is refused if the schedule has been edited since."""
        return self._call("PATCH", f"/schedules/{segment(schedule)}", fields)

    def delete(self, schedule: str) -> None:
        self._call("DELETE", f"/schedules/{segment(schedule)}")

    def pause(
        self,
        schedule: str | None = None,
        *,
        tag: str | None = None,
        reason: str | None = None,
        until: str | None = None,
    ) -> builtins.list[records.Schedule]:
        request = {"schedule": schedule, "tag": tag, "reason": reason, "until": until}
        return self._call("POST", "/schedules/pause", request)

    def skip(self, schedule: str, *, n: int = 1, reason: str | None = None) -> records.Schedule:
        return self._call("POST", f"/schedules/{segment(schedule)}/skip", {"n": n, "reason": reason})

    def upcoming(self, *, within: str = "24h", tag: str | None = None, limit: int = 1_000) -> records.Upcoming:
        return self._call("GET", "/upcoming", within=within, tag=tag, limit=limit)

    def resume(
        self, schedule: str | None = None, *, tag: str | None = None, drop_held: bool = False
    ) -> builtins.list[records.Schedule]:
        """By tag, one that cannot resume is returned still paused."""
        return self._call("POST", "/schedules/resume", {"schedule": schedule, "tag": tag, "dropHeld": drop_held})

    def run(self, schedule: str, *, alongside: bool = False, event: dict[str, Any] | None = None) -> records.RunDetail:
        return self._call("POST", f"/schedules/{segment(schedule)}/run", {"alongside": alongside, "event": event})

    def history(self, schedule: str, *, limit: int | None = 100) -> builtins.list[records.Tick]:
        return self._all(f"/schedules/{segment(schedule)}/ticks", limit)

    def preview(self, schedule: str | None = None, **fields: Unpack[requests.CadencePreviewRequest]) -> records.Preview:
        """Of the cadence in `fields`, or of a stored schedule as an update of those fields would leave it."""
        return self._call("POST", f"/schedules/{segment(schedule)}/preview" if schedule else "/preview", fields)

    def backfill(
        self,
        schedule: str,
        start: str,
        end: str,
        *,
        max_parallel: int = 1,
        rerun: bool = False,
        dry_run: bool = False,
        force: bool = False,
    ) -> records.Backfill:
        request = {"from": start, "to": end, "maxParallel": max_parallel, "dryRun": dry_run, "force": force}
        return self._call("POST", f"/schedules/{segment(schedule)}/backfill", {**request, "rerun": rerun})

    def backfill_progress(self, backfill_id: str) -> records.Backfill:
        return self._call("GET", f"/backfills/{segment(backfill_id)}")

    def import_crontab(self, **fields: Unpack[requests.ImportRequest]) -> records.CrontabImport:
        return self._call("POST", "/schedules/import", fields)

    def list(
        self,
        *,
        kind: records.Kind | None = None,
        enabled: bool | None = None,
        due: bool | None = None,
        tag: str | None = None,
        search: str | None = None,
        workflow: str | None = None,
        limit: int | None = None,
    ) -> builtins.list[records.Schedule]:
        return self._all("/schedules", limit, kind=kind, enabled=enabled, due=due, tag=tag, q=search, workflow=workflow)


class Runs(RunContents):
    """`run` is an id, or a unique prefix of one."""

    def start(
        self, *, idempotency_key: str | None = None, **fields: Unpack[requests.StartRequest]
    ) -> records.RunDetail:
        return self._call("POST", "/runs", fields, headers=_once(idempotency_key))

    def start_many(
        self, batch: Sequence[requests.StartRequest], *, idempotency_key: str | None = None
    ) -> builtins.list[records.Run | records.Error]:
        """In one transaction. Each result is the record, which has an `id`, or why it was refused."""
        return self._call("POST", "/runs/batch", batch, headers=_once(idempotency_key))

    def get(self, run: str, *, value_limit: int | None = None) -> records.RunDetail:
        """A step's output of more than `value_limit` characters gives way to a note."""
        return self._call("GET", f"/runs/{segment(run)}", valueLimit=value_limit)

    def wait(self, run: str, timeout: float | None = None, *, value_limit: int | None = None) -> records.RunDetail:
        """The run once it has ended, or as it stands after `timeout` seconds."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while True:
            left = max(0.0, min(deadline - time.monotonic(), _LONGEST_POLL_SECONDS))
            record = self._call("GET", f"/runs/{segment(run)}", wait=f"{left:.3f}", valueLimit=value_limit)
            if record["finishedAt"] or time.monotonic() >= deadline:
                return record

    def cancel(self, run: str) -> records.RunDetail:
        return self._call("POST", f"/runs/{segment(run)}/cancel")

    def approve(self, run: str, **fields: Unpack[requests.AnswerRequest]) -> records.RunDetail:
        return self._call("POST", f"/runs/{segment(run)}/approve", fields)

    def reject(self, run: str, **fields: Unpack[requests.RejectRequest]) -> records.RunDetail:
        return self._call("POST", f"/runs/{segment(run)}/reject", fields)

    def cancel_many(
        self,
        ids: Sequence[str] | None = None,
        *,
        tags: Sequence[str] = (),
        status: records.RunStatus | None = None,
        workflow: str | None = None,
        dry_run: bool = False,
    ) -> records.Cancelled:
        """These runs, or else all that match the filters. Those that have ended are passed over."""
        request = {"ids": ids, "tags": tags, "status": status, "workflow": workflow, "dryRun": dry_run}
        return self._call("POST", "/runs/cancel", request)

    def retry(
        self, run: str, *, from_step: str | Sequence[str] | None = None, latest: bool = False
    ) -> records.RunDetail:
        """`from_step` runs again with all that follows it, as does what the published version changed if `latest`."""
        return self._call("POST", f"/runs/{segment(run)}/retry", {"from": from_step, "latest": latest})

    def list(
        self,
        *,
        tags: Sequence[str] = (),
        status: records.RunStatus | None = None,
        workflow: str | None = None,
        waiting: bool = False,
        search: str | None = None,
        limit: int | None = 100,
        value_limit: int | None = None,
    ) -> builtins.list[records.Run]:
        filters = {"tag": tags, "status": status, "workflow": workflow, "waiting": waiting or None, "q": search}
        return self._all("/runs", limit, valueLimit=value_limit, **filters)


class Workflows(Resource):
    def set(self, name: str, **fields: Unpack[requests.WorkflowRequest]) -> records.StoredVersion:
        return self._call("PUT", f"/workflows/{segment(name)}", fields)

    def publish(self, name: str, version: int, *, force: bool = False) -> records.VersionDetail:
        return self._call("POST", f"/workflows/{segment(name)}/publish", {"version": version, "force": force})

    def get(self, reference: str) -> records.VersionDetail:
        """`NAME@3`, or for `NAME` the published version, or else the latest."""
        return self._call("GET", f"/workflows/{segment(reference)}")

    def versions(self, name: str) -> builtins.list[records.Version]:
        return self._all(f"/workflows/{segment(name)}/versions", None)

    def diff(self, name: str, old: int | None = None, new: int | None = None) -> records.Diff:
        """By default, from the version before the latest to the latest."""
        return self._call("GET", f"/workflows/{segment(name)}/diff", old=old, new=new)

    def delete(self, name: str, *, force: bool = False) -> None:
        self._call("DELETE", f"/workflows/{segment(name)}", force=force or None)

    def validate(self, body: str, file: str | None = None, **fields: Any) -> records.Validation:
        return self._call("POST", "/validate", {"body": body, "file": file, **fields})

    def list(self, *, search: str | None = None) -> builtins.list[records.Workflow]:
        return self._all("/workflows", None, q=search)


class Handlers(Resource):
    def set(self, name: str, **fields: Unpack[requests.HandlerRequest]) -> records.Handler:
        return self._call("PUT", f"/handlers/{segment(name)}", fields)

    def get(self, name: str) -> records.Handler:
        return self._call("GET", f"/handlers/{segment(name)}")

    def test(self, name: str) -> records.RunDetail:
        return self._call("POST", f"/handlers/{segment(name)}/test")

    def delete(self, name: str) -> None:
        self._call("DELETE", f"/handlers/{segment(name)}")

    def list(self) -> builtins.list[records.Handler]:
        return self._all("/handlers", None)


class Calendars(Resource):
    def set(self, name: str, body: str, *, file: str | None = None) -> records.CalendarDetail:
        """`body` is the text of an .ics or YAML file."""
        return self._call("PUT", f"/calendars/{segment(name)}", {"body": body, "file": file})

    def get(self, name: str) -> records.CalendarDetail:
        return self._call("GET", f"/calendars/{segment(name)}")

    def delete(self, name: str) -> None:
        self._call("DELETE", f"/calendars/{segment(name)}")

    def list(self) -> builtins.list[records.Calendar]:
        return self._all("/calendars", None)


class Secrets(Resource):
    def set(self, name: str, value: str) -> records.Secret:
        return self._call("PUT", f"/secrets/{segment(name)}", {"value": value})

    def delete(self, name: str, *, unmask: bool = False) -> None:
        self._call("DELETE", f"/secrets/{segment(name)}", unmask=unmask or None)

    def list(self) -> builtins.list[records.Secret]:
        return self._all("/secrets", None)


class Vars(Resource):
    def set(self, name: str, value: str) -> records.Var:
        return self._call("PUT", f"/vars/{segment(name)}", {"value": value})

    def delete(self, name: str) -> None:
        self._call("DELETE", f"/vars/{segment(name)}")

    def list(self) -> builtins.list[records.Var]:
        return self._all("/vars", None)


class Keys(Resource):
    def create(self, name: str, scope: records.Scope, *, only: Sequence[str] | None = None) -> records.NewKey:
        """With `only`, it may start and schedule just those workflows and signals, and sees only what it made."""
        return self._call("POST", "/keys", {"name": name, "scope": scope, "only": only})

    def revoke(self, name: str) -> None:
        self._call("DELETE", f"/keys/{segment(name)}")

    def list(self) -> builtins.list[records.Key]:
        return self._all("/keys", None)


class Audit(Resource):
    def list(
        self,
        *,
        schedule: str | None = None,
        workflow: str | None = None,
        subject: records.AuditSubject | None = None,
        name: str | None = None,
        by: str | None = None,
        since: str | None = None,
        limit: int | None = 100,
    ) -> builtins.list[records.AuditEntry]:
        """Newest first. `since` is a duration, and `by` a part of who did it."""
        return self._all(
            "/audit", limit, schedule=schedule, workflow=workflow, subject=subject, name=name, by=by, since=since
        )
