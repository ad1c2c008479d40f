"""What people ask of runs: start one, cancel some, retry one."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from onbeat.api.requests import RunRequest
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, Invalid, OnbeatError
from onbeat.core.values import canonical_json, from_json, to_json
from onbeat.engine.admission.decisions import Refusal
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.engine import Engine
from onbeat.engine.execution.scratch import hand_over, scratch_root
from onbeat.engine.history.runs import get_run
from onbeat.engine.runs.body import compile_body, launch_of
from onbeat.engine.runs.outputs import Outputs
from onbeat.engine.runs.state import Context, Run, StepState, Stop
from onbeat.engine.runs.submission import Launch, Submission
from onbeat.secrets.vault import holds_secret, vault_of
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import idempotency
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import with_upstream
from onbeat.workflows.versions import Program

_EARLIER = Prepared(
    select(idempotency.c.request_hash, idempotency.c.run_id).where(idempotency.c.id == bindparam("key"))
)
_REMEMBER = Prepared(idempotency.insert())


def accepted(result: Run | Refusal) -> Run:
    if isinstance(result, Run):
        return result
    if result.gate == "invalid":
        raise Invalid(result.reason)
    raise Conflict(f"turned away: {result.reason}", code=result.gate)


def start_runs(tx: Tx, requests: list[RunRequest]) -> list[Run | OnbeatError]:
    """A result for each request: one that is refused does not fail the others."""
    prepared: dict[bytes, Submission] = {}
    results: list[Run | OnbeatError] = []
    for request in requests:
        try:
            key = canonical_json(request)
            if key not in prepared:
                body = compile_body(tx, request, one_off=True)
                prepared[key] = Submission(launch_of(tx, body), "api", tags=body.tags)
            results.append(accepted(*Runs.of(tx).submit([prepared[key]])))
        except OnbeatError as error:
            results.append(error)
    Runs.of(tx).settle()
    return results


def start_run(tx: Tx, request: RunRequest, idempotency_key: str | None = None) -> Run:
    if idempotency_key is not None:
        key, request_hash = digest(idempotency_key, size=16), digest(request, size=16)
        for earlier_hash, run_id in tx.rows(_EARLIER, key=key):
            if earlier_hash != request_hash:
                raise Conflict("this Idempotency-Key was already used for a different request", code="key_reused")
            return get_run(tx, run_id)
    (run,) = start_runs(tx, [request])
    if isinstance(run, OnbeatError):
        raise run
    if idempotency_key is not None:
        tx.later(_REMEMBER, id=key, request_hash=request_hash, run_id=run.id)
    return run


def cancel_run(tx: Tx, run: Run) -> None:
    """A second cancel also stops the clean-up steps that the first one spared."""
    if run.finished_at is not None:
        if run.status == "cancelled":
            return
        raise Conflict(f"{run.id} has already {run.status}, so there is nothing to cancel")
    Runs.of(tx).stop(run, Stop("cancelled", f"cancelled by {tx.actor}", cleanup_too=run.context.stop is not None))
    Runs.of(tx).settle()


def cancel_runs(tx: Tx, run_ids: Sequence[str]) -> list[str]:
    """Returns those that had not ended. The clean-up of one that is already stopping goes on."""
    runs = Runs.of(tx)
    known = runs.store.load(run_ids)
    live = [run for run in map(known.get, run_ids) if run and run.finished_at is None]
    runs.progress.shut_out_claims(*live)
    for run in live:
        runs.stop(run, Stop("cancelled", f"cancelled by {tx.actor}"))
    runs.settle()
    return [run.id for run in live]


def retry_run(tx: Tx, old: Run) -> Run:
    if old.finished_at is None:
        raise Conflict(f"{old.id} is still {old.status}; wait for it or cancel it first")
    if old.status == "succeeded":
        raise Conflict(f"{old.id} succeeded, so there is nothing to retry")
    if not old.graph.steps:
        raise Conflict(f"{old.id} never had a body to run, so it cannot be retried")
    reused = _reusable(tx, old)
    with_secrets = [stored for stored in _carried_over(old, reused) if stored and holds_secret(stored)]
    if not all(map(vault_of(tx).still_masks, with_secrets)):
        raise Conflict(f"{old.id} holds a secret that has since been deleted or replaced; start a new run")
    program = Program(old.graph_id, old.graph, old.workflow, old.version)
    scratch = hand_over(old, scratch_root(tx.service(Engine).work_folder))
    had = old.context
    context = Context(
        variables=had.variables,
        requires=had.requires,
        priority=had.priority,
        quiet=had.quiet,
        retry_of=old.id,
        scratch=scratch,
        left_files=had.left_files,
    )
    launch = Launch(program, old.title, to_json(vault_of(tx).reveal(old.input)), old.target, context)
    submission = Submission(
        launch,
        old.origin,
        schedule_id=old.schedule_id,
        scheduled_at=old.scheduled_at,
        tags=tuple(from_json(old.tags)),
        reused_steps=reused,
    )
    run = accepted(*Runs.of(tx).submit([submission]))
    if scratch:
        old.context = replace(old.context, scratch_handed_to=run.id)
    Runs.of(tx).settle()
    return run


def _carried_over(old: Run, reused: Sequence[tuple[StepState, str | None]]) -> Iterator[str | None]:
    yield from (old.input, *old.context.variables.values())
    for state, output in reused:
        yield from (state.item_list, output)


def _reusable(tx: Tx, old: Run) -> tuple[tuple[StepState, str | None], ...]:
    """The steps and items that succeeded, with all that led up to them."""
    graph = old.graph
    kept = {step for step, state in old.steps.items() if state.status == "succeeded" and not graph.by_id[step].cleanup}
    for step_id, fanout in old.fanouts.items():
        if not graph.by_id[step_id].cleanup and any(item.status == "succeeded" for item in fanout.states.values()):
            kept.update(graph.by_id[step_id].needs)
    kept = with_upstream(kept, graph.needs)
    states: list[StepState] = []
    for step_id, whole in old.steps.items():
        step = graph.by_id[step_id]
        items = list(old.fanout(step_id).states.values()) if step.for_each is not None else []
        if step_id not in kept:
            items = [item for item in items if item.status == "succeeded"]
            if not items or step.cleanup:
                continue
            whole = StepState(
                old.id, step_id, waiting_for="items", attempts=1, started_at=tx.now, item_list=whole.item_list
            )
        states += [whole, *items]
    return tuple(zip(states, Outputs.of(tx).read(states), strict=True))
