"""A body: what a run, a schedule or a handler is asked to execute."""

import os
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from onbeat.api import records
from onbeat.api.requests import RunRequest
from onbeat.core.allowance import SOURCE_WEIGHT, check_allowance
from onbeat.core.durations import parse_duration
from onbeat.core.errors import Invalid, NotFound, about
from onbeat.core.names import check_label, check_name, did_you_mean
from onbeat.core.values import checked_json, from_json, to_json
from onbeat.engine.runs.signal_settings import graph_with_settings
from onbeat.engine.runs.signals import Signal, kinds_with, known_signals
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.state import DEFAULT_CAPABILITY
from onbeat.engine.runs.submission import Launch, make_launch
from onbeat.expressions.syntax import has_expression
from onbeat.storage.memory import cached
from onbeat.storage.tables import applied
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.inputs import check_fixed_input, check_input, defaults_of
from onbeat.workflows.loading.compile import ExtensionCheck, StepOptions, load_workflow, node_graph, script_graph
from onbeat.workflows.loading.run_env import check_env, with_env
from onbeat.workflows.stored_graphs import keep_graph, load_graph, store_graph
from onbeat.workflows.versions import Program, Workflows, split_reference

WORKFLOW_KINDS = ("graph", "broadcast-static", "broadcast-dynamic")
ONE_STEP_KINDS = ("script", "node", "signal")
STEP_OPTIONS = ("env", "cwd", "python", "timeout", "retries")
FIELDS_OF_KIND = {
    "script": ("body", "folder", *STEP_OPTIONS),
    "pipeline": ("body", "folder", "env"),
    "node": ("config", "folder", *STEP_OPTIONS),
    "signal": ("config", "folder", *STEP_OPTIONS),
    **dict.fromkeys(WORKFLOW_KINDS, ("version", "env")),
}
KIND_FIELDS = ("body", "config", "version", "folder", *STEP_OPTIONS)
OWN_TAGS = ("schedule:", "handler:")  # how those begin that onbeat sets
_NO_OPTIONS = StepOptions()
_MAX_TAGS = 32


class Body(Struct, frozen=True, omit_defaults=True):
    kind: records.Kind
    target: str
    version: int | None = None
    graph_id: str | None = None  # None for a stored workflow
    folder: str | None = None
    config: dict[str, Any] | None = None
    options: StepOptions = _NO_OPTIONS
    literal: bool = False  # holds no expressions, whatever it looks like
    input: str = "{}"
    tags: tuple[str, ...] = ()
    requires: str | None = None
    priority: records.Priority | None = None
    file_at_edit: str | None = None  # a digest of its file on disk, if its text was edited apart from that


def compile_body(
    tx: Tx, request: RunRequest, *, one_off: bool = False, literal: bool = False, templated_input: bool = False
) -> Body:
    """Check a request against what is stored, and store its graph. Only a one-off may be a graph file.

    With `templated_input`, what depends on the input's expressions is left to be checked once they are worked out.
    """
    kind = request.get("kind")
    if kind is None:
        raise Invalid(f"`kind` is missing; it is one of {', '.join(FIELDS_OF_KIND)}")
    if kind == "graph" and request.get("body") is not None:
        kind = "pipeline"
    for field in KIND_FIELDS:
        if request.get(field) not in (None, {}) and field not in FIELDS_OF_KIND[kind]:
            fix = "set it in the file" if field in STEP_OPTIONS else "leave it out"
            raise Invalid(f"`{field}` does not apply to a {kind}; {fix}", field=field)
    common = common_fields(request)
    if kind in WORKFLOW_KINDS:
        body = Body(kind, *_workflow(tx, kind, request), options=step_options(request), **common)
    else:
        body = _inline(tx, kind, request, literal, common)
    with about("target"):
        graph = _program(tx, body.graph_id, body.target, body.version).graph
    if graph.form == "graph" and body.graph_id and not one_off:
        name = os.path.splitext(body.target)[0]
        raise Invalid(
            f"{body.target} is a graph, so store it first: `onbeat workflow set {name} {body.target} --publish`, "
            f"and then use `-w {name}` here"
        )
    if env := workflow_env(body):
        Results.of(tx).for_request([env], check_env, env)
    if body.kind == "signal":
        _refuse_hidden_input(body.config or {}, request.get("input") or {})
    if schema := input_schema_of(tx, body, graph):
        check_run_input(tx, schema, common["input"], templated_input)
    return body


def common_fields(request: RunRequest) -> dict[str, Any]:
    """What a body of any kind has."""
    return {
        "input": checked_json(request.get("input") or {}, "the input"),
        "tags": check_tags(request.get("tags") or ()),
        "requires": _capability(request.get("requires")),
        "priority": request.get("priority"),
    }


def launch_of(tx: Tx, body: Body) -> Launch:
    """What the body runs at this moment."""
    if body.kind == "signal":
        config = to_json(body.config or {})
        _check_signal(tx, body.target)
        graph_id = body.graph_id
        if graph_id and tx.writable:  # a reader starts nothing
            graph_id = graph_with_settings(tx, graph_id, body.target)
            if graph_id != body.graph_id:
                keep_graph(tx, graph_id)
        return _launch_of_signal(tx, graph_id, body.target, body.input, body.requires, body.priority, config)
    env = to_json(workflow_env(body)) if body.options.env else None
    return _launch(tx, body.graph_id, body.target, body.version, body.input, body.requires, body.priority, env)


def workflow_env(body: Body) -> dict[str, str]:
    """That of a script or a node is part of its graph. A workflow's is laid over its graph for each run."""
    return {} if body.kind in ONE_STEP_KINDS else body.options.env or {}


@cached
def _launch(
    tx: Tx,
    graph_id: str | None,
    target: str,
    version: int | None,
    document: str,
    requires: str | None,
    priority: records.Priority | None,
    env: str | None,
) -> Launch:
    launch = make_launch(_program(tx, graph_id, target, version), document, requires, priority)
    if not (variables := env and from_json(env)):
        return launch
    program = replace(launch.program, graph=with_env(launch.program.graph, variables))
    return replace(launch, program=program, context=replace(launch.context, env=variables))


@cached
def _launch_of_signal(
    tx: Tx,
    graph_id: str | None,
    name: str,
    document: str,
    requires: str | None,
    priority: records.Priority | None,
    config: str,
) -> Launch:
    defaults = defaults_of(known_signals(tx)[name].declaration["inputSchema"])
    arguments = defaults | from_json(document) | from_json(config)
    return make_launch(_program(tx, graph_id, name, None), document, requires, priority, (name, arguments))


def _program(tx: Tx, graph_id: str | None, target: str, version: int | None) -> Program:
    if graph_id:
        return Program(graph_id, load_graph(tx, graph_id))
    return tx.service(Workflows).resolve(tx, target, version)


@about("target")
def _workflow(tx: Tx, kind: str, request: RunRequest) -> tuple[str, int | None]:
    name, pinned = split_reference(_target(request, "the workflow's name"))
    version = request.get("version")
    if pinned is not None and version not in (None, pinned):
        raise Invalid(f"`target` names version {pinned}, but `version` is {version}; give one of them")
    is_applied = applied.select().where(applied.c.subject == "workflow", applied.c.name == name)
    if kind == "broadcast-static" and tx.first(is_applied) is None:
        raise NotFound(f"no applied file defines a workflow {name!r}; `onbeat apply` it, or use kind graph")
    return name, version if pinned is None else pinned


def _inline(tx: Tx, kind: records.Kind, request: RunRequest, literal: bool, common: dict[str, Any]) -> Body:
    text, config, folder = request.get("body"), request.get("config"), check_folder(request.get("folder"))
    if kind in ("node", "signal"):
        target = _target(request, "the kind of node")
        if kind == "signal":
            _check_signal(tx, target)
        kind = "signal" if target in known_signals(tx) else "node"
        checked_json(config, "the config")
    elif text is None:
        raise Invalid(f"`body` is missing: a {kind} needs the text of its file", field="body")
    else:
        with about("target"):
            target = check_label(os.path.basename(request.get("target") or kind), "file name")
    options = step_options(request)
    graph_id = _stored_graph(tx, msgspec.json.encode(_Inline(kind, target, text, config, folder, options, literal)))
    keep_graph(tx, graph_id)
    return Body(kind, target, None, graph_id, folder, config, options, literal, **common)


class _Inline(Struct, array_like=True):
    kind: str
    target: str
    text: str | None
    config: dict[str, Any] | None
    folder: str | None
    options: StepOptions
    literal: bool


@cached
def _stored_graph(tx: Tx, encoded: bytes) -> str:
    signals, file_keys = known_signals(tx), tx.service(Workflows).file_keys
    results = Results.of(tx)
    return store_graph(tx, results.for_request([encoded, signals], _compile, encoded, signals, file_keys))


def _compile(encoded: bytes, signals: dict[str, Signal], file_keys: Mapping[str, ExtensionCheck]) -> Graph:
    check_allowance(SOURCE_WEIGHT * len(encoded))
    given = msgspec.json.decode(encoded, type=_Inline)
    text, target, folder = given.text, given.target, given.folder
    if text is None:
        return node_graph(target, given.config, folder, given.options, kinds_with(signals), literal=given.literal)
    if given.kind == "script":
        return script_graph(text, target, folder, given.options)
    return load_workflow(text, target, folder, kinds_with(signals), file_keys)


def check_run_input(tx: Tx, schema: dict[str, Any], document: str, is_templated: bool = False) -> None:
    Results.of(tx).for_request([schema, document, is_templated], check_document, schema, document, is_templated)


def check_document(schema: dict[str, Any], document: str, is_templated: bool = False) -> None:
    (check_fixed_input if is_templated else check_input)(schema, from_json(document))


@about("requires")
def _capability(name: str | None) -> str | None:
    return None if name is None or name == DEFAULT_CAPABILITY else check_name(name, "capability")


@about("tags")
def check_tags(tags: Any) -> tuple[str, ...]:
    checked = tuple(dict.fromkeys(check_label(tag.strip(), "tag") for tag in tags))
    if len(checked) > _MAX_TAGS:
        raise Invalid(f"there are {len(checked)} tags; the limit is {_MAX_TAGS}")
    for tag in checked:
        if tag.startswith(OWN_TAGS):
            raise Invalid(f"tags that start with {tag.partition(':')[0]}: are set by onbeat; rename {tag!r}")
    return checked


def check_folder(folder: str | None) -> str | None:
    if folder is not None and not (os.path.isabs(folder) and folder.isprintable() and len(folder) < 4096):
        raise Invalid(f"`folder` must be an absolute path, not {folder[:200]!r}", field="folder")
    return folder


def _target(request: RunRequest, meaning: str) -> str:
    if target := request.get("target"):
        return target
    raise Invalid(f"`target` is missing: give {meaning}", field="target")


def _check_signal(tx: Tx, name: str) -> None:
    if name not in known_signals(tx):
        hint = did_you_mean(name, known_signals(tx)) or " Register its file with `onbeat apply FILE`."
        raise NotFound(f"there is no signal {name[:200]!r}.{hint}", field="target")


@about("timeout")
def step_options(request: RunRequest) -> StepOptions:
    timeout = request.get("timeout")
    options = StepOptions(
        env=request.get("env") or None,
        cwd=request.get("cwd"),
        python=request.get("python"),
        timeout_ms=None if timeout is None else parse_duration(timeout),
        retries=request.get("retries"),
    )
    return _NO_OPTIONS if options == _NO_OPTIONS else options


def _refuse_hidden_input(config: dict[str, Any], run_input: dict[str, Any]) -> None:
    """A signal gets the config's value, while its run would show the input's. An expression may read the input."""
    for key, value in config.items():
        if run_input.get(key, value) != value and not has_expression(value):
            raise Invalid(
                f"the config and the input both set {key[:60]!r}; give it in one of them", field=f"input.{key}"
            )


def input_schema_of(tx: Tx, body: Body, graph: Graph) -> dict[str, Any] | None:
    if body.kind != "signal":
        return graph.input_schema
    return signal_input_schema(known_signals(tx)[body.target].declaration["inputSchema"], body.config)


def signal_input_schema(schema: dict[str, Any], config: dict[str, Any] | None) -> dict[str, Any]:
    return {**schema, "required": [key for key in schema.get("required", ()) if key not in (config or {})]}
