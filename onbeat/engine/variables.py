"""What expressions and code see of a run."""

from collections.abc import Iterable
from typing import Any

from onbeat.core.errors import Conflict
from onbeat.core.values import from_json
from onbeat.engine.secrets import Vault
from onbeat.engine.state import WHOLE, Run, StepState
from onbeat.engine.store import RunStore
from onbeat.workflows.graph import Step

NO_PREVIOUS = {"run_id": None, "scheduled_at": None, "output": None}
_NO_SCHEDULE = {"id": None, "name": None, "scheduled_at": None, "previous": NO_PREVIOUS}


def stored_outputs(store: RunStore, run: Run, step: Step) -> list[str | None] | str | None:
    """A step's stored output; under for_each, one for each item."""
    state = run.steps.get(step.id)
    if state is None or state.finished_at is None:
        return None
    if step.for_each is None:
        return store.outputs([state])[0]
    if state.output is None:
        return None
    items = run.fanout(step.id).states
    return store.outputs([items[position] for position in sorted(items)])


class Variables:
    """Builds only what a graph uses: most steps use nothing."""

    def __init__(self, store: RunStore, vault: Vault) -> None:
        self._store = store
        self._vault = vault

    def of_step(self, run: Run, step: Step, state: StepState) -> dict[str, Any]:
        if not run.graph.uses:
            return {}
        reads = run.graph.upstream(step) if step.reads is None else step.reads
        found = self._of_run(run, reads, max(state.attempts, 1))
        if state.item != WHOLE:
            found["item"] = self.items(run, step)[state.item]
        return found

    def of_ended_run(self, run: Run) -> dict[str, Any]:
        return self.with_secrets(run, self._of_run(run, run.steps, 1))

    def with_secrets(self, run: Run, variables: dict[str, Any]) -> dict[str, Any]:
        return with_secrets(run, variables, self._vault)

    def items(self, run: Run, step: Step) -> list[Any]:
        fanout = run.fanout(step.id)
        if fanout.values is None:
            fanout.values = self._vault.reveal(self._store.outputs([run.steps[step.id]])[0])
        return fanout.values

    def output(self, run: Run, step: Step) -> Any:
        stored = stored_outputs(self._store, run, step)
        if isinstance(stored, list):
            return [self._vault.reveal(member) for member in stored]
        return self._vault.reveal(stored)

    def _of_run(self, run: Run, reads: Iterable[str], attempt: int) -> dict[str, Any]:
        uses = run.graph.uses
        if run.values is None:
            stored = {"input": run.input, **run.context.variables}
            run.values = {name: self._vault.reveal(stored.get(name)) for name in stored if name in uses}
            run.values.setdefault("event", None)
            if "schedule" in uses:
                run.values.setdefault("schedule", _NO_SCHEDULE)
        found = dict(run.values)
        if "run" in uses:
            tags = from_json(run.tags)
            found["run"] = {
                "id": run.id,
                "workflow": run.workflow,
                "version": run.version,
                "tags": tags,
                "attempt": attempt,
            }
        if "steps" in uses:
            found["steps"] = {step_id: self._step(run, step_id) for step_id in reads}
        return found

    def _step(self, run: Run, step_id: str) -> dict[str, Any]:
        state = run.steps[step_id]
        return {
            "status": state.status,
            "output": self.output(run, run.graph.by_id[step_id]),
            "error": state.error,
        }


def with_secrets(run: Run, variables: dict[str, Any], vault: Vault) -> dict[str, Any]:
    """Secrets are for expressions only; nodes get what those make of them."""
    if "secrets" not in run.graph.uses:
        return variables
    if vault.problem:
        raise Conflict(vault.problem)
    return {**variables, "secrets": vault.values}
