"""What the files of an apply name, and does not exist yet. Steps that need it would fail."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from onbeat.api.records import Missing
from onbeat.api.requests import SignalDeclaration
from onbeat.core.errors import Invalid
from onbeat.engine.events.event_input import mentions_vars
from onbeat.engine.runs.stored_vars import stored_vars
from onbeat.expressions.expression import OPEN, Expression
from onbeat.expressions.optional_keys import optional_keys
from onbeat.expressions.rendering import check_condition
from onbeat.expressions.syntax import expressions_in, parse
from onbeat.secrets.vault import EXISTING
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.kinds.workflow import WorkflowKind
from onbeat.workflows.versions import Workflows

_SUBJECTS = {"secrets": "secret", "vars": "var"}

_Key = tuple[str, str]
Named = tuple[str, str, str]  # the subject, its name, and the file that names it


def named_in(path: str, graph: Graph | None, requests: Iterable[Mapping[str, Any]]) -> Iterator[Named]:
    """`requests` are those of the file's schedules, or of a handler."""
    for request in requests:
        if secret := request.get("webhookSecret"):
            yield "secret", secret, path
        if condition := request.get("condition"):
            with suppress(Invalid):  # the apply says so itself
                yield from _read_by(path, [parse(check_condition(condition))])
        if mentions_vars(request.get("input")):
            yield from _read_by(path, list(expressions_in(request["input"])))
    if graph is None:
        return
    for step in graph.steps:
        if step.kind == WorkflowKind.name and OPEN not in (child := str(step.config["name"])):
            yield "workflow", child.partition("@")[0], path
    if _SUBJECTS.keys() & graph.uses:
        yield from _read_by(path, list(_expressions_of(graph)))


def named_in_signals(path: str, signals: Iterable[SignalDeclaration]) -> Iterator[Named]:
    settings = [signal.get(key) for signal in signals for key in ("env", "concurrency", "throttle")]
    return _read_by(path, list(expressions_in(settings)))


def _read_by(path: str, expressions: list[Expression]) -> Iterator[Named]:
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
    yield from expressions_in(
        [graph.output, graph.concurrency and graph.concurrency.group, graph.throttle and graph.throttle.key]
    )
    for step in graph.steps:
        yield from map(parse, filter(None, (step.condition, step.poll and step.poll.until)))
        yield from expressions_in(
            [None if graph.form == "script" else step.config, step.env, step.cwd, step.for_each, step.artifacts]
        )
