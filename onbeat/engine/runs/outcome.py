"""What a run comes to once all its steps have ended: its status, its error and its output."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from onbeat.api.records import RunStatus
from onbeat.core.allowance import TooSlow
from onbeat.core.cut_off import CUT_OFF
from onbeat.core.limits import MAX_BYTES
from onbeat.core.values import checked_json, to_json
from onbeat.engine.runs.artifacts import with_references
from onbeat.engine.runs.outputs import Outputs, Unread
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.state import Run, StepState
from onbeat.engine.runs.variables import Variables, for_expressions, output_owners
from onbeat.expressions.rendering import render
from onbeat.secrets.vault import Vault, vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step

_LARGEST_GATHERED_OUTPUT = 4 * MAX_BYTES


def first_failure(run: Run) -> StepState | None:
    """The step that failed the run. A `skip_run` overrules the failures that led up to it, and no others."""
    failures = [
        state
        for state in run.steps.values()
        if state.ended_as == "failed" and not run.graph.by_id[state.step].continue_on_error
    ]
    if failures and (skipping := run.context.skipping):
        overruled = run.graph.upstream(run.graph.by_id[skipping.step])
        failures = [state for state in failures if state.step not in overruled]
    return min(failures, key=lambda state: state.finished_at or 0) if failures else None


def verdict(run: Run) -> tuple[RunStatus, str | None]:
    if stop := run.context.stop:
        return stop.status, stop.reason
    if failed := first_failure(run):
        return "failed", failed.error if len(run.graph.steps) == 1 else f"step {failed.step}: {failed.error}"
    return ("skipped", run.context.skipping.reason) if run.context.skipping else ("succeeded", None)


def sees_failure(run: Run, step: Step, state: StepState) -> bool:
    """What `failure()` is for the step. It is false after someone has refused a clean-up step, such as a rollback."""
    stop = run.context.stop
    if stop is None or not (state.tainted or stop.status == "failed"):
        return state.tainted
    before = (run.steps[step_id] for step_id in run.graph.upstream(step))
    return not any(each.ended_as == "cancelled" and run.graph.by_id[each.step].cleanup for each in before)


def set_run_output(tx: Tx, run: Run, status: RunStatus) -> None:
    """Raises `Pending` before it changes anything."""
    graph, vault = run.graph, vault_of(tx)
    if graph.output is not None:
        if status == "succeeded":
            variables = Variables.of(tx).of_ended_run(run)
            if graph.output_reads_artifacts:
                variables = with_references(tx, run, variables)
            _set(tx, run, _rendered, graph.output, variables, graph.uses, vault)
        return
    for step in reversed(graph.steps):
        state = run.steps[step.id]
        if state.ended_as == "succeeded" and not step.cleanup:
            if step.for_each is not None:
                items = output_owners(run, step)
                assert isinstance(items, list)
                is_too_large = Outputs.of(tx).surely_exceed(items, _LARGEST_GATHERED_OUTPUT)
                stored = None if is_too_large else Outputs.of(tx).decode(run.job, items, _within_limit)
                _set(tx, run, _gathered, step.id, stored, vault)
            elif state.output_id:
                run.output_id = state.output_id
            else:
                run.output = state.output
            return


def _set(tx: Tx, run: Run, function: Callable[..., str], *arguments: Any) -> None:
    Outputs.of(tx).set(run, run.id, Results.of(tx).of_run(run.job, run.id, function, *arguments))


def _rendered(output: Any, variables: dict[str, Any], uses: Collection[str], vault: Vault) -> str:
    value = render(output, for_expressions(variables, uses, vault))
    return vault.protect(checked_json(value, "the run's output"))


def _within_limit(stored: Iterable[str | None]) -> list[str] | None:
    members, size = [], 0
    for member in stored:
        members.append(member or "null")
        if (size := size + len(member or "")) > _LARGEST_GATHERED_OUTPUT:
            return None
    return members


def _gathered(step_id: str, stored: list[str] | Unread | None, vault: Vault) -> str:
    if isinstance(stored, Unread):
        raise TooSlow
    if stored is None:
        return to_json({CUT_OFF: {"output": f"the outputs of step {step_id} exceed 4 MiB in all"}})
    return vault.protect(f"[{','.join(map(vault.unsealed, stored))}]")
