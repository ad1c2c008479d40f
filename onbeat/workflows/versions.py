"""Stored workflows: immutable versions, and a pointer to the published one."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import false, select

from onbeat.core.errors import Conflict, Invalid, NotFound
from onbeat.core.names import check_name, did_you_mean
from onbeat.storage.memory import cached
from onbeat.storage.tables import applied, versions, workflows
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.loading.compile import ExtensionCheck
from onbeat.workflows.stored_graphs import load_graph, store_graph

_EXISTING = workflows.select().where(workflows.c.deleted == false())
_SUMMARIES = (
    _EXISTING.add_columns(versions.c.description, applied.c.source)
    .join(versions, (versions.c.name == workflows.c.name) & (versions.c.version == workflows.c.latest))
    .outerjoin(applied, (applied.c.subject == "workflow") & (applied.c.name == workflows.c.name))
    .order_by(workflows.c.updated_at.desc(), workflows.c.name)
)


class Program(Struct, frozen=True):
    """A graph that is ready to run, and the version it is, if it is one."""

    graph_id: str
    graph: Graph
    workflow: str | None = None
    version: int | None = None


def split_reference(reference: str) -> tuple[str, int | None]:
    name, pinned, number = reference.partition("@")
    if pinned and not (number.isascii() and number.isdigit() and len(number) < 10):
        raise Invalid(f"{reference[:200]!r} is not a workflow reference: write NAME or NAME@3")
    return check_name(name, "workflow name"), int(number) if pinned else None


@cached
def _resolved(tx: Tx, name: str, number: int | None) -> tuple[str, int]:
    stored = tx.service(Workflows)
    workflow = stored.get(tx, name)
    if number is None and workflow.published is None:
        raise Conflict(
            f"workflow {name!r} has no published version. Store it with --publish, "
            f"or run `onbeat workflow publish {name}@{workflow.latest}`."
        )
    row = stored.version(tx, name, workflow.published if number is None else number)
    return row.graph_id, row.version


class Workflows:
    def __init__(self) -> None:
        # Plugins join the transaction, and may refuse it by raising.
        self.on_publish: list[Callable[[Tx, Program, bool], None]] = []  # with `force`
        self.on_delete: list[Callable[[Tx, str], None]] = []
        self.file_keys: dict[str, ExtensionCheck] = {}

    def summaries(self, tx: Tx, start: int, limit: int) -> Sequence[Any]:
        return tx.rows(_SUMMARIES.offset(start).limit(limit))

    def get(self, tx: Tx, name: str) -> Any:
        if workflow := tx.first(_EXISTING.where(workflows.c.name == check_name(name, "workflow name"))):
            return workflow
        hint = did_you_mean(name, (row.name for row in self.summaries(tx, 0, 1000)))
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

    def store(self, tx: Tx, name: str, graph: Graph) -> tuple[int, bool]:
        """The version that holds `graph`, and whether it is new."""
        check_name(name, "workflow name")
        before = tx.first(select(workflows).where(workflows.c.name == name))
        if before and not before.deleted:
            newest = self.resolve(tx, name, before.latest).graph
            if (newest.source, newest.folder, newest.steps) == (graph.source, graph.folder, graph.steps):
                return before.latest, False
        number = before.latest + 1 if before else 1
        tx.put(workflows, name=name, latest=number, deleted=False, updated_at=tx.now)
        tx.write(
            versions.insert(),
            name=name,
            version=number,
            graph_id=store_graph(tx, graph),
            description=None if graph.description is None else graph.description.replace("\0", ""),
            folder=graph.folder,
            created_at=tx.now,
            created_by=tx.actor,
        )
        return number, True

    def publish(self, tx: Tx, name: str, number: int, *, force: bool = False) -> None:
        self.check_publishing(tx, self.resolve(tx, name, number), force=force)
        tx.put(workflows, name=name, published=number, updated_at=tx.now)

    def check_publishing(self, tx: Tx, program: Program, *, force: bool) -> None:
        for hook in self.on_publish:
            hook(tx, program, force)

    def delete(self, tx: Tx, name: str) -> None:
        self.get(tx, name)
        tx.put(workflows, name=name, published=None, deleted=True, updated_at=tx.now)
        tx.write(versions.delete().where(versions.c.name == name))
        for hook in self.on_delete:
            hook(tx, name)
