"""Answers to a step that waits for approval. The first one stands, be it a person's or the timeout's."""

from collections.abc import Iterator
from itertools import pairwise

from onbeat.api.requests import AnswerRequest
from onbeat.core.clock import to_iso
from onbeat.core.errors import Conflict, Forbidden, Invalid, NotFound
from onbeat.core.values import checked_json, from_json, to_json
from onbeat.core.wording import first_few
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.runs.auditing import record_on_run
from onbeat.engine.runs.body import check_run_input
from onbeat.engine.runs.outputs import output_of
from onbeat.engine.runs.slow_work import protected
from onbeat.engine.runs.state import Run, StepState, Stop, question_of, shown_status
from onbeat.secrets.vault import shown
from onbeat.storage.transaction import Tx
from onbeat.workflows.inputs import defaults_of
from onbeat.workflows.kinds.registry import kind_of

_LONGEST_COMMENT = 2_000
_MOST_CHILDREN_SEARCHED = 200


def answer(tx: Tx, named: Run, request: AnswerRequest, key: str | None, *, approves: bool) -> None:
    """`key` is the name of the one that the caller showed. The step may be in a child of the run that was named."""
    comment, given = request.get("comment") or None, request.get("input") or {}
    if comment and len(comment) > _LONGEST_COMMENT:
        raise Invalid(f"the comment is longer than the limit of {_LONGEST_COMMENT:,} characters", field="comment")
    run, state = _waiting_step(tx, named, request.get("step"))
    if state.timeout_at is not None and state.timeout_at <= tx.now:  # and its timer fires later in this turn
        raise Conflict(f"{run.id}: {_unanswered(state)}")
    if (approvers := question_of(state).approvers) and key not in approvers:
        raise Forbidden(
            f"step {state.step} can be answered only with the key {' or '.join(approvers)}, and not by {tx.actor}; "
            "set ONBEAT_URL and ONBEAT_KEY"
        )
    document = checked_json(given, "the input")
    if approves and (schema := run.graph.by_id[state.step].config.get("input_schema")):
        check_run_input(tx, schema, document)
        document = to_json(defaults_of(schema) | given)
    runs, by = Runs.of(tx), key or tx.actor
    output = {"by": by, "at": to_iso(tx.now), "comment": comment, "input": from_json(document)}
    stored = protected(tx, runs.vault, run.job, checked_json(output, "the answer"))
    said = {"step": state.step, "comment": comment, "input": output["input"]}
    record_on_run(tx, run, "approve" if approves else "reject", after=said)
    if approves:
        runs.guarded(run, runs.progress.succeed, run, state, stored)
    else:
        reason = f"step {state.step} was rejected by {by}{f': {comment}' if comment else ''}"
        _refuse(runs, run, state, Stop("cancelled", reason), stored)
    runs.settle()


def time_out(runs: Runs, run: Run, state: StepState) -> None:
    _refuse(runs, run, state, Stop("cancelled", _unanswered(state), is_unanswered=True), None)


def time_out_below(runs: Runs, timed: Run, error: str) -> bool:
    """A timeout of a run, or of its caller's step, counts as that of an approval that waits in it, if one does."""
    for run in _with_children(runs.tx, timed):
        for state in run.steps.values() if not run.context.stop else ():
            if state.question:
                reason = f"{error}, before anyone approved step {state.step}"
                _refuse(runs, run, state, Stop("cancelled", reason, is_unanswered=True), None)
                return True
    return False


def _unanswered(state: StepState) -> str:
    return f"step {state.step} timed out at {to_iso(state.timeout_at)}, before anyone approved it"


def _refuse(runs: Runs, run: Run, state: StepState, stop: Stop, output: str | None) -> None:
    """The run and those above it are cancelled. None of them fails, which would start its `failure()` steps."""
    known = runs.store.load(run.context.lineage)
    family = [run, *(known[run_id] for run_id in reversed(run.context.lineage))]
    state.error = runs.vault.masker.mask_error(stop.reason)
    runs.progress.finish(run, state, "cancelled", output)
    for member in family:
        runs.stop(member, stop)
        runs.guarded(member, runs.progress.propagate)  # in case it was stopping already
    for child, parent in pairwise(family):
        if (place := child.context.parent_step) and (calling := parent.state(*place)) and not calling.ended_as:
            calling.stopping = True  # a stop spares a clean-up step


def _waiting_step(tx: Tx, named: Run, step_id: str | None) -> tuple[Run, StepState]:
    approvals = [
        (run, run.steps.get(step.id), step.id)
        for run in _with_children(tx, named)
        for step in run.graph.steps
        if kind_of(step.kind).asks_a_person and step_id in (None, step.id)
    ]
    waiting = [(run, state) for run, state, _ in approvals if state and state.question]
    if own := [each for each in waiting if each[0] is named and step_id]:
        return own[0]
    if len(waiting) > 1:
        choices = first_few([f"{run.id} --step {state.step}" for run, state in waiting], 10)
        raise Invalid(f"several steps wait for approval; name one: {choices}", field="step")
    if waiting:
        return waiting[0]
    if answered := [(run, state) for run, state, _ in approvals if state and state.started_at and state.ended_as]:
        run, state = max(reversed(answered), key=lambda each: each[1].finished_at or 0)
        raise Conflict(f"{run.id}: {_what_became_of(tx, state)}")
    if step_id and not approvals:
        raise NotFound(f"{named.id} has no approve step {step_id[:100]!r}", field="step")
    if not approvals or named.finished_at is not None:
        raise Conflict(f"{named.id} does not wait for approval; its status is {shown_status(named.status)}")
    raise Conflict(f"step {approvals[0][2]} of {approvals[0][0].id} has not asked for approval yet")


def _with_children(tx: Tx, root: Run) -> Iterator[Run]:
    """Level by level, and the live ones of each level first."""
    level, room = [root], _MOST_CHILDREN_SEARCHED
    while level:
        yield from level
        states = [state for run in level for state in (*run.unfinished_states(), *run.steps.values())]
        ids = list(dict.fromkeys(state.child_id for state in states if state.child_id))[:room]
        known, room = Runs.of(tx).store.load(ids), room - len(ids)
        level = [known[run_id] for run_id in ids if run_id in known]


def _what_became_of(tx: Tx, state: StepState) -> str:
    if state.ended_as == "succeeded":
        output = shown(output_of(tx, state))
        return f"step {state.step} was already approved by {output['by']} at {output['at']}"
    return f"it is too late to answer: {state.error or f'step {state.step} was {state.ended_as}'}"
