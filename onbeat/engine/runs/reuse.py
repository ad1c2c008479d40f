"""Which steps a retry takes over from the run before it."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace
from sqlalchemy import select

from onbeat.core.errors import Conflict
from onbeat.core.values import canonical_json
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.state import WHOLE, Context, Run, StepState
from onbeat.engine.runs.submission import ReusedSteps
from onbeat.secrets.vault import holds_secret, vault_of
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import steps
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph, with_upstream
from onbeat.workflows.kinds.registry import kind_of

_REUSED = Prepared(select(steps.c.reused_from).distinct().where(among(steps.c.reused_from, "ids")))


class Reuse(NamedTuple):
    states: list[StepState]  # copies, of steps and items
    added_needs: dict[str, tuple[str, ...]]  # this and the next are as in `Context`
    approved_in: dict[str, dict[int, str]]

    def context_after(self, old: Run) -> Context:
        return Context(
            requires=old.context.requires,
            priority=old.context.priority,
            retry_of=old.id,
            added_needs=self.added_needs,
            approved_in=self.approved_in,
        )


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
    approved_in = {
        step_id: children
        for step_id, children in old.context.approved_in.items()
        if step_id in graph.by_id and step_id not in again
    }
    partly_done = {
        step_id for step_id, done in items.items() if done or (step_id in approved_in and old.steps[step_id].item_list)
    }
    kept = with_upstream(succeeded.union(*(graph.needs[step_id] for step_id in partly_done)), graph.needs)
    to_run = [step.id for step in graph.steps if step.id not in kept and (step.id in asked_for or not step.cleanup)]
    before_them = (need for step_id in to_run for need in graph.needs[step_id])
    outdated = with_upstream(before_them, graph.needs) if asks_again else set()
    asked = {
        step_id
        for step_id in kept
        if (_asks(graph, step_id) or step_id in approved_in)
        and (step_id in outdated or not all(_succeeded(old, step_id, at) for at in approved_in.get(step_id, [WHOLE])))
    }
    for step_id in outdated & approved_in.keys() & items.keys():
        items[step_id] = [each for each in items[step_id] if each.item not in approved_in[step_id]]
    # A clean-up step that is not kept runs afresh.
    approved_in = {each: approved_in[each] for each in approved_in if each in kept or not graph.by_id[each].cleanup}
    begun = {step_id: items[step_id] for step_id in partly_done}
    return _take_over(old, graph, kept - asked, begun, asked, approved_in, now)


def plan_asking_again(old: Run, graph: Graph, now: int) -> Reuse:
    """All of a child run that succeeded, but for the approvals in it and below it."""
    approved_in = old.context.approved_in
    asked = {*_approvals(old), *approved_in}
    begun = {
        step_id: [each for each in old.fanout(step_id).states.values() if each.item not in children]
        for step_id, children in approved_in.items()
        if WHOLE not in children
    }
    return _take_over(old, graph, old.steps.keys() - asked, begun, asked, approved_in, now)


def note_approvals(parent: Run, state: StepState, child: Run) -> None:
    """The child has succeeded."""
    if child.context.approved_in or _approvals(child):
        noted = parent.context.approved_in
        children = {**noted.get(state.step, {}), state.item: child.id}
        parent.context = replace(parent.context, approved_in={**noted, state.step: children})


def with_outputs(tx: Tx, old: Run, reuse: Reuse) -> ReusedSteps:
    """It is refused if the new run would show a secret."""
    outputs = Outputs.of(tx).read(reuse.states)
    carried_over = (old.input, *old.context.variables.values(), *outputs, *(each.item_list for each in reuse.states))
    if not all(vault_of(tx).still_masks(stored) for stored in carried_over if stored and holds_secret(stored)):
        raise Conflict(f"{old.id} holds a secret that has since been deleted or replaced; start a new run")
    return tuple(zip(reuse.states, outputs, strict=True))


def _asks(graph: Graph, step_id: str) -> bool:
    return kind_of(graph.by_id[step_id].kind).asks_a_person


def _approvals(run: Run) -> list[str]:
    return [step_id for step_id in run.steps if _asks(run.graph, step_id) and _succeeded(run, step_id, WHOLE)]


def _succeeded(run: Run, step_id: str, item: int) -> bool:
    return (state := run.state(step_id, item)) is not None and state.ended_as == "succeeded"


def _take_over(
    old: Run,
    graph: Graph,
    kept: set[str],
    begun: dict[str, list[StepState]],
    asked: set[str],
    approved_in: dict[str, dict[int, str]],
    now: int,
) -> Reuse:
    """The steps `kept`, and of those `begun` the given items. What runs after them waits for those `asked`."""
    states: list[StepState] = []
    for step_id, whole in old.steps.items():
        if step_id in kept:
            states += (whole, *(old.fanouts[step_id].states.values() if step_id in old.fanouts else ()))
        elif step_id in begun:
            rest = StepState(
                old.id, step_id, waiting_for="items", attempts=1, started_at=now, item_list=whole.item_list
            )
            states += (rest, *begun[step_id])
    copies = [replace(state, reused_from=state.reused_from or old.id) if state.ended_as else state for state in states]
    added_needs: dict[str, tuple[str, ...]] = {}
    for approval in sorted(asked):
        for step_id in _first_to_run_after(graph, approval, kept):
            added_needs[step_id] = (*added_needs.get(step_id, ()), approval)
    return Reuse(copies, added_needs, approved_in)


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
