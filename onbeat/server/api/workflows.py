"""Routes for stored workflows."""

from typing import Annotated, Any

from msgspec.structs import replace
from sqlalchemy import select
from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.clock import to_iso
from onbeat.core.differences import difference
from onbeat.core.errors import Conflict, NotFound, about
from onbeat.core.names import check_name
from onbeat.schedules.sources.needs import (
    needs_of,
    published_schemas,
    refuse_deleting,
    refuse_tightening,
    rejected_inputs,
    rejection,
)
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.server.api.arguments import Query
from onbeat.server.api.base import Routes, caller, reply, system_of, write
from onbeat.server.api.compiling import compile_file
from onbeat.server.api.paging import Cursor, Label, Limit, NameCursor, page, page_by_name
from onbeat.server.api.reading import LARGEST_BATCH
from onbeat.server.api.validating import validate
from onbeat.server.apply import apply
from onbeat.storage.tables import applied, versions
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.stored_graphs import load_graph, load_graphs
from onbeat.workflows.versions import Workflows, split_reference

routes = Routes("workflows")
_HIGHEST = 10**9
_Number = Annotated[int | None, Query(ge=1, le=_HIGHEST)]


def _outline(graph: Graph) -> list[records.GraphStep]:
    return [
        {
            "id": step.id,
            "name": step.name,
            "kind": step.kind,
            "needs": list(step.needs),
            "forEach": step.for_each is not None,
            "polls": step.poll is not None,
            "savesArtifacts": bool(step.artifacts),
        }
        for step in graph.steps
    ]


def _notes(tx: Tx, name: str, graph: Graph) -> list[str]:
    if not (entries := graph.extensions.get("schedules")):
        return []
    last_applied = select(applied.c.content).where(applied.c.subject == "workflow", applied.c.name == name)
    if any(each.extensions.get("schedules") == entries for each in load_graphs(tx, tx.scalars(last_applied)).values()):
        return []
    return [f"its schedules are not activated by storing or publishing it; `onbeat apply {graph.filename}` does that"]


def _version(row: Any, published: int | None) -> records.Version:
    return {
        "name": row.name,
        "version": row.version,
        "published": row.version == published,
        "description": row.description,
        "folder": row.folder,
        "createdAt": to_iso(row.created_at),
        "createdBy": row.created_by,
    }


def _detail(tx: Tx, name: str, number: int | None) -> records.VersionDetail:
    workflows = tx.service(Workflows)
    workflow = workflows.get(tx, name)
    row = workflows.version(tx, name, (workflow.published or workflow.latest) if number is None else number)
    graph = load_graph(tx, row.graph_id)
    return {
        **_version(row, workflow.published),
        "body": graph.source or "",
        "inputSchema": graph.input_schema,
        "steps": _outline(graph),
        "hasFiles": graph.files is not None,
        "notes": _notes(tx, name, graph),
    }


@routes.add("GET", "/workflows", "read", records.Page[records.Workflow])
async def list_workflows(request: Request, q: Label = None, limit: Limit = 100, cursor: NameCursor = None) -> Response:
    """The most recently changed first. `q` is a part of the name or the description, in any letter case."""

    def read(tx: Tx) -> list[records.Workflow]:
        rows = tx.service(Workflows).summaries(tx)
        return [
            {
                "name": row.name,
                "description": row.description,
                "published": row.published,
                "latest": row.latest,
                "source": row.source,
                "updatedAt": to_iso(row.updated_at),
            }
            for row in rows
            if not q or q.casefold() in f"{row.name}\n{row.description or ''}".casefold()
        ]

    return page_by_name(await system_of(request).read(read), "updatedAt", limit, cursor)


@routes.add("PUT", "/workflows/{name}", "admin", records.StoredVersion)
async def set_workflow(request: Request, name: str, fields: requests.WorkflowRequest) -> Response:
    """Stores the next version, unless the newest has this content already."""
    return reply(await _store(request, name, fields))


@routes.add("POST", "/workflows", "admin", records.StoredVersion, 201)
async def post_workflow(request: Request, fields: requests.NamedWorkflowRequest) -> Response:
    """As PUT, with the name among the fields."""
    return reply(await _store(request, fields["name"], fields), 201)


async def _store(request: Request, name: str, fields: requests.WorkflowRequest) -> records.StoredVersion:
    with about("name"):
        check_name(name, "workflow name")
    system, workflows = system_of(request), system_of(request).engine.workflows

    def refuse_if_changed(tx: Tx, graph: Graph | None) -> None:
        if (seen := fields.get("ifLatest")) is not None:
            workflows.refuse_if_changed(tx, name, seen, graph)

    def read_base(tx: Tx) -> Graph | None:
        try:
            return None if (number := fields.get("basedOn")) is None else workflows.resolve(tx, name, number).graph
        except NotFound:
            refuse_if_changed(tx, None)
            raise

    def store(tx: Tx) -> records.StoredVersion:
        refuse_if_changed(tx, graph)
        number, created = workflows.store(tx, name, graph)
        if fields.get("publish"):
            workflows.publish(tx, name, number, force=fields.get("force", False))
        return {**_detail(tx, name, number), "created": created}

    base, file, folder = await system.read(read_base), fields.get("file"), fields.get("folder")
    graph = await compile_file(system, fields["body"], file or (base.filename if base else None), folder)
    if base and not folder:
        graph = replace(graph, folder=base.folder, files=base.files)
    if fields.get("publish") and not fields.get("force"):
        await system.read(lambda tx: refuse_if_changed(tx, graph))  # before anyone is asked whether to force it
        await _refuse_tightening(request, name, graph)
    return await write(request, store)


async def _refuse_tightening(request: Request, name: str, graph: Graph) -> None:
    system, after = system_of(request), {check_name(name, "workflow name"): graph.input_schema}
    if graph.input_schema and (before := await system.read(lambda tx: published_schemas(tx, after))) not in ({}, after):
        needs = await system.read(lambda tx: needs_of(tx, after))
        try:
            await system.engine.slow_work.call(name, refuse_tightening, needs, before, after)
        except Conflict as refusal:
            # `force` also passes over the schedules, which the turn checks, so this refusal names them too.
            users = await system.read(lambda tx: list(Schedules.of(tx).scan(Filter(target=name))))
            reasons = await system.engine.slow_work.call(name, rejected_inputs, name, graph.input_schema, users)
            raise rejection(name, refusal.causes | reasons, refusal.code) from None


@routes.add("GET", "/workflows/{name}", "read", records.VersionDetail)
async def get_workflow(request: Request, name: str) -> Response:
    """`NAME@3` is that version. `NAME` is the published one, or else the latest."""
    return reply(await system_of(request).read(lambda tx: _detail(tx, *split_reference(name))))


@routes.add("POST", "/workflows/{name}/publish", "admin", records.VersionDetail)
async def publish_workflow(request: Request, name: str, fields: requests.PublishRequest) -> Response:
    def publish(tx: Tx) -> records.VersionDetail:
        tx.service(Workflows).publish(tx, name, fields["version"], force=fields.get("force", False))
        return _detail(tx, name, fields["version"])

    if not fields.get("force"):
        program = await system_of(request).read(lambda tx: tx.service(Workflows).resolve(tx, name, fields["version"]))
        await _refuse_tightening(request, name, program.graph)
    return reply(await write(request, publish))


@routes.add("GET", "/workflows/{name}/versions", "read", records.Page[records.Version])
async def list_versions(request: Request, name: str, limit: Limit = 100, cursor: Cursor = None) -> Response:
    def read(tx: Tx) -> list[records.Version]:
        published = tx.service(Workflows).get(tx, name).published
        before = min(int(cursor or _HIGHEST), _HIGHEST)
        query = versions.select().where(versions.c.name == name, versions.c.version < before)
        return [_version(row, published) for row in tx.rows(query.order_by(versions.c.version.desc()).limit(limit + 1))]

    return page(await system_of(request).read(read), limit, lambda version: version["version"])


@routes.add("GET", "/workflows/{name}/diff", "read", records.Diff)
async def diff_versions(request: Request, name: str, old: _Number = None, new: _Number = None) -> Response:
    """By default `new` is the latest version, and `old` the one before `new`."""

    def read(tx: Tx) -> tuple[records.VersionDetail, records.VersionDetail]:
        newer = _detail(tx, name, new or tx.service(Workflows).get(tx, name).latest)
        earlier = select(versions.c.version).where(versions.c.name == name, versions.c.version == newer["version"] - 1)
        return _detail(tx, name, old or tx.scalar(earlier) or newer["version"]), newer

    older, newer = await system_of(request).read(read)
    texts = older["body"], newer["body"], f"{name}@{older['version']}", f"{name}@{newer['version']}"
    diff = await system_of(request).engine.slow_work.call(name, difference, *texts)
    return reply({"old": older["version"], "new": newer["version"], "diff": diff})


@routes.add("DELETE", "/workflows/{name}", "admin")
async def delete_workflow(request: Request, name: str, force: bool = False) -> Response:
    if not force:
        needs = await system_of(request).read(lambda tx: needs_of(tx, [tx.service(Workflows).get(tx, name).name]))
        refuse_deleting(name, needs)
    await write(request, lambda tx: tx.service(Workflows).delete(tx, name))
    return reply()


@routes.add("POST", "/validate", "read", records.Validation)
async def validate_file(request: Request, fields: requests.ValidateRequest) -> Response:
    """Checks a pipeline, a graph or a file of declarations, and stores nothing."""
    graph, errors = await validate(system_of(request), fields)
    if errors:
        return reply({"valid": False, "kind": None, **errors[0], "steps": [], "errors": errors})
    kind, steps = (graph.form, _outline(graph)) if graph else ("declarations", [])
    return reply({"valid": True, "kind": kind, "message": None, "line": None, "steps": steps, "errors": []})


@routes.add("POST", "/apply", "admin", records.Applied, largest=LARGEST_BATCH)
async def apply_files(request: Request, fields: requests.ApplyRequest) -> Response:
    changes = await apply(system_of(request), fields, caller(request).name)
    await system_of(request).file_watcher.look(only_new=True)
    return reply(changes)
