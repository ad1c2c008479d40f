"""Turns a pipeline, a graph, a script or a single node into the one `Graph` that the engine runs."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from onbeat.core.allowance import SOURCE_WEIGHT, check_allowance
from onbeat.core.errors import Invalid, InvalidFile
from onbeat.core.faults import on_its_own, report
from onbeat.core.limits import MAX_BYTES, MAX_STEPS
from onbeat.core.names import check_label
from onbeat.core.places import Place
from onbeat.core.values import checked_json
from onbeat.core.yaml import checked_text, read_places
from onbeat.expressions.expression import VARIABLES, ZONE
from onbeat.expressions.usage import AT_ADMISSION, WITHOUT_ITEM, Usage
from onbeat.workflows.graph import Graph, Step
from onbeat.workflows.kinds.base import Kind
from onbeat.workflows.kinds.registry import SCRIPT_KIND
from onbeat.workflows.loading import fields
from onbeat.workflows.loading.actions import find_kind, read_config
from onbeat.workflows.loading.files import on_no_worker, reads_artifacts, with_artifact_needs, with_file_needs
from onbeat.workflows.loading.keys import INHERITED_KEYS, TOP_KEYS
from onbeat.workflows.loading.ordering import check_order, check_steps_exist
from onbeat.workflows.loading.steps import KEY_HINTS, STEP_KEYS, ReadStep, read_id, read_step

# Checks a plugin's top-level key. It gets the plain value and its place, refuses with
# `raise place.at(0, "cron").error("…")`, and returns the JSON to keep in `Graph.extensions`.
ExtensionCheck = Callable[[Any, Place], Any]

_MAX_INHERITED_BYTES = 16 * MAX_BYTES
_SCRIPT_HINT = "; if this is a script, call it from a `run` step (or use --as script, in commands that take scripts)"
_TOP_HINTS = {
    **dict.fromkeys(STEP_KEYS, " It belongs in a step, under steps or nodes."),
    **{key: KEY_HINTS[key] for key in ("environment", "variables", "dir", "workdir", "working_dir")},
    **dict.fromkeys(["jobs", "tasks", "stages"], " Did you mean 'steps' (a list) or 'nodes' (a map)?"),
    **dict.fromkeys(["input", "inputs", "params", "parameters"], " Did you mean 'input_schema'?"),
    **dict.fromkeys(
        ["vars", "handlers", "calendars"], " It belongs in a file without steps, named onbeat.yaml or NAME.onbeat.yaml."
    ),
    **dict.fromkeys(["on", "cron", "every", "triggers"], " Write schedules: [{every: 5m}]."),
}


class StepOptions(Struct, frozen=True):
    """What the command line may set for a script or a single node."""

    env: dict[str, str] | None = None
    cwd: str | None = None
    python: str | None = None
    timeout_ms: int | None = None
    retries: int | None = None


class ReadWorkflow(Struct):
    """A graph, with where its parts were written."""

    graph: Graph
    steps: dict[str, ReadStep]
    usage: Usage  # of the top-level keys


def load_workflow(
    text: str,
    filename: str,
    folder: str | None,
    kinds: Mapping[str, Kind],
    extensions: Mapping[str, ExtensionCheck],
) -> Graph:
    return read_workflow(text, filename, folder, kinds, extensions).graph


def read_workflow(
    text: str,
    filename: str,
    folder: str | None,
    kinds: Mapping[str, Kind],
    extensions: Mapping[str, ExtensionCheck],
) -> ReadWorkflow:
    check_allowance(SOURCE_WEIGHT * len(text))
    source = checked_text(text, filename)
    root = read_places(source, filename)
    if not isinstance(root.content, dict):
        hint = _SCRIPT_HINT if root.content and isinstance(root.content, str) else ""
        raise root.error(f"a workflow is a map with steps or nodes, such as steps: [{{run: echo hello}}]{hint}")
    found = fields.given(fields.settings(root, "the workflow", "", (*TOP_KEYS, *extensions), _TOP_HINTS))
    steps: dict[str, ReadStep] = {}
    with on_its_own:
        steps = _read_steps(root, found, kinds)
        check_order(steps)
    usage = Usage()
    settings: dict[str, Any] = {}
    plugged_in = {}
    for key, place in found.items():
        with on_its_own, on_no_worker(usage):
            if key in extensions:
                plugged_in[key] = place.check(extensions[key], place.value(), place)
            else:
                settings |= _read_setting(key, place, usage)
    if steps:
        check_steps_exist(usage, steps)
    used = usage.variables.union(*(read.usage.variables for read in steps.values()))
    saving = {step_id for step_id, read in steps.items() if read.step.artifacts}
    graph = Graph(
        form="pipeline" if "steps" in found else "graph",
        steps=tuple(with_artifact_needs(read.step, read.usage, saving) for read in steps.values()),
        source=source,
        filename=filename,
        folder=folder,
        extensions=plugged_in,
        uses=_in_order(used),
        output_reads_artifacts=reads_artifacts(usage, saving),
        **settings,
    )
    return ReadWorkflow(graph, steps, usage)


def script_graph(text: str, filename: str, folder: str | None, options: StepOptions) -> Graph:
    source = checked_text(text, filename)
    if not source.strip():
        raise InvalidFile(filename, None, "the script is empty; write a command in it")
    usage = Usage()
    config = {"source": source, "filename": filename}
    SCRIPT_KIND.note_usage(config, Place.of(config, filename), usage)
    step = _only_step(SCRIPT_KIND, config, False, options, usage, literal=False)
    return Graph("script", (step,), source, filename, folder, uses=_in_order(usage.variables))


def node_graph(
    kind: str,
    config: dict[str, Any] | None,
    folder: str | None,
    options: StepOptions,
    kinds: Mapping[str, Kind],
    *,
    literal: bool = False,
) -> Graph:
    """With `literal`, nothing in the config or the options is an expression."""
    checked_json(config, "config")
    usage = Usage()
    with fields.of_request():
        found = find_kind(Place.of(kind, "node", "target"), kinds)
        place = Place.of({} if config is None else config, "config", "config")
        config, templated = read_config(found, place, usage, None if literal else WITHOUT_ITEM)
    step = _only_step(found, config, templated, options, usage, literal=literal)
    return Graph("node", (step,), folder=folder, uses=_in_order(usage.variables))


def _only_step(
    kind: Kind, config: dict[str, Any], templated: bool, options: StepOptions, usage: Usage, *, literal: bool
) -> Step:
    given = {
        "env": options.env or {},
        "cwd": options.cwd,
        "python": options.python,
        "retries": options.retries or 0,
    }
    checked_json(given, "env")
    place = Place.of(given, "options", "")
    with fields.of_request():
        fields.environment(place.at("env"))
        cwd = fields.typed(place.at("cwd"), "cwd") or None
        python = fields.fixed(place.at("python"), "python") if options.python else None
        retries = fields.retries(place.at("retries"))
        if not literal:
            templated |= usage.scan(place, WITHOUT_ITEM)
    if usage.steps:
        raise Invalid(f"there is no step {next(iter(usage.steps))!r} to read: this runs alone; write a pipeline")
    step = Step(
        "main",
        kind.name,
        config,
        env=dict(options.env or {}),
        cwd=cwd,
        python=python,
        timeout_ms=options.timeout_ms,
        retries=retries,
        requires=kind.requires,
        templated=templated,
        reads=None if usage.any_step else (),
    )
    return with_file_needs(step, kind, usage)


def _in_order(variables: set[str]) -> tuple[str, ...]:
    return tuple(name for name in (*VARIABLES, ZONE) if name in variables)


def _read_setting(key: str, place: Place, usage: Usage) -> dict[str, Any]:
    """A top-level key, as a field of `Graph`. Those that steps inherit are none."""
    if key == "name":
        return {key: place.check(check_label, fields.fixed(place, key), "name")}
    if key == "description":
        return {key: fields.typed(place, key)}
    if key == "timeout":
        return {"timeout_ms": fields.duration(place, key)}
    if key == "requires":
        return {key: fields.capability(place)}
    if key == "priority":
        return {key: fields.priority(place)}
    if key in ("concurrency", "throttle"):
        limit = fields.concurrency(place) if key == "concurrency" else fields.throttle(place)
        usage.scan(place, AT_ADMISSION)
        return {key: limit}
    if key == "output":
        usage.scan(place, WITHOUT_ITEM)
        return {key: place.value()}
    if key == "input_schema":
        from onbeat.workflows.loading.input_schema import read_input_schema

        return {key: read_input_schema(place)}
    return {}


def _read_steps(root: Place, found: dict[str, Place], kinds: Mapping[str, Kind]) -> dict[str, ReadStep]:
    if "steps" in found and "nodes" in found:
        raise found["nodes"].error("a workflow has either steps (a list) or nodes (a map); keep one")
    is_pipeline = "nodes" not in found
    whole = root.at("steps" if is_pipeline else "nodes")
    if whole is root or whole.is_null or not whole.content:
        raise whole.error("the workflow has no steps; add some, such as steps: [{run: echo hello}]")
    places = _pipeline_places(whole) if is_pipeline else _graph_places(whole)
    if len(places) > MAX_STEPS:
        raise whole.error(f"there are {len(places):,} steps; the limit is {MAX_STEPS:,}. Use for_each, or split it")
    for key in found.keys() & INHERITED_KEYS:
        size = 0
        with on_its_own:
            shared = fields.environment(found[key]) if key == "env" else {key: found[key]}
            size = sum(len(name) + len(fields.typed(place, name)) + 64 for name, place in shared.items())
        if size * len(places) > _MAX_INHERITED_BYTES:
            raise found[key].error(f"{key} is copied into each step, past the limit of 16 MiB; set it where needed")
    steps: dict[str, ReadStep] = {}
    follows: tuple[str, ...] = ()
    for step_id, place in places.items():
        steps[step_id] = read_step(step_id, place, follows, found, kinds)
        follows = (step_id,) if is_pipeline else ()
    return steps


def _pipeline_places(whole: Place) -> dict[str, Place]:
    if not isinstance(whole.content, list):
        raise whole.error("steps must be a list, with '- ' before each step; for a map from id to step, write nodes")
    written: dict[str, Place] = {}
    ids: dict[int, str] = {}
    for number, place in enumerate(whole.content, 1):
        if (named := place.at("id")) is not place and not named.is_null:
            with on_its_own:
                step_id = read_id(fields.typed(named, "id"), named)
                if step_id in written:
                    raise named.error(f"duplicate id {step_id!r}, first on line {written[step_id].line}; rename one")
                ids[number], written[step_id] = step_id, named
    places = {}
    for number, place in enumerate(whole.content, 1):
        step_id = ids.get(number, f"step{number}")
        clashes = 1
        while number not in ids and step_id in written:
            clashes += 1
            step_id = f"step{number}_{clashes}"
        places[step_id] = place
    return places


def _graph_places(whole: Place) -> dict[str, Place]:
    if not isinstance(whole.content, dict):
        raise whole.error("nodes must be a map from id to step; for a list, write steps")
    for step_id, place in whole.content.items():
        read_id(step_id, place)
        if (named := place.at("id")) is not place and named.content != step_id:
            report(named.error(f"under nodes the key is the id ({step_id!r}); remove this line"))
    return whole.content
