"""What needs a workflow, and so would break if it were deleted or took less input.

Finding parents means a search of the stored graphs, so this is for snapshots, and not for turns.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any, NamedTuple

from sqlalchemy import select

from onbeat.core.errors import Conflict, Invalid
from onbeat.core.faults import MOST_FAULTS
from onbeat.core.values import from_json
from onbeat.core.wording import first_few
from onbeat.engine.events.handlers import all_handlers
from onbeat.engine.runs.body import WORKFLOW_KINDS, check_document
from onbeat.schedules.events.upstreams import followers_of, upstreams_of
from onbeat.schedules.model import Schedule
from onbeat.schedules.store import Filter
from onbeat.schedules.stores.repository import Schedules
from onbeat.storage.sql import among
from onbeat.storage.tables import graphs, versions, workflows
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.inputs import check_fixed_input
from onbeat.workflows.kinds.workflow import WorkflowKind
from onbeat.workflows.stored_graphs import load_graphs

Schema = dict[str, Any] | None
_Check = Callable[[dict[str, Any], str, bool], None]
_NAMED = 20
_PUBLISHED = select(workflows.c.name, versions.c.graph_id).join(
    versions, (versions.c.name == workflows.c.name) & (versions.c.version == workflows.c.published)
)
_WITH_CHILDREN = select(graphs.c.id).where(graphs.c.document.contains(f'"kind":"{WorkflowKind.name}"'))


class Need(NamedTuple):
    workflow: str
    user: str  # such as `handler alert`
    input: Any = None  # what it gives to the published version, if it runs that


def needs_of(tx: Tx, names: Collection[str]) -> list[Need]:
    """Not the schedules that simply run them: the turn itself pauses those, or checks their input."""
    if not names:
        return []
    parents = {
        graph_id: graph
        for graph_id, graph in load_graphs(tx, tx.scalars(_WITH_CHILDREN)).items()
        if any(need.workflow in names for need in children("", graph))
    }
    found: list[Need] = []
    for name, graph_id in tx.rows(_PUBLISHED.where(among(versions.c.graph_id, "ids")), ids=list(parents)):
        found += children_of_workflow(name, parents[graph_id])
    for handler in all_handlers(tx):
        body, user = handler.body, f"handler {handler.name}"
        if body.kind in WORKFLOW_KINDS:
            found.append(Need(body.target, user, from_json(body.input) if body.version is None else None))
        elif body.graph_id in parents:
            found += children(user, parents[body.graph_id])
    schedules = Schedules.of(tx)
    inline = Filter(kind="pipeline"), Filter(kind="node", target=WorkflowKind.name)
    for schedule in chain(*map(schedules.scan, inline)) if parents else ():
        if graph := parents.get(schedule.settings.body.graph_id or ""):
            found += children(f"schedule {schedule.label}", graph)
    for schedule in followers_of(tx, [f"workflow:{name}" for name in names]):
        for kind, _, name in (upstream.source.partition(":") for upstream in upstreams_of(schedule.settings)):
            if kind == "workflow":
                found.append(Need(name, f"schedule {schedule.label}"))
    return [need for need in found if need.workflow in names]


def children(user: str, graph: Graph) -> Iterator[Need]:
    for step in graph.steps:
        if step.kind == WorkflowKind.name:
            name, is_pinned, _ = str(step.config["name"]).partition("@")
            yield Need(name, user, None if is_pinned else step.config.get("input") or {})


def children_of_workflow(name: str, graph: Graph) -> Iterator[Need]:
    return (need for need in children(f"workflow {name}", graph) if need.workflow != name)


def with_what_they_need(kept: set[str], leaving: Collection[str], needs: Collection[Need]) -> set[str]:
    """`kept`, and those of the `leaving` workflows that anything which stays needs."""
    while True:
        gone = {f"workflow {name}" for name in leaving if name not in kept}
        if not (more := {need.workflow for need in needs if need.user not in gone} - kept):
            return kept
        kept = kept | more


def published_schemas(tx: Tx, names: Collection[str]) -> dict[str, Schema]:
    graph_ids = dict(tx.rows(_PUBLISHED.where(among(workflows.c.name, "names")), names=list(names)))
    found = load_graphs(tx, graph_ids.values())
    return {name: found[graph_id].input_schema for name, graph_id in graph_ids.items() if graph_id in found}


def refuse_deleting(name: str, needs: Iterable[Need]) -> None:
    if users := list(dict.fromkeys(need.user for need in needs)):
        raise Conflict(
            f"workflow {name} is needed by {first_few(users, _NAMED)}.\n"
            "Change that first, or delete it anyway with --force.",
            code="needed",
        )


def refuse_tightening(needs: Iterable[Need], before: Mapping[str, Schema], after: Mapping[str, Schema]) -> None:
    """Those whose input a workflow's published version takes must suit the one that is about to be."""
    faults: dict[str, dict[str, str]] = {}
    for name, user, given in needs:
        is_affected = name in before and name in after and isinstance(given, dict)
        if is_affected and (fault := _fault(after[name], given)) and not _fault(before[name], given):
            faults.setdefault(name, {})[user] = fault
    for name, by_user in faults.items():
        raise rejection(name, by_user, "needed")


def refuse_rejected_inputs(
    workflow: str, schema: dict[str, Any] | None, users: Iterable[Schedule], check: _Check = check_document
) -> None:
    """The schedules that follow the published version must suit the one that is about to be."""
    if schema is not None and (reasons := rejected_inputs(workflow, schema, users, check)):
        raise rejection(workflow, reasons, "breaks_schedules")


def rejected_inputs(
    workflow: str, schema: dict[str, Any], users: Iterable[Schedule], check: _Check = check_document
) -> dict[str, str]:
    reasons = {}
    for schedule in users:
        body = schedule.settings.body
        if body.kind in WORKFLOW_KINDS and body.version is None and body.target == workflow:
            try:
                check(schema, body.input, schedule.settings.has_templated_input)
            except Invalid as error:
                name = f"{schedule.name} ({schedule.id})" if schedule.name else schedule.id
                reasons[f"schedule {name}"] = error.message
    return reasons


def rejection(workflow: str, reasons: Mapping[str, str], code: str) -> Conflict:
    """`reasons` says, for each user, why its input does not suit the version that is about to be published."""
    causes, distinct = dict(islice(reasons.items(), MOST_FAULTS)), set(reasons.values())
    each = "".join(f"\n  {user}: {reason}" for user, reason in islice(causes.items(), _NAMED))
    return Conflict(
        f"this version of {workflow} would reject the input of {first_few(list(reasons), _NAMED)}:"
        f"{each if len(distinct) > 1 else ' ' + distinct.pop()}\n"
        "Update the input first, or publish anyway with --force.",
        code=code,
        causes=causes,
    )


def _fault(schema: Schema, given: dict[str, Any]) -> str | None:
    try:
        check_fixed_input(schema, given)
    except Invalid as error:
        return error.message
    return None
