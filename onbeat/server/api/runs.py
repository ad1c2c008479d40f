"""Routes for runs."""

from functools import partial
from typing import Annotated, Any

from pydantic import SkipValidation, StringConstraints
from starlette.requests import Request
from starlette.responses import Response

from onbeat.api import records, requests
from onbeat.core.batches import batches
from onbeat.core.errors import Invalid, OnbeatError
from onbeat.engine import commands
from onbeat.engine.admission import approvals
from onbeat.engine.history.items import ItemChoice, item_records
from onbeat.engine.history.large_values import cut_off_large
from onbeat.engine.history.records import ended_run_detail, is_all_in_memory, run_detail, run_record
from onbeat.engine.history.run_search import oldest_searched, search_conditions
from onbeat.engine.history.runs import (
    LIVE,
    SCHEDULE_TAG,
    find_run_id,
    find_runs,
    find_step,
    get_run,
    list_runs,
    live_among,
    tag_for_schedules,
)
from onbeat.engine.runs.body import WORKFLOW_KINDS
from onbeat.engine.runs.outputs import output_of
from onbeat.engine.runs.state import Run
from onbeat.schedules.history.names import ids_ever_called, ids_shown_with
from onbeat.server.api.arguments import IdempotencyKey, Query
from onbeat.server.api.base import (
    Routes,
    caller,
    read_own,
    reply,
    reply_in_pieces,
    reply_started,
    require,
    system_of,
    write,
)
from onbeat.server.api.batches import each_checked, write_in_turns
from onbeat.server.api.narrow_keys import check_retry, checked_run
from onbeat.server.api.paging import Cursor, Label, Limit, RunCursor, ValueLimit, page_record
from onbeat.server.api.reading import LARGEST_BATCH
from onbeat.server.keys import Principal
from onbeat.storage.tables import runs
from onbeat.storage.transaction import Tx

routes = Routes("runs")
_Tag = Annotated[str, StringConstraints(max_length=320, pattern=r"^[^\x00]*$")]
_KEYED_WEIGHT = 10  # each key is looked up
_CANCELS_PER_TURN = 250
_MOST_TAGS = 10
Tags = Annotated[list[_Tag], Query(default_factory=list, max_length=_MOST_TAGS)]
_CHOOSING_FIELDS = {"kind", "target", "version", "input", "tags", "priority", "at", "timezone", "delay"}


def _allowed(principal: Principal, fields: requests.StartRequest) -> requests.StartRequest:
    """The scope `run` picks a stored workflow and its input. It has no say in what is executed, or where."""
    if principal.only:
        return checked_run(principal, fields)
    if principal.scope != "admin":
        given = {field for field, value in fields.items() if value not in (None, {})}
        if fields.get("kind") not in (*WORKFLOW_KINDS, None):
            require(principal, "admin", "submitting a body")
        if beyond := given - _CHOOSING_FIELDS:
            require(principal, "admin", f"setting `{min(beyond)}`")
    return fields


@routes.add("POST", "/runs", "run", records.RunDetail, 201, always_writes=True, narrow=True)
async def start_run(
    request: Request, fields: requests.StartRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """A repeat with the same `Idempotency-Key` answers with the first run."""
    fields = _allowed(caller(request), fields)

    def start(tx: Tx) -> records.RunDetail:
        return run_detail(tx, commands.start_run(tx, fields, idempotency_key or None))

    return await reply_started(request, await write(request, start))


@routes.add("POST", "/runs/batch", "run", list[records.Run | records.Error], largest=LARGEST_BATCH, narrow=True)
async def start_runs(
    request: Request, batch: list[SkipValidation[requests.StartRequest]], idempotency_key: IdempotencyKey = None
) -> Response:
    """For each request, its record or its error. A repeat under one key starts none twice."""
    checked, principal = await each_checked(requests.StartRequest, batch), caller(request)
    checked = [each if isinstance(each, OnbeatError) else _allowed(principal, each) for each in checked]

    def start_once(tx: Tx, position: int, fields: requests.StartRequest) -> Run | OnbeatError:
        try:
            return commands.start_run(tx, fields, f"{idempotency_key}\n{position}")
        except OnbeatError as error:
            return error

    def start(part: dict[int, requests.StartRequest], tx: Tx) -> list[Any]:
        if idempotency_key:
            results = [start_once(tx, at, one) for at, one in part.items()]
        else:
            results = commands.start_runs(tx, list(part.values()))
        return [run_record(result, output_of(tx, result)) if isinstance(result, Run) else result for result in results]

    return reply(await write_in_turns(request, checked, _KEYED_WEIGHT if idempotency_key else 1, start))


@routes.add("GET", "/runs", "read", records.Page[records.Run], narrow=True)
async def get_runs(
    request: Request,
    tag: Tags,
    status: records.RunStatus | None = None,
    workflow: Label = None,
    waiting: bool = False,
    q: Label = None,
    value_limit: ValueLimit = None,
    limit: Limit = 100,
    cursor: RunCursor = None,
) -> Response:
    """Newest first. A run must have every tag given; `schedule:` may be followed by a name.

    With `waiting`, only runs that have a step which waits for approval. `q` is a part of the title, schedule, tags
    or error. It looks at 100,000 runs for each page, so a page may be short and still have a `next`.
    """

    def read(tx: Tx) -> dict[str, Any]:
        oldest = oldest_searched(tx, cursor) if q else None
        found = list_runs(
            tx,
            *(search_conditions(q, ids_shown_with(tx, q), oldest) if q else ()),
            with_tags=with_schedule_ids(tx, tag),
            status=status,
            workflow=workflow,
            waiting=waiting,
            before=cursor,
            limit=limit + 1,
        )
        cut_off_large(tx, found, ["input", "output"], value_limit)
        page = page_record(found, limit, lambda run: run["id"])
        return page | {"next": page["next"] or oldest}

    return await reply_in_pieces(request, await read_own(request, read))


def with_schedule_ids(tx: Tx, tags: list[str]) -> list[str]:
    return [_with_schedule_id(tx, tag) for tag in tags]


def _with_schedule_id(tx: Tx, tag: str) -> str:
    reference = tag.removeprefix(SCHEDULE_TAG)
    if reference != tag and not (reference.startswith("sch-") and len(reference) == 20):
        return tag_for_schedules(ids_ever_called(tx, reference))
    return tag


@routes.add("GET", "/runs/{run}", "read", records.RunDetail, narrow=True)
async def get_one_run(
    request: Request, run: str, wait: Annotated[float, Query(ge=0, le=60)] = 0, value_limit: ValueLimit = None
) -> Response:
    """With `wait`, the answer comes when the run has ended, or after that many seconds.

    `valueLimit` is for the outputs of its steps.
    """
    system = system_of(request)

    def read(tx: Tx) -> records.RunDetail:
        found = run_detail(tx, get_run(tx, run))
        cut_off_large(tx, found["steps"], ["output"], value_limit)
        return found

    if wait:
        if not system.ended_runs.knows(run, caller(request).narrow_key):
            run = await read_own(request, lambda tx: find_run_id(tx, run))
        if (ended := await system.ended_runs.wait(run, wait)) and is_all_in_memory(ended):
            return reply(ended_run_detail(ended))
    return await reply_in_pieces(request, await read_own(request, read))


@routes.add("POST", "/runs/{run}/cancel", "run", records.RunDetail, narrow=True)
async def cancel_run(request: Request, run: str) -> Response:
    def cancel(tx: Tx) -> records.RunDetail:
        found = get_run(tx, run)
        commands.cancel_run(tx, found)
        return run_detail(tx, found)

    return await reply_in_pieces(request, await write(request, cancel))


@routes.add("POST", "/runs/{run}/approve", "run", records.RunDetail)
async def approve_run(request: Request, run: str, fields: requests.AnswerRequest | None = None) -> Response:
    """The step may be in a child run. The first answer stands, and a later one is a conflict."""
    return await _answer(request, run, fields or {}, approves=True)


@routes.add("POST", "/runs/{run}/reject", "run", records.RunDetail)
async def reject_run(request: Request, run: str, fields: requests.RejectRequest | None = None) -> Response:
    """Cancels the run that asked, and the runs above it."""
    return await _answer(request, run, {**(fields or {}), "input": None}, approves=False)


async def _answer(request: Request, run: str, fields: requests.AnswerRequest, *, approves: bool) -> Response:
    def answer(tx: Tx) -> records.RunDetail:
        found = get_run(tx, run)
        approvals.answer(tx, found, fields, caller(request).key_name, approves=approves)
        return run_detail(tx, found)

    return await reply_in_pieces(request, await write(request, answer))


@routes.add("POST", "/runs/cancel", "run", records.Cancelled, narrow=True)
async def cancel_runs(request: Request, fields: requests.CancelRequest) -> Response:
    """Those of the chosen runs that have not ended. The clean-up of one that is already stopping goes on."""
    ids, tags = fields.get("ids"), fields.get("tags") or []
    status, workflow, is_dry = fields.get("status"), fields.get("workflow"), fields.get("dryRun", False)
    if (ids is None) != bool(tags or status or workflow):
        raise Invalid("say which runs to cancel: either their ids, or filters by tag, status or workflow")
    if status not in (None, *LIVE):
        raise Invalid(f"runs with the status {status} have ended; choose queued or running", field="status")
    if len(tags) > _MOST_TAGS:
        raise Invalid(f"there are {len(tags)} tags; the limit is {_MOST_TAGS}", field="tags")
    for field, labels in (("tags", tags), ("workflow", [] if workflow is None else [workflow])):
        if not all(label and label.isprintable() for label in labels):
            raise Invalid(f"`{field}` is empty or not printable, so it matches no run", field=field)

    def matching(status: str, before: str | None, tx: Tx) -> list[str]:
        wanted = with_schedule_ids(tx, tags)
        found = find_runs(
            tx, [runs.c.id], with_tags=wanted, status=status, workflow=workflow, before=before, limit=1_000
        )
        return [run.id for run in found]

    chosen = set(await read_own(request, lambda tx: live_among(tx, ids)) if ids else ())
    for each in () if ids is not None else [status] if status else LIVE:
        before = None
        while found := await read_own(request, partial(matching, each, before)):
            chosen.update(found)
            before = found[-1]
    # Newest first, so that a cancel does not let in a run that waits behind it and is about to be cancelled too.
    ordered, cancelled = sorted(chosen, reverse=True), []
    for part in batches(ordered, _CANCELS_PER_TURN):
        cancelled += part if is_dry else await write(request, partial(commands.cancel_runs, run_ids=part))
    return reply({"ids": cancelled, "dryRun": is_dry})


@routes.add("POST", "/runs/{run}/retry", "run", records.RunDetail, 201, narrow=True)
async def retry_run(request: Request, run: str, fields: requests.RetryRequest | None = None) -> Response:
    def retry(tx: Tx) -> records.RunDetail:
        found = get_run(tx, run)
        check_retry(caller(request), found, fields or {})
        return run_detail(tx, commands.retry_run(tx, found, fields or {}))

    return await reply_started(request, await write(request, retry))


@routes.add("GET", "/runs/{run}/steps/{step}/items", "read", records.Page[records.Item], narrow=True)
async def list_items(
    request: Request,
    run: str,
    step: str,
    status: records.StepStatus | None = None,
    q: Label = None,
    failed_first: Annotated[bool, Query(alias="failedFirst")] = False,
    value_limit: ValueLimit = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Response:
    """Of a for_each, in order. `q` is a part of the value or the error."""
    choice = ItemChoice(status, q, failed_first)

    def read(tx: Tx) -> list[records.Item]:
        found = item_records(tx, get_run(tx, find_step(tx, run, step)), step, choice, int(cursor or -1), limit + 1)
        cut_off_large(tx, found, ["output"], value_limit)
        return found

    found = await read_own(request, read)
    return await reply_in_pieces(
        request, page_record(found, limit, lambda item: choice.place(item["item"], item["status"]))
    )
