"""What expressions and code see of a run."""

from collections.abc import Collection, Iterable
from functools import partial
from typing import Any

from onbeat.core.allowance import TooSlow
from onbeat.core.errors import Conflict
from onbeat.core.values import from_json
from onbeat.engine.runs.outputs import Outputs, Unread
from onbeat.engine.runs.state import WHOLE, Run, StepState
from onbeat.engine.runs.stored_vars import stored_vars
from onbeat.secrets.vault import Vault, vault_of
from onbeat.storage.transaction import Part, Tx
from onbeat.workflows.graph import Step

NO_PREVIOUS = {"run_id": None, "scheduled_at": None, "output": None}
_NO_SCHEDULE = {"id": None, "name": None, "scheduled_at": None, "previous": NO_PREVIOUS}


def output_owners(run: Run, step: Step) -> list[StepState] | StepState | None:
    """The ended step, or under for_each its items."""
    state = run.steps.get(step.id)
    if state is None or state.finished_at is None:
        return None
    if step.for_each is None:
        return state
    if state.item_list is None:
        return None
    items = run.fanout(step.id).states
    # A retried run that is stopped early has gaps between the items that it took over.
    return [items.get(at) or StepState(run.id, step.id, at) for at in range(max(items, default=-1) + 1)]


def steps_read_by(run: Run, step: Step) -> Iterable[str]:
    if "steps" not in run.graph.uses:
        return ()
    return run.graph.upstream(step) if step.reads is None else step.reads


def _lately_read(_tx: Tx) -> dict[StepState, dict[str, Any]]:
    return {}


class Variables(Part):
    """Builds only what a graph uses: most steps use nothing."""

    def __init__(self, tx: Tx) -> None:
        super().__init__(tx)
        self._vault = vault_of(tx)
        # Many steps may begin on one large output, so what a transaction reads is kept for the next.
        self._read = tx.kept(_lately_read)
        self._read_before = self._read.copy()
        self._read.clear()

    def of_step(self, run: Run, step: Step, item: int, attempt: int) -> dict[str, Any]:
        if not run.graph.uses:
            return {}
        found = self._of_run(run, attempt)
        fanout = run.fanout(step.id) if item != WHOLE else None
        if fanout:
            found["item"] = self.items(run, step)[item]
        if fanout and fanout.reads is not None:
            found["steps"] = fanout.reads
        elif "steps" in run.graph.uses:
            found["steps"] = self._steps(run, steps_read_by(run, step))
            if fanout:
                fanout.reads = found["steps"]
        return found

    def of_ended_run(self, run: Run) -> dict[str, Any]:
        steps = self._steps(run, run.steps if "steps" in run.graph.uses else ())
        return {**self._of_run(run, 1), "steps": steps}

    def items(self, run: Run, step: Step) -> list[Any]:
        fanout = run.fanout(step.id)
        if fanout.values is None:
            fanout.values = self._vault.reveal(run.steps[step.id].item_list)
        return fanout.values

    def _output(self, run: Run, step: Step) -> Any:
        owners = output_owners(run, step)
        if isinstance(owners, list):
            return Outputs.of(self.tx).decode(run.job, owners, partial(_reveal_all, self._vault))
        if owners and owners.output_id:
            return Outputs.of(self.tx).decode(run.job, [owners], partial(_reveal_one, self._vault))
        return self._vault.reveal(owners.output if owners else None)

    def _of_run(self, run: Run, attempt: int) -> dict[str, Any]:
        uses = run.graph.uses
        if run.derived.values is None:
            stored = {"input": run.input, **run.context.variables}
            run.derived.values = {name: self._vault.reveal(stored.get(name)) for name in stored if name in uses}
            run.derived.values.setdefault("event", None)
            if "schedule" in uses:
                run.derived.values.setdefault("schedule", _NO_SCHEDULE)
        found = dict(run.derived.values)
        if "vars" in uses:
            found["vars"] = stored_vars(self.tx)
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


def _reveal_all(vault: Vault, stored: Iterable[str | None]) -> list[Any]:
    return list(map(vault.reveal, stored))


def _reveal_one(vault: Vault, stored: Iterable[str | None]) -> Any:
    return _reveal_all(vault, stored)[0]


def require_outputs(variables: dict[str, Any]) -> None:
    """Work that needs an output which is still unread can only be done in another process."""
    if "steps" in variables and any(isinstance(step["output"], Unread) for step in variables["steps"].values()):
        raise TooSlow


def for_expressions(variables: dict[str, Any], uses: Collection[str], vault: Vault) -> dict[str, Any]:
    """Secrets are for expressions only; nodes get what those make of them."""
    require_outputs(variables)
    if "secrets" not in uses:
        return variables
    if vault.problem:
        raise Conflict(vault.problem)
    return {**variables, "secrets": vault.values}
