"""Parts of records in words."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from onbeat.api import records
from onbeat.cli.output import pretty_json
from onbeat.core.clock import SECOND, SystemClock, from_iso, to_datetime
from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid
from onbeat.core.values import to_json

_now = SystemClock().now


def relative(time: str | None) -> str | None:
    """`in 4m`, or `3h20m ago`."""
    if time is None:
        return None
    seconds = round((from_iso(time) - _now()) / SECOND)
    span = format_duration(abs(seconds) * SECOND, parts=2)
    return "now" if seconds == 0 else f"in {span}" if seconds > 0 else f"{span} ago"


def wall_time(time: str, zone: str | None) -> str:
    """As a clock in `zone` shows it, or else this machine's."""
    from onbeat.core.zones import load_zone

    return f"{to_datetime(from_iso(time)).astimezone(load_zone(zone) if zone else None):%a %Y-%m-%d %H:%M:%S %Z}"


def took(work: Mapping[str, Any]) -> str | None:
    """How long a run or a step took, or has taken so far."""
    if not work["startedAt"]:
        return None
    elapsed = max(0, (from_iso(work["finishedAt"]) if work["finishedAt"] else _now()) - from_iso(work["startedAt"]))
    return f"{elapsed / SECOND:.1f}s" if SECOND <= elapsed < 60 * SECOND else format_duration(elapsed, parts=2)


def clipped(text: str | None, length: int = 200) -> str | None:
    return text if text is None or len(text) <= length else text[: length - 3] + "..."


def as_json(value: Any) -> str | None:
    return None if value in (None, {}) else clipped(to_json(value), 500)


def versioned(name: str | None, version: int | None) -> str:
    return f"{name}@{version}" if version else name or ""


def reference(schedule: records.Schedule | records.FailingSchedule) -> str:
    """What to type in a command to mean this schedule."""
    name = schedule["name"]
    return shlex.quote(name) if name and not name.startswith("-") else schedule["id"]


def file_of(body: records.Body) -> str:
    return os.path.join(body["folder"] or "", body["target"] or "")


def stored_text(body: records.Body) -> str:
    """The file, or a node's config: what `update` takes back after an edit."""
    if body["body"] is not None:
        return body["body"]
    if body["kind"] in ("node", "signal"):
        return pretty_json(body["config"] or {})
    workflow = versioned(body["target"], body["version"])
    raise Invalid(f"this runs a workflow, and stores no file; see `onbeat workflow get {workflow} --body`")


def body_fields(body: records.Body) -> dict[str, object]:
    is_file = body["body"] is not None
    is_workflow = not is_file and body["kind"] not in ("node", "signal")
    target = file_of(body) if is_file else versioned(body["target"], body["version"])
    floats = " (whichever version is published)" if is_workflow and not body["version"] else ""
    return {
        "Runs": f"{'workflow' if is_workflow else body['kind']} {target}{floats}",
        "Config": as_json(body["config"]),
        "Input": as_json(body["input"]),
        "Env": as_json(body["env"]),
        "Folder": body["cwd"] or (None if is_file else body["folder"]),
        "Python": body["python"],
        "Timeout": body["timeout"],
        "Retries": body["retries"],
        "Requires": body["requires"],
        "Priority": body["priority"],
        "Tags": ", ".join(body["tags"]),
    }
