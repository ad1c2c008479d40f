"""Finds reads of a key that cannot exist: one that a closed `input_schema` or a builtin's output lacks."""

import ast
import warnings
from collections.abc import Collection
from typing import Any

from onbeat.core.faults import report
from onbeat.core.names import did_you_mean
from onbeat.core.places import Place
from onbeat.core.schemas import spell_path
from onbeat.core.wording import first_few
from onbeat.expressions.expression import OUTPUT, Path
from onbeat.expressions.optional_keys import optional_keys
from onbeat.nodes.python.source_usage import usage_of
from onbeat.workflows.graph import Graph, Step
from onbeat.workflows.kinds.code import CodeKind
from onbeat.workflows.kinds.registry import kind_of
from onbeat.workflows.loading.compile import ReadWorkflow

_Absent = tuple[int, Collection[str]]  # the key's position in its path, and the keys that can be there


def check_keys_exist(workflow: ReadWorkflow) -> None:
    """A key that is tested for anywhere is let be, since a condition may guard another step's read."""
    graph = workflow.graph
    parts = [(None, workflow.usage), *((read.step, read.usage) for read in workflow.steps.values())]
    optional = {
        key for _, usage in parts for expression, _, _ in usage.expressions for key in optional_keys(expression)
    }
    seen = set()  # an inherited env is read once for each step
    for step, usage in parts:
        for expression, place, line in usage.expressions:
            for path in expression.paths:
                if (where := (path, place.line, line, step and step.kind)) not in seen:
                    seen.add(where)
                    _check(path, graph, step, optional, place, line)
    for read in workflow.steps.values():
        if read.step.kind == CodeKind.name:
            paths, mentioned = _python_reads(read.step.config["source"])
            for path, line in paths:
                _check(path, graph, None, optional, read.config_place.at("source"), line, mentioned)


def _check(
    path: Path, graph: Graph, step: Step | None, optional: set[str], place: Place, line: int, more: Collection[str] = ()
) -> None:
    absent: _Absent | None = None
    hint = ""
    match path:
        case ("input", *_):
            absent, hint = _absent_from_input(path, graph.input_schema), " Add it to input_schema."
        case (name, *_) if name == OUTPUT and step:
            absent = _absent_from_output(path, 1, step)
        case ("steps", str(step_id), "output", key, *_) if source := graph.by_id.get(step_id):
            if source.for_each is None or isinstance(key, int):
                absent = _absent_from_output(path, 3 if source.for_each is None else 4, source)
            else:
                absent, hint = (3, ()), " Its step has for_each, so it is a list of the items' outputs."
    if absent is None:
        return
    at, known = absent
    if (key := str(path[at])) not in optional and key not in more:
        listed = f" It has {first_few(list(known), 10)}." if known else ""
        advice = did_you_mean(key, known) or listed + hint
        cause = f"{spell_path(str(path[0]), path[1:at])} never has the key {key[:60]!r}.{advice}"
        report(place.error(cause, text_line=line))


def _absent_from_input(path: Path, schema: Any) -> _Absent | None:
    for at, key in enumerate(path[1:], 1):
        # Older drafts ignore whatever stands beside a $ref.
        if not isinstance(schema, dict) or "$ref" in schema:
            return None
        known = schema.get("properties", {})
        if isinstance(key, int):
            schema = None if "prefixItems" in schema else schema.get("items")
        elif key in known:
            schema = known[key]
        else:
            return (
                (at, known)
                if schema.get("additionalProperties") is False and "patternProperties" not in schema
                else None
            )
    return None


def _absent_from_output(path: Path, at: int, step: Step) -> _Absent | None:
    known = kind_of(step.kind).output_keys
    return (at, known) if known is not None and len(path) > at and path[at] not in known else None


def _python_reads(source: str) -> tuple[list[tuple[Path, int]], set[str]]:
    """Each read by constant subscripts, with its line, and the text that stands anywhere else, as in a guard."""
    with warnings.catch_warnings(action="ignore"):
        nodes = list(ast.walk(ast.parse(source)))
    if any(isinstance(node, ast.Try | ast.TryStar | ast.With) for node in nodes):  # it may expect a KeyError
        return [], set()
    usage = usage_of(source)
    plain = {"input": usage.input_keys is not None, "steps": not usage.any_step}  # never changed or handed on
    paths: dict[ast.AST, Path] = {
        node: (node.id,) for node in nodes if isinstance(node, ast.Name) and plain.get(node.id)
    }
    reads, subscripts = [], set()
    for node in reversed(nodes):  # the inner ones first
        match node:
            case ast.Subscript(owner, ast.Constant(str() | int() as key) as constant, ast.Load()) if owner in paths:
                paths[node] = (*paths[owner], key)
                reads.append((paths[node], node.lineno))
                subscripts.add(constant)
    constants = (node.value for node in nodes if isinstance(node, ast.Constant) and node not in subscripts)
    return reads, {value for value in constants if isinstance(value, str)}
