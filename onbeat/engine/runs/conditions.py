"""What a step's `if` and `for_each` come to."""

from collections.abc import Collection
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_STEPS
from onbeat.core.values import checked_json
from onbeat.engine.runs.artifacts import with_references
from onbeat.engine.runs.slow_work import Results
from onbeat.engine.runs.state import WHOLE, Run
from onbeat.engine.runs.variables import Variables, for_expressions
from onbeat.expressions.rendering import holds, render
from onbeat.secrets.vault import Vault, vault_of
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Step


def evaluate_step(tx: Tx, run: Run, step: Step, *, failed: bool) -> bool | str:
    """Whether the step is to run, or if it has items their list as it is stored. Raises `Pending`."""
    variables = Variables.of(tx).of_step(run, step, WHOLE, 1)
    if step.reads_artifacts:
        variables = with_references(tx, run, variables)
    arguments = step.condition, step.for_each, variables, run.graph.uses, vault_of(tx), failed
    return Results.of(tx).of_run(run.job, (run.id, step.id, failed), _evaluate, *arguments)


def _evaluate(
    condition: str | None, for_each: Any, variables: dict[str, Any], uses: Collection[str], vault: Vault, failed: bool
) -> bool | str:
    variables = for_expressions(variables, uses, vault)
    if condition is not None and not holds(condition, variables, failed=failed):
        return False
    if for_each is None:
        return True
    items = render(for_each, variables)
    if not isinstance(items, list):
        raise Invalid(f"for_each needs a list, but got {type(items).__name__}")
    if len(items) > MAX_STEPS:
        raise Invalid(f"for_each got {len(items):,} items; the limit is {MAX_STEPS:,}")
    return vault.protect(checked_json(items, "the for_each list"))
