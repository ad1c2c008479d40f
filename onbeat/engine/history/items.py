"""The items of a for_each as the API's records."""

from itertools import islice

from onbeat.api import records
from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid
from onbeat.engine.history.large_values import shown_later
from onbeat.engine.runs.state import Run, StepState
from onbeat.secrets.vault import shown


def item_records(run: Run, step_id: str, status: str | None, after: int, limit: int) -> list[records.Item]:
    """There are none until its list has been worked out. Their large outputs are not read yet."""
    if run.graph.by_id[step_id].for_each is None:
        raise Invalid(f"step {step_id} has no for_each, so it has no items", field="step")
    if (whole := run.steps.get(step_id)) is None:
        return []
    values, begun = shown(whole.item_list) or [], run.fanout(step_id).states
    unbegun: records.StepStatus = "pending" if whole.finished_at is None else "skipped"
    states = (
        begun.get(at) or StepState(run.id, step_id, at, waiting_for=None, ended_as=unbegun)
        for at in range(after + 1, len(values))
    )
    return [
        {
            "item": state.item,
            "value": values[state.item],
            "status": state.status,
            "attempts": state.attempts,
            "output": shown_later(state),
            "error": None if state.status == "running" else state.error,
            "childRunId": state.child_id,
            "startedAt": to_iso(state.started_at),
            "finishedAt": to_iso(state.finished_at),
        }
        for state in islice((state for state in states if status in (None, state.status)), limit)
    ]
