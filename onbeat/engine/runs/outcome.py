"""What a run comes to once all its steps have ended: its status, its error and its output."""

from onbeat.api.records import RunStatus
from onbeat.core.cut_off import CUT_OFF
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import checked_json, to_json
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.state import Run, StepState
from onbeat.engine.runs.variables import Variables, stored_outputs
from onbeat.expressions.rendering import render
from onbeat.secrets.vault import vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step

_LARGEST_GATHERED_OUTPUT = 4 * MAX_BYTES


def first_failure(run: Run) -> StepState | None:
    """The step that failed the run."""
    failures = [
        state
        for state in run.steps.values()
        if state.ended_as == "failed" and not run.graph.by_id[state.step].continue_on_error
    ]
    return min(failures, key=lambda state: state.finished_at or 0) if failures else None


def verdict(run: Run) -> tuple[RunStatus, str | None]:
    if stop := run.context.stop:
        return stop.status, stop.reason
    if failed := first_failure(run):
        return "failed", failed.error if len(run.graph.steps) == 1 else f"step {failed.step}: {failed.error}"
    return "succeeded", None


def set_run_output(tx: Tx, run: Run, status: RunStatus) -> None:
    if run.graph.output is not None:
        if status == "succeeded":
            value = render(run.graph.output, Variables.of(tx).of_ended_run(run))
            Outputs.of(tx).set(run, run.id, vault_of(tx).protect(checked_json(value, "the run's output")))
        return
    for step in reversed(run.graph.steps):
        state = run.steps[step.id]
        if state.ended_as == "succeeded" and not step.cleanup:
            if step.for_each is not None:
                Outputs.of(tx).set(run, run.id, _gathered(tx, run, step))
            elif state.output_id:
                run.output_id = state.output_id
            else:
                run.output = state.output
            return


def _gathered(tx: Tx, run: Run, step: Step) -> str:
    stored, vault = stored_outputs(tx, run, step), vault_of(tx)
    assert isinstance(stored, list)
    if sum(len(member or "") for member in stored) > _LARGEST_GATHERED_OUTPUT:
        return to_json({CUT_OFF: {"output": f"the outputs of step {step.id} exceed 4 MiB in all"}})
    return vault.protect(to_json([vault.reveal(member) for member in stored]))
