"""What a run comes to once all its steps have ended: its status, its error and its output."""

from onbeat.api.records import RunStatus
from onbeat.core.cut_off import CUT_OFF
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import checked_json, to_json
from onbeat.engine.runs.repository import RunStore
from onbeat.engine.runs.state import Run, StepState
from onbeat.engine.runs.variables import Variables, stored_outputs
from onbeat.expressions.rendering import render
from onbeat.secrets.vault import Vault

_LARGEST_GATHERED_OUTPUT = 4 * MAX_BYTES


def first_failure(run: Run) -> StepState | None:
    """The step that failed the run."""
    failures = [
        state
        for state in run.steps.values()
        if state.status == "failed" and not run.graph.by_id[state.step].continue_on_error
    ]
    return min(failures, key=lambda state: state.finished_at or 0) if failures else None


def verdict(run: Run) -> tuple[RunStatus, str | None]:
    if stop := run.context.stop:
        return stop.status, stop.reason
    if failed := first_failure(run):
        return "failed", failed.error if len(run.graph.steps) == 1 else f"step {failed.step}: {failed.error}"
    return "succeeded", None


def run_output(run: Run, status: RunStatus, store: RunStore, variables: Variables, vault: Vault) -> str | None:
    """In the form that is stored."""
    if run.graph.output is not None:
        if status != "succeeded":
            return None
        value = render(run.graph.output, variables.of_ended_run(run))
        return vault.protect(checked_json(value, "the run's output"))
    for step in reversed(run.graph.steps):
        if run.steps[step.id].status == "succeeded" and not step.cleanup:
            stored = stored_outputs(store, run, step)
            if not isinstance(stored, list):
                return stored
            if sum(len(member or "") for member in stored) > _LARGEST_GATHERED_OUTPUT:
                return to_json({CUT_OFF: {"output": f"the outputs of step {step.id} exceed 4 MiB in all"}})
            return vault.protect(to_json([vault.reveal(member) for member in stored]))
    return None
