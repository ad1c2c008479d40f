"""What people ask of runs: start one, cancel some, retry one."""

from collections.abc import Sequence

from msgspec.structs import replace
from sqlalchemy import bindparam, select

from onbeat.api.requests import RetryRequest, StartRequest
from onbeat.core.digests import digest
from onbeat.core.errors import Conflict, Invalid, NotFound, OnbeatError
from onbeat.core.values import canonical_json, from_json, to_json
from onbeat.core.wording import first_few
from onbeat.engine.admission.decisions import Refusal
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.engine import Engine
from onbeat.engine.execution.scratch import hand_over, scratch_root
from onbeat.engine.history.runs import get_run
from onbeat.engine.runs.auditing import note_starter, record_on_run
from onbeat.engine.runs.body import check_run_input, compile_body, launch_of
from onbeat.engine.runs.reuse import changed_steps, plan_reuse, with_outputs
from onbeat.engine.runs.start_times import start_time
from onbeat.engine.runs.state import Run, Stop, shown_status
from onbeat.engine.runs.submission import Launch, Submission, make_launch
from onbeat.secrets.vault import vault_of
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import idempotency
from onbeat.storage.transaction import Tx
from onbeat.workflows.graph import Graph
from onbeat.workflows.loading.run_env import with_env
from onbeat.workflows.stored_graphs import load_graph
from onbeat.workflows.versions import Program, Workflows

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


def start_runs(tx: Tx, requests: list[StartRequest]) -> list[Run | OnbeatError]:
    """A result for each request: one that is refused does not fail the others."""
    prepared: dict[bytes, Submission] = {}
    results: list[Run | OnbeatError] = []
    for request in requests:
        try:
            key = canonical_json(request)
            if key not in prepared:
                body = compile_body(tx, request, one_off=True)
                prepared[key] = Submission(launch_of(tx, body), "api", tags=body.tags, narrow_key=tx.narrow_key)
            if (at := start_time(request, tx.now)) is None:
                (result,) = Runs.of(tx).submit([prepared[key]])
            else:
                result = Runs.of(tx).submit_delayed(prepared[key], at)
            results.append(note_starter(tx, accepted(result)))
        except OnbeatError as error:
            results.append(error)
    Runs.of(tx).settle()
    return results


def start_run(tx: Tx, request: StartRequest, idempotency_key: str | None = None) -> Run:
    if idempotency_key is not None:
        own_key = [tx.narrow_key, idempotency_key] if tx.narrow_key else idempotency_key
        key, request_hash = digest(own_key, size=16), digest(request, size=16)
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
    _cancel(tx, run, cleanup_too=run.context.stop is not None)
    Runs.of(tx).settle()


def _cancel(tx: Tx, run: Run, *, cleanup_too: bool = False) -> None:
    record_on_run(tx, run, "cancel", {"status": shown_status(run.status)}, {"status": "cancelled"})
    Runs.of(tx).stop(run, Stop("cancelled", f"cancelled by {tx.actor}", cleanup_too=cleanup_too))


def cancel_runs(tx: Tx, run_ids: Sequence[str]) -> list[str]:
    """Returns those that had not ended. The clean-up of one that is already stopping goes on."""
    runs = Runs.of(tx)
    known = runs.store.load(run_ids)
    live = [run for run in map(known.get, run_ids) if run and run.finished_at is None]
    runs.progress.shut_out_claims(*live)
    for run in live:
        _cancel(tx, run)
    runs.settle()
    return [run.id for run in live]


def retry_run(tx: Tx, old: Run, request: RetryRequest) -> Run:
    if old.finished_at is None:
        raise Conflict(f"{old.id} is still {shown_status(old.status)}; wait for it or cancel it first")
    if not old.graph.steps:
        raise Conflict(f"{old.id} never had a body to run, so it cannot be retried")
    # As it is stored, without the needs that an earlier retry added.
    before = Program(old.graph_id, load_graph(tx, old.graph_id), old.workflow, old.version)
    latest = request.get("latest")
    program = _published(tx, old) if latest else before
    graph, from_steps = program.graph, _from_steps(program.graph, request.get("from"))
    asked_for = from_steps | (changed_steps(before.graph, graph) if latest else set())
    if old.status in ("succeeded", "skipped") and not asked_for:
        outcome = "was skipped" if old.status == "skipped" else old.status
        unchanged = " and none of its steps has changed" if latest else ""
        raise Conflict(f"{old.id} {outcome}{unchanged}, so there is nothing to retry; name a step with --from")
    reuse = plan_reuse(old, graph, asked_for, tx.now, asks_again=bool(latest or from_steps))
    reused = with_outputs(tx, old, reuse)
    scratch, left_files = hand_over(old, scratch_root(tx.service(Engine).work_folder), graph, reuse.states, from_steps)
    had = old.context
    context = replace(
        reuse.context_after(old),
        variables=had.variables,
        env=had.env,
        quiet=had.quiet,
        handling=had.handling,
        scratch=scratch,
        left_files=left_files,
    )
    target = had.delay.target if had.delay else old.target
    launch = Launch(program, old.title, to_json(vault_of(tx).reveal(old.input)), target)
    if latest:
        if graph.input_schema:
            check_run_input(tx, graph.input_schema, launch.input)
        launch = make_launch(program, launch.input)
    graph = with_env(graph.with_needs(reuse.added_needs), had.env)
    launch = replace(launch, program=replace(program, graph=graph), context=context)
    submission = Submission(
        launch,
        old.origin,
        schedule_id=old.schedule_id,
        scheduled_at=old.scheduled_at,
        tags=tuple(from_json(old.tags)),
        reused_steps=reused,
        narrow_key=old.narrow_key,
    )
    run = note_starter(tx, accepted(*Runs.of(tx).submit([submission])))
    record_on_run(tx, old, "retry", after={"run": run.id, "from": sorted(from_steps), "latest": latest or None})
    old.context = replace(had, retried_by=run.id, scratch_handed_to=run.id if scratch else had.scratch_handed_to)
    Runs.of(tx).settle()
    return run


def _published(tx: Tx, old: Run) -> Program:
    if not old.workflow:
        raise Invalid(f"{old.id} did not run a stored workflow, so it has no published version", field="latest")
    return tx.service(Workflows).resolve(tx, old.workflow)


def _from_steps(graph: Graph, given: str | list[str] | None) -> set[str]:
    named = {given} if isinstance(given, str) else set(given or ())
    for step_id in sorted(named - graph.by_id.keys()):
        raise NotFound(
            f"there is no step {step_id[:100]!r}; choose from {first_few(list(graph.by_id), 20)}", field="from"
        )
    return named
