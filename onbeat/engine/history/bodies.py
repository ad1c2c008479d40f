"""Reads a stored body back: as the API's record, or as a request to edit."""

import os
from typing import Any

from onbeat.api import records
from onbeat.api.requests import RunRequest
from onbeat.core.durations import format_duration
from onbeat.core.errors import Invalid
from onbeat.core.text import read_text
from onbeat.core.values import from_json
from onbeat.engine.runs.body import FIELDS_OF_KIND, KIND_FIELDS, ONE_STEP_KINDS, Body
from onbeat.engine.runs.state import DEFAULT_CAPABILITY
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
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


def body_records(tx: Tx, bodies: list[Body], *, check_files: bool = True) -> list[records.Body]:
    graphs = load_graphs(
        tx, [body.graph_id for body in bodies if body.graph_id and body.kind in ("script", "pipeline")]
    )
    changed = {graph_id for graph_id, graph in graphs.items() if check_files and _differs_on_disk(graph)}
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
            "fileChanged": body.graph_id in changed,
        }
        for body in bodies
    ]


def _differs_on_disk(graph: Graph) -> bool:
    if not (graph.folder and graph.filename):
        return False
    path = os.path.join(graph.folder, graph.filename)
    try:
        return os.path.isfile(path) and read_text(path) != graph.source
    except Invalid:
        return True
