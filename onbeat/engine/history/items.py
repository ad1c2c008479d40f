"""The items of a for_each as the API's records."""

from heapq import nsmallest
from typing import Any, NamedTuple

from onbeat.api import records
from onbeat.core.clock import to_iso
from onbeat.core.errors import Invalid
from onbeat.core.limits import MAX_STEPS
from onbeat.core.values import to_json
from onbeat.engine.history.large_values import shown_later
from onbeat.engine.history.records import capable_workers, step_wait, unbegun_status
from onbeat.engine.runs.state import Run, StepState
from onbeat.secrets.vault import shown
from onbeat.storage.transaction import Tx


class ItemChoice(NamedTuple):
    status: str | None = None
    text: str | None = None  # a part of the value or the error, in any letter case
    failed_first: bool = False

    def place(self, item: int, status: str) -> int:
        """In the order that was asked for."""
        return item + MAX_STEPS * (self.failed_first and status != "failed")

    def takes(self, state: StepState, value: Any) -> bool:
        if self.status not in (None, state.status):
            return False
        if not self.text:
            return True
        words = f"{value if isinstance(value, str) else to_json(value)}\n{_error(state) or ''}"
        return self.text.casefold() in words.casefold()


def item_records(tx: Tx, run: Run, step_id: str, choice: ItemChoice, after: int, limit: int) -> list[records.Item]:
    """`after` is a place. There are none until its list has been worked out. Their large outputs are not read yet."""
    if run.graph.by_id[step_id].for_each is None:
        raise Invalid(f"step {step_id} has no for_each, so it has no items", field="step")
    if (whole := run.steps.get(step_id)) is None:
        return []
    values, begun, workers = shown(whole.item_list) or [], run.fanout(step_id).states, capable_workers(tx, run)
    states = (
        begun.get(at) or StepState(run.id, step_id, at, waiting_for=None, ended_as=unbegun_status(whole))
        for at in range(len(values))
    )
    chosen = {choice.place(each.item, each.status): each for each in states if choice.takes(each, values[each.item])}
    return [
        {
            "item": state.item,
            "value": values[state.item],
            "status": state.status,
            "attempts": state.attempts,
            "output": shown_later(state),
            "error": _error(state),
            "waitingFor": step_wait(run, state, workers),
            "reused": state.reused_from is not None,
            "childRunId": state.child_id,
            "startedAt": to_iso(state.started_at),
            "finishedAt": to_iso(state.finished_at),
        }
        for state in (chosen[place] for place in nsmallest(limit, (place for place in chosen if place > after)))
    ]


def _error(state: StepState) -> str | None:
    return None if state.status == "running" else state.error
