"""A request for a run. Manual runs, ticks, handlers, backfills and children differ only in these fields."""

from typing import Any, Literal

from msgspec import Struct

from onbeat.api.records import Priority
from onbeat.core.digests import digest
from onbeat.core.values import from_json, to_json
from onbeat.engine.runs.state import NO_CONTEXT, Context, StepState
from onbeat.workflows.inputs import defaults_of
from onbeat.workflows.versions import Program

# How long a caller will wait for admission: as the file's policy says, not at all, or for as long as it takes.
Patience = Literal["policy", "none", "endless"]
ReusedSteps = tuple[tuple[StepState, str | None], ...]  # each with its output


class Launch(Struct, frozen=True):
    """What to run, worked out once for all the submissions that share it."""

    program: Program
    title: str
    input: str  # JSON, with defaults filled in
    target: str | None  # equal for the same workflow or signal with the same input
    context: Context = NO_CONTEXT


class Submission(Struct):
    launch: Launch
    origin: str  # a label, as are the next two
    schedule_id: str | None = None
    scheduled_at: int | None = None
    tags: tuple[str, ...] = ()
    patience: Patience = "policy"
    id: str | None = None
    context: Context | None = None  # instead of the launch's
    indexed_from: int = 0  # the submitter keeps its own index of the tags before this position
    reused_steps: ReusedSteps = ()
    narrow_key: str | None = None


def make_launch(
    program: Program,
    document: str,
    requires: str | None = None,
    priority: Priority | None = None,
    signal: tuple[str, dict[str, Any]] | None = None,
) -> Launch:
    """`signal` is the name of the one that the program calls, and the arguments that it will get."""
    graph = program.graph
    if graph.input_schema:
        document = to_json(defaults_of(graph.input_schema) | from_json(document))
    name, target = program.workflow, None
    if name:
        target = _target(f"workflow {name}", from_json(document))
    elif signal:
        name, target = signal[0], _target(f"signal {signal[0]}", signal[1])
    return Launch(
        program,
        title=name or graph.name or graph.filename or graph.steps[0].kind,
        input=document,
        target=target,
        context=Context(requires=requires, priority=priority) if requires or priority else NO_CONTEXT,
    )


def _target(name: str, arguments: dict[str, Any]) -> str:
    return digest([name, arguments], size=12)
