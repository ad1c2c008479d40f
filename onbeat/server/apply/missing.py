"""What the files of an apply name, and does not exist yet. Steps that need it would fail."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from onbeat.api.records import Missing
from onbeat.api.requests import ScheduleRequest
from onbeat.engine.runs.stored_vars import stored_vars
from onbeat.expressions.expression import OPEN, Expression
from onbeat.expressions.optional_keys import optional_keys
from onbeat.expressions.syntax import parse, split
from onbeat.secrets.vault import EXISTING
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.kinds.workflow import WorkflowKind
from onbeat.workflows.versions import Workflows

_SUBJECTS = {"secrets": "secret", "vars": "var"}

_Key = tuple[str, str]
Named = tuple[str, str, str]  # the subject, its name, and the file that names it


def named_in(path: str, graph: Graph | None, entries: Iterable[ScheduleRequest] = ()) -> Iterator[Named]:
    for entry in entries:
        if secret := entry.get("webhookSecret"):
            yield "secret", secret, path
    if graph is None:
        return
    for step in graph.steps:
        if step.kind == WorkflowKind.name and OPEN not in (child := str(step.config["name"])):
            yield "workflow", child.partition("@")[0], path
    expressions = list(_expressions_of(graph)) if _SUBJECTS.keys() & graph.uses else []
    optional = set().union(*map(optional_keys, expressions))
    for expression in expressions:
        for variable, *keys in expression.paths:
            if variable in _SUBJECTS and keys and keys[0] not in optional:
                yield _SUBJECTS[str(variable)], str(keys[0]), path


def find_missing(
    tx: Tx, named: Collection[Named], defined: Collection[_Key], removed: Collection[_Key]
) -> list[Missing]:
    """`defined` and `removed` are what the apply itself does."""
    wanted = [each for each in dict.fromkeys(named) if each[:2] not in defined]
    if not wanted:
        return []
    children = list({name for subject, name, _ in wanted if subject == "workflow"})
    existing: dict[str, Collection[str]] = {
        "secret": set(tx.scalars(EXISTING)),
        "var": stored_vars(tx),
        "workflow": set(tx.service(Workflows).existing(tx, children)),
    }
    missing: list[Any] = [
        {"subject": subject, "name": name, "source": path}
        for subject, name, path in wanted
        if name not in existing[subject] or (subject, name) in removed
    ]
    return missing


def _expressions_of(graph: Graph) -> Iterator[Expression]:
    yield from _expressions_in(graph.output)
    for step in graph.steps:
        yield from map(parse, filter(None, (step.condition, step.poll and step.poll.until)))
        yield from _expressions_in(
            [None if graph.form == "script" else step.config, step.env, step.cwd, step.for_each, step.artifacts]
        )


def _expressions_in(value: Any) -> Iterator[Expression]:
    if isinstance(value, str):
        yield from (part for part in split(value) if isinstance(part, Expression))
    elif isinstance(value, dict | list | tuple):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _expressions_in(member)
