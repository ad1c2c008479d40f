"""What expressions and code see of a run."""

from collections.abc import Iterable
from typing import Any

from onbeat.core.errors import Conflict
from onbeat.core.values import from_json
from onbeat.engine.runs.repository import RunStore
from onbeat.engine.runs.state import WHOLE, Run, StepState
from onbeat.secrets.vault import Vault
from onbeat.storage.transaction import Tx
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
    # A retried run that is stopped early has gaps between the items that it took over.
    stored = dict(zip(items, store.outputs(list(items.values())), strict=True))
    return [stored.get(position) for position in range(max(items, default=-1) + 1)]


def _lately_read(_tx: Tx) -> dict[StepState, dict[str, Any]]:
    return {}


class Variables:
    """Builds only what a graph uses: most steps use nothing."""

    def __init__(self, tx: Tx, store: RunStore, vault: Vault) -> None:
        self._store = store
        self._vault = vault
        # Many steps may begin on one large output, so what a transaction reads is kept for the next.
        self._read = tx.kept(_lately_read)
        self._read_before = self._read.copy()
        self._read.clear()

    def of_step(self, run: Run, step: Step, state: StepState) -> dict[str, Any]:
        if not run.graph.uses:
            return {}
        found = self._of_run(run, max(state.attempts, 1))
        fanout = run.fanout(step.id) if state.item != WHOLE else None
        if fanout:
            found["item"] = self.items(run, step)[state.item]
        if fanout and fanout.reads is not None:
            found["steps"] = fanout.reads
        elif "steps" in run.graph.uses:
            found["steps"] = self._steps(run, run.graph.upstream(step) if step.reads is None else step.reads)
            if fanout:
                fanout.reads = found["steps"]
        return found

    def of_ended_run(self, run: Run) -> dict[str, Any]:
        steps = self._steps(run, run.steps if "steps" in run.graph.uses else ())
        return self.with_secrets(run, {**self._of_run(run, 1), "steps": steps})

    def with_secrets(self, run: Run, variables: dict[str, Any]) -> dict[str, Any]:
        return with_secrets(run, variables, self._vault)

    def items(self, run: Run, step: Step) -> list[Any]:
        fanout = run.fanout(step.id)
        if fanout.values is None:
            fanout.values = self._vault.reveal(self._store.outputs([run.steps[step.id]])[0])
        return fanout.values

    def _output(self, run: Run, step: Step) -> Any:
        stored = stored_outputs(self._store, run, step)
        if isinstance(stored, list):
            return [self._vault.reveal(member) for member in stored]
        return self._vault.reveal(stored)

    def _of_run(self, run: Run, attempt: int) -> dict[str, Any]:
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
        return found

    def _steps(self, run: Run, step_ids: Iterable[str]) -> dict[str, Any]:
        return {step_id: self._step(run, run.steps[step_id]) for step_id in step_ids}

    def _step(self, run: Run, state: StepState) -> dict[str, Any]:
        if state in self._read_before:
            self._read[state] = self._read_before[state]
        elif state not in self._read:
            output = self._output(run, run.graph.by_id[state.step])
            self._read[state] = {"status": state.status, "output": output, "error": state.error}
        return self._read[state]


def with_secrets(run: Run, variables: dict[str, Any], vault: Vault) -> dict[str, Any]:
    """Secrets are for expressions only; nodes get what those make of them."""
    if "secrets" not in run.graph.uses:
        return variables
    if vault.problem:
        raise Conflict(vault.problem)
    return {**variables, "secrets": vault.values}
