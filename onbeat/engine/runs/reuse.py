"""Which steps a retry takes over from the run before it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import select

from onbeat.core.values import canonical_json
from onbeat.engine.runs.state import Run, StepState
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import steps
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph, with_upstream
from onbeat.workflows.kinds.registry import kind_of

_REUSED = Prepared(select(steps.c.reused_from).distinct().where(among(steps.c.reused_from, "ids")))


class Reuse(NamedTuple):
    states: list[StepState]  # copies, of steps and items
    added_needs: dict[str, tuple[str, ...]]  # see `Context`


def changed_steps(old: Graph, new: Graph) -> set[str]:
    """Compared as JSON, in which 1 and true differ. The folder and the capability are part of every step."""
    before = old.by_id if (old.folder, old.requires) == (new.folder, new.requires) else {}
    return {step.id for step in new.steps if canonical_json(before.get(step.id)) != canonical_json(step)}


def plan_reuse(old: Run, graph: Graph, asked_for: Collection[str], now: int, *, asks_again: bool) -> Reuse:
    """The steps and items that succeeded, with all that led up to them, apart from `asked_for` and what follows it."""
    again = graph.with_downstream(asked_for)
    candidates = [step for step in graph.steps if step.id in old.steps and step.id not in again and not step.cleanup]
    succeeded = {step.id for step in candidates if old.steps[step.id].status == "succeeded"}
    if old.context.skipping:
        succeeded.discard(old.context.skipping.step)  # or the retry would carry on past it
    items = {
        step.id: [item for item in old.fanout(step.id).states.values() if item.status == "succeeded"]
        for step in candidates
        if step.for_each is not None
    }
    partly_done = {step_id for step_id, done in items.items() if done}
    kept = with_upstream(succeeded.union(*(graph.needs[step_id] for step_id in partly_done)), graph.needs)
    to_run = [step.id for step in graph.steps if step.id not in kept and (step.id in asked_for or not step.cleanup)]
    outdated = with_upstream(to_run, graph.needs) if asks_again else set()
    asked = {
        step_id
        for step_id in kept
        if kind_of(graph.by_id[step_id].kind).asks_a_person
        and (step_id in outdated or step_id not in old.steps or old.steps[step_id].status != "succeeded")
    }
    kept -= asked
    states: list[StepState] = []
    for step_id, whole in old.steps.items():
        if step_id in kept:
            states += (whole, *(old.fanouts[step_id].states.values() if step_id in old.fanouts else ()))
        elif step_id in partly_done:
            begun = StepState(
                old.id, step_id, waiting_for="items", attempts=1, started_at=now, item_list=whole.item_list
            )
            states += (begun, *items[step_id])
    copies = [replace(state, reused_from=state.reused_from or old.id) if state.ended_as else state for state in states]
    added_needs: dict[str, tuple[str, ...]] = {}
    for approval in sorted(asked):
        for step_id in _first_to_run_after(graph, approval, kept):
            added_needs[step_id] = (*added_needs.get(step_id, ()), approval)
    return Reuse(copies, added_needs)


def _first_to_run_after(graph: Graph, approval: str, kept: set[str]) -> Iterator[str]:
    seen, frontier = set[str](), [approval]
    while frontier:
        for step in graph.dependents[frontier.pop()]:
            if step.id not in seen:
                seen.add(step.id)
                if step.id in kept:
                    frontier.append(step.id)
                else:
                    yield step.id


def reused_runs(tx: Tx, old: Sequence[Any]) -> set[str]:
    """Those that retention must keep, because they have the logs and artifacts of a later run's steps."""
    return set(tx.scalars(_REUSED, ids=[row.id for row in old])) if old else set()
