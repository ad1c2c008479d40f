"""The run that a `workflow` step starts, and what its end makes of that step."""

from typing import Any

from msgspec.structs import replace

from onbeat.core.errors import Conflict, Invalid
from onbeat.core.limits import MAX_CHILD_DEPTH
from onbeat.core.values import checked_json, from_json, to_json
from onbeat.engine.runs.outcome import first_failure
from onbeat.engine.runs.outputs import output_of
from onbeat.engine.runs.progress import Progress
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.results import StartChild
from onbeat.engine.runs.reuse import note_approvals, plan_asking_again, with_outputs
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.state import (
    WHOLE,
    Run,
    StepState,
)
from onbeat.engine.runs.submission import Launch, ReusedSteps, Submission, make_launch
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.inputs import check_input
from onbeat.workflows.stored_graphs import load_graph
from onbeat.workflows.versions import Program, Workflows, split_reference


def child_submission(tx: Tx, parent: Run, state: StepState, request: StartChild) -> Submission:
    """Raises `Pending`."""
    vault, lineage = vault_of(tx), (*parent.context.lineage, parent.id)
    if len(lineage) > MAX_CHILD_DEPTH:
        raise Invalid(f"child runs are nested deeper than the limit of {MAX_CHILD_DEPTH}")
    reused: ReusedSteps = ()
    if earlier := parent.context.approved_in.get(state.step, {}).get(state.item):
        launch, reused = _only_approvals_of(tx, earlier, state.step)
    else:
        program = tx.service(Workflows).resolve(tx, *split_reference(vault.reveal(request.workflow)))
        schema, given = program.graph.input_schema, vault.unsealed(request.input)
        document = Results.of(tx).shared(parent.job, [program.graph_id, given], _child_input, schema, given)
        launch = make_launch(program, document, parent.context.requires, parent.priority)
    context = replace(
        launch.context,
        lineage=lineage,
        parent_step=(state.step, state.item),
        quiet=parent.context.quiet,
        hops=parent.context.hops,
    )
    return Submission(launch, "child", context=context, reused_steps=reused, narrow_key=parent.narrow_key)


def resume_parent(tx: Tx, progress: Progress, parent: Run, state: StepState, child: Run) -> None:
    if child.status == "succeeded":
        note_approvals(parent, state, child)
        progress.succeed(parent, state, output_of(tx, child))
    elif child.status == "skipped":
        state.error = child.error
        progress.skip(parent, state)
    elif state.timed_out:
        progress.fail(parent, state, progress.timeout_error(parent, state))
    else:
        cause = _first_cause(child)
        progress.fail(parent, state, f"child run {child.id} {child.status}: {cause}")
        if parent.parent_id and state.item == WHOLE and first_failure(parent) is state:
            parent.context = replace(parent.context, failed_below=(state.step, cause))


def _first_cause(run: Run) -> str:
    """An error names the nearest child and this, and not every run in between."""
    if run.context.failed_below and not run.context.stop:
        step, cause = run.context.failed_below
        if first_failure(run) is run.steps[step]:
            return cause
    return run.error or ""


def _child_input(schema: dict[str, Any] | None, given: str) -> str:
    return checked_json(check_input(schema, from_json(given)), "the child's input")


def _only_approvals_of(tx: Tx, run_id: str, step: str) -> tuple[Launch, ReusedSteps]:
    if (old := RunRepository.of(tx).get(run_id)) is None:
        raise Conflict(f"{run_id} is pruned, so its approval cannot be asked for again; retry with --from {step}")
    graph = load_graph(tx, old.graph_id)
    reuse = plan_asking_again(old, graph, tx.now)
    program = Program(old.graph_id, graph.with_needs(reuse.added_needs), old.workflow, old.version)
    launch = Launch(program, old.title, to_json(vault_of(tx).reveal(old.input)), old.target, reuse.context_after(old))
    return launch, with_outputs(tx, old, reuse)
