"""Reads a stored body back: as the API's record, or as a request to edit."""

import os
from typing import Any

from msgspec.structs import replace

from onbeat.api import records
from onbeat.api.requests import RunRequest
from onbeat.core.digests import digest
from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid
from onbeat.core.text import read_text
from onbeat.core.values import from_json
from onbeat.engine.runs.body import FIELDS_OF_KIND, KIND_FIELDS, ONE_STEP_KINDS, Body
from onbeat.engine.runs.state import DEFAULT_CAPABILITY
from onbeat.storage.transaction import Tx
from onbeat.workflows.stored_graphs import load_graphs


def edited_request(tx: Tx, body: Body, patch: RunRequest) -> RunRequest:
    """The request that made `body`, with `patch` laid over it. A new target sheds what no longer applies."""
    record: dict[str, Any] = dict(body_records(tx, [body], check_files=False)[0])
    kind = patch.get("kind") or body.kind
    for field in KIND_FIELDS:
        is_for_old_target = field in ("version", "config") and patch.get("target", body.target) != body.target
        if field not in FIELDS_OF_KIND[kind] or is_for_old_target:
            record[field] = None
    if body.kind in ONE_STEP_KINDS and kind not in ONE_STEP_KINDS:
        record["env"] = None  # it would now override a file's own
    if FIELDS_OF_KIND[kind][0] != FIELDS_OF_KIND[body.kind][0]:
        record["target"] = None
    return {**record, **patch, "kind": kind}  # type: ignore[typeddict-item]


def noting_file(edited: Body, before: Body, patch: RunRequest) -> Body:
    """When the stored text is edited, its file differs from it, but has not changed."""
    if (text := patch.get("body")) is None:
        is_same_file = (edited.folder, edited.target) == (before.folder, before.target)
        return replace(edited, file_at_edit=before.file_at_edit if is_same_file else None)
    return replace(edited, file_at_edit=_file_if_different(edited.folder, edited.target, text))


def body_records(tx: Tx, bodies: list[Body], *, check_files: bool = True) -> list[records.Body]:
    graphs = load_graphs(
        tx, [body.graph_id for body in bodies if body.graph_id and body.kind in ("script", "pipeline")]
    )
    differing = {
        graph_id: _file_if_different(graph.folder, graph.filename, graph.source)
        for graph_id, graph in graphs.items()
        if check_files
    }
    return [
        {
            "kind": body.kind,
            "target": body.target,
            "version": body.version,
            "body": graphs[body.graph_id].source if body.graph_id in graphs else None,
            "folder": body.folder,
            "config": body.config,
            "input": from_json(body.input),
            "tags": list(body.tags),
            "requires": body.requires or DEFAULT_CAPABILITY,
            "priority": body.priority,
            "env": body.options.env,
            "cwd": body.options.cwd,
            "python": body.options.python,
            "timeout": format_duration(body.options.timeout_ms) if body.options.timeout_ms else None,
            "retries": body.options.retries,
            "fileChanged": differing.get(body.graph_id or "") not in (None, body.file_at_edit),
        }
        for body in bodies
    ]


def _file_if_different(folder: str | None, filename: str | None, stored: str | None) -> str | None:
    """A digest of the file on disk, unless it is missing or has the stored text."""
    if not (folder and filename and os.path.isfile(path := os.path.join(folder, filename))):
        return None
    try:
        return None if (text := read_text(path)) == stored else digest(text, size=8)
    except Invalid:
        return "unreadable"
