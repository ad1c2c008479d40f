"""Stored workflows: immutable versions, and a pointer to the published one."""

from collections.abc import Callable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import bindparam, false, select

from onbeat.audit.recording import record_change
from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.core.names import check_name, did_you_mean
from onbeat.storage.memory import cached
from onbeat.storage.sql import among
from onbeat.storage.statements import Insert, Prepared, Update
from onbeat.storage.tables import applied, versions, workflows
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.loading.compile import ExtensionCheck
from onbeat.workflows.stored_graphs import EncodedGraph, encode_graph, load_graph, load_graphs, store_graphs

_EXISTING = workflows.select().where(workflows.c.deleted == false())
_SUMMARIES = (
    _EXISTING.add_columns(versions.c.description, applied.c.source)
    .join(versions, (versions.c.name == workflows.c.name) & (versions.c.version == workflows.c.latest))
    .outerjoin(applied, (applied.c.subject == "workflow") & (applied.c.name == workflows.c.name))
    .order_by(workflows.c.updated_at.desc(), workflows.c.name)
)


class _Latest(NamedTuple):
    name: str
    latest: int
    published: int | None
    graph_id: str | None  # None once the workflow is deleted


_LATEST = Prepared(
    select(workflows.c.name, workflows.c.latest, workflows.c.published, versions.c.graph_id)
    .outerjoin(versions, (versions.c.name == workflows.c.name) & (versions.c.version == workflows.c.latest))
    .where(among(workflows.c.name, "names")),
    _Latest,
)
_PUBLISHED = Prepared(
    select(versions.c.graph_id, versions.c.version)
    .join(workflows, (versions.c.name == workflows.c.name) & (versions.c.version == workflows.c.published))
    .where(workflows.c.name == bindparam("workflow"))
)
_ADD, _CHANGE, _ADD_VERSION = Insert(workflows), Update(workflows), Insert(versions)
_MARK_DELETED = Update(workflows, ["published", "deleted", "updated_at"])
_DELETE_VERSIONS = Prepared(versions.delete().where(among(versions.c.name, "names")))
_content = attrgetter("source", "folder", "files", "steps")


class Program(Struct, frozen=True):
    """A graph that is ready to run, and the version it is, if it is one."""

    graph_id: str
    graph: Graph
    workflow: str | None = None
    version: int | None = None

    @property
    def job(self) -> str:
        return self.workflow or self.graph_id


def split_reference(reference: str) -> tuple[str, int | None]:
    name, pinned, number = reference.partition("@")
    if pinned and not (number.isascii() and number.isdigit() and len(number) < 10):
        raise Invalid(f"{reference[:200]!r} is not a workflow reference: write NAME or NAME@3")
    return check_name(name, "workflow name"), int(number) if pinned else None


@cached
def _resolved(tx: Tx, name: str, number: int | None) -> tuple[str, int]:
    if number is None and (published := tx.first(_PUBLISHED, workflow=check_name(name, "workflow name"))):
        return published[0], published[1]
    stored = tx.service(Workflows)
    workflow = stored.get(tx, name)
    if number is None:
        raise Conflict(
            f"workflow {name!r} has no published version. Store it with --publish, "
            f"or run `onbeat workflow publish {name}@{workflow.latest}`."
        )
    row = stored.version(tx, name, number)
    return row.graph_id, row.version


def _audited(latest: int, published: int | None, graph: Graph) -> dict[str, Any]:
    return {"latest": latest, "published": published, "folder": graph.folder, "body": graph.source}


class Workflows:
    def __init__(self) -> None:
        # Plugins join the transaction, and may refuse it by raising.
        self.on_publish: list[Callable[[Tx, Program, bool], None]] = []  # with `force`
        self.on_delete: list[Callable[[Tx, str], None]] = []
        self.file_keys: dict[str, ExtensionCheck] = {}

    def summaries(self, tx: Tx, limit: int | None = None) -> Sequence[Any]:
        return tx.rows(_SUMMARIES.limit(limit))

    def get(self, tx: Tx, name: str) -> Any:
        if workflow := tx.first(_EXISTING.where(workflows.c.name == check_name(name, "workflow name"))):
            return workflow
        hint = did_you_mean(name, (row.name for row in self.summaries(tx, 1000)))
        raise NotFound(
            f"there is no workflow {name!r}." + (hint or f" Store one: onbeat workflow set {name} FILE --publish")
        )

    def version(self, tx: Tx, name: str, number: int) -> Any:
        latest = self.get(tx, name).latest
        wanted = versions.select().where(versions.c.name == name, versions.c.version == number)
        if 0 < number <= latest and (row := tx.first(wanted)):
            return row
        raise NotFound(
            f"workflow {name!r} has no version {number}; see `onbeat workflow versions {name}`", field="version"
        )

    def resolve(self, tx: Tx, name: str, number: int | None = None) -> Program:
        """The version `number`, or else the published one."""
        graph_id, version = _resolved(tx, name, number)
        return Program(graph_id, load_graph(tx, graph_id), name, version)

    def refuse_if_changed(self, tx: Tx, name: str, seen: int, graph: Graph | None) -> None:
        """`seen` was the latest version when the edit began, or 0 if there was none. `graph` is what it came to."""
        row = tx.first(_LATEST, names=[check_name(name, "workflow name")])
        latest = row.latest if row and row.graph_id else 0
        if latest == seen:
            return
        if row and latest and graph and _content(load_graph(tx, row.graph_id)) == _content(graph):
            return  # storing it undoes nothing, so a request whose reply was lost can be repeated
        if not seen:
            raise Conflict(f"there is already a workflow {name}; choose another name", code="changed", field="name")
        if not (0 < seen < latest and tx.first(versions.select().filter_by(name=name, version=seen))):
            raise Conflict(f"version {seen} of workflow {name} was deleted, or never stored", code="deleted")
        raise Conflict(
            f"workflow {name} has changed since version {seen}: {self.version(tx, name, latest).created_by} stored "
            f"version {latest}. `onbeat workflow diff {name} {seen} {latest}` shows the difference.",
            code="changed",
        )

    def store(self, tx: Tx, name: str, graph: Graph) -> tuple[int, bool]:
        """The version that holds `graph`, and whether it is new."""
        return self.store_many(tx, {check_name(name, "workflow name"): encode_graph(graph)})[name]

    def store_many(
        self, tx: Tx, wanted: Mapping[str, EncodedGraph], *, publish: bool = False
    ) -> dict[str, tuple[int, bool]]:
        """With `publish`, the caller has checked that the workflows' schedules suit them."""
        if not wanted:
            return {}
        store_graphs(tx, wanted.values())
        before = {row.name: row for row in tx.rows(_LATEST, names=list(wanted))}
        newest = load_graphs(tx, [row.graph_id for row in before.values() if row.graph_id])
        stored: dict[str, tuple[int, bool]] = {}
        added, changed, new_versions = [], [], []
        for name, (graph_id, _, graph) in wanted.items():
            row = before.get(name, _Latest(name, 0, None, None))
            old = newest.get(row.graph_id or "")
            is_new = old is None or _content(old) != _content(graph)
            number = row.latest + is_new
            stored[name] = number, is_new
            if is_new:
                description = graph.description and graph.description.replace("\0", "")
                new_versions.append((name, number, graph_id, description, graph.folder, tx.now, tx.actor))
            cells = (number, number if publish else row.published, False, tx.now)
            was = _audited(row.latest, row.published, old) if old else None
            record_change(tx, "workflow", name, was, _audited(number, cells[1], graph), workflow=name)
            if name not in before:
                added.append((name, *cells))
            elif is_new or publish:
                changed.append((*cells, name))
        tx.write_many(_ADD, added)
        tx.write_many(_CHANGE, changed)
        tx.write_many(_ADD_VERSION, new_versions)
        return stored

    def existing(self, tx: Tx, names: list[str]) -> list[str]:
        return [row.name for row in tx.rows(_LATEST, names=names) if row.graph_id] if names else []

    def publish(self, tx: Tx, name: str, number: int, *, force: bool = False) -> None:
        program = self.resolve(tx, name, number)
        for hook in self.on_publish:
            hook(tx, program, force)
        was = {"published": self.get(tx, name).published}
        record_change(tx, "workflow", name, was, {"published": number}, workflow=name)
        tx.put(workflows, name=name, published=number, updated_at=tx.now)

    def delete(self, tx: Tx, name: str) -> None:
        self.get(tx, name)
        self.delete_many(tx, [name])

    def delete_many(self, tx: Tx, names: list[str]) -> None:
        """They must exist."""
        for row in tx.rows(_LATEST, names=names) if names else ():
            was = _audited(row.latest, row.published, load_graph(tx, row.graph_id))
            record_change(tx, "workflow", row.name, was, None, workflow=row.name)
        tx.write_many(_MARK_DELETED, [(None, True, tx.now, name) for name in names])
        if names:
            tx.later(_DELETE_VERSIONS, names=names)
        for name in names:
            for hook in self.on_delete:
                hook(tx, name)
