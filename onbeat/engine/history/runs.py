"""Finds runs."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Select, case, exists, func, select

from onbeat.api import records
from onbeat.core.errors import Invalid, NotFound
from onbeat.core.ids import new_run_id
from onbeat.core.limits import BRIEF
from onbeat.core.wording import first_few
from onbeat.engine.history.records import completed, listed_record
from onbeat.engine.runs.failure_index import RARE_ENDS, ending_key
from onbeat.engine.runs.hooks import Hooks
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.rows import RUNS_BY_ID, with_graphs
from onbeat.engine.runs.state import Run
from onbeat.storage.sql import among
from onbeat.storage.statements import Prepared
from onbeat.storage.tables import live_steps, runs, tags
from onbeat.storage.transaction import Tx

LISTED = [column for column in runs.c if column.name != "context"]
_ASKING = select(live_steps.c.run_id).where(live_steps.c.waiting_for == "approval")
_INPUT_SIZE = func.length(runs.c.input)
_WITHOUT_LARGE_INPUT = [
    *(column for column in LISTED if column.name != "input"),
    case((_INPUT_SIZE <= BRIEF, runs.c.input)).label("input"),
    _INPUT_SIZE.label("input_size"),
]
_ID_LENGTH = len(new_run_id(0))
SCHEDULE_TAG = "schedule:"
LIVE = ("queued", "running")
STORED_LIVE = (*LIVE, "delayed")
_FEW_DELAYED = 5_000
_MANY_DELAYED = select(runs.c.id).where(runs.c.status == "delayed").offset(_FEW_DELAYED).limit(1)
_STATUSES = Prepared(select(runs.c.id, runs.c.status, runs.c.narrow_key).where(among(runs.c.id, "ids")))


def visible_runs(tx: Tx) -> list[Any]:
    return [runs.c.narrow_key == tx.narrow_key] if tx.narrow_key else []


def find_run_id(tx: Tx, reference: str) -> str:
    """The run whose id is, or starts with, `reference`."""
    prefix = reference if reference.startswith("run-") else f"run-{reference}"
    found: Sequence[str] = ()
    if reference and prefix.isascii() and prefix.isprintable():
        found = tx.scalars(
            select(runs.c.id)
            .where(runs.c.id.between(prefix, prefix + "~"), *visible_runs(tx))
            .order_by(runs.c.id)
            .limit(2)
        )
    if not found:
        raise NotFound(f"there is no run {reference[:60]!r}; see `onbeat runs list`")
    if len(found) > 1:
        raise Invalid(f"{reference!r} matches several runs ({found[0]}, {found[1]}, …); type more of the id")
    return found[0]


def get_run(tx: Tx, reference: str) -> Run:
    store = RunRepository.of(tx)
    run = store.get(reference) if len(reference) == _ID_LENGTH and reference.isprintable() else None
    if run and tx.narrow_key in (None, run.narrow_key):
        return run
    run_id = find_run_id(tx, reference)
    return store.load([run_id])[run_id]


def live_among(tx: Tx, references: Sequence[str]) -> list[str]:
    """The ids of those that have not ended. Each must exist."""

    def statuses(ids: list[str]) -> dict[str, str]:
        return {run_id: status for run_id, status, key in tx.rows(_STATUSES, ids=ids) if tx.narrow_key in (None, key)}

    status_of = statuses([each for each in references if each.isprintable()])
    by_prefix = [find_run_id(tx, each) for each in references if each not in status_of]
    status_of.update(statuses(by_prefix))
    return [run_id for run_id, status in status_of.items() if status in STORED_LIVE]


def find_step(tx: Tx, reference: str, step: str | None) -> str:
    """The id of the run, which must have that step if one is given."""
    run_id = find_run_id(tx, reference)
    if step is not None:
        (run,) = with_graphs(tx, tx.rows(RUNS_BY_ID, ids=[run_id]))
        if step not in run.graph.by_id:
            raise NotFound(f"{run_id} has no step {step!r}; it has {first_few(list(run.graph.by_id), 20)}")
    return run_id


def list_runs(tx: Tx, *conditions: Any, **choice: Any) -> list[records.Run]:
    """As `find_runs` chooses them. Their large inputs and outputs are not read yet: see `RecordJson`."""
    return completed(tx, list(map(listed_record, find_runs(tx, _WITHOUT_LARGE_INPUT, *conditions, **choice))))


def find_runs(
    tx: Tx,
    columns: Sequence[Any],
    *conditions: Any,
    with_tags: Sequence[str] = (),
    status: str | None = None,
    workflow: str | None = None,
    waiting: bool = False,
    with_delayed: bool = True,
    before: str | None = None,
    limit: int,
) -> list[Any]:
    """Newest first."""
    filters: list[Any] = [*conditions, runs.c.id < before] if before else [*conditions]
    filters += visible_runs(tx)
    if waiting:
        status = status or "running"
        filters.append(runs.c.id.in_(_with_ancestors(_ASKING) if workflow or with_tags else _ASKING))
    statuses = [status, "delayed"] if status == "queued" and with_delayed else [status]
    queries = [
        query
        for each in statuses
        for wanted in _alternatives(with_tags)
        for query in _queries(tx, wanted, each, workflow, before)
    ]
    found = {
        row.id: row
        for query in queries
        for row in tx.rows(query.with_only_columns(*columns).where(*filters).limit(limit))
    }
    return [found[run_id] for run_id in sorted(found, reverse=True)[:limit]]


def tag_for_schedules(ids: Sequence[str]) -> str:
    """Finds the runs of any of them."""
    return SCHEDULE_TAG + " ".join(ids)


def _alternatives(with_tags: Sequence[str]) -> list[Sequence[str]]:
    """A run has one schedule, so it must be one that all the tags allow."""
    allowed = [set(tag.removeprefix(SCHEDULE_TAG).split(" ")) for tag in with_tags if tag.startswith(SCHEDULE_TAG)]
    if not allowed:
        return [with_tags]
    others = [tag for tag in with_tags if not tag.startswith(SCHEDULE_TAG)]
    return [[SCHEDULE_TAG + schedule_id, *others] for schedule_id in set.intersection(*allowed)]


def _queries(
    tx: Tx, with_tags: Sequence[str], status: str | None, workflow: str | None, before: str | None
) -> list[Select[Any]]:
    filters: list[Any] = []
    wanted = sorted(with_tags, key=lambda tag: not tag.startswith(SCHEDULE_TAG))
    # Live runs are few, so their status finds them faster than any tag.
    are_few = status in LIVE or (status == "delayed" and not (wanted and tx.first(_MANY_DELAYED)))
    leading = wanted.pop(0) if wanted and not are_few else None
    if status in RARE_ENDS and (leading or workflow):
        leading = ending_key(status, tag=leading, workflow=workflow)
    for column, value in ((runs.c.status, status), (runs.c.workflow, workflow)):
        if value:
            # Under a tag the column's own index is hidden, or SQLite would read all its matches and sort them.
            filters.append((column.concat("") if leading else column) == value)
    filters += map(_has_tag, wanted)
    queries: list[Select[Any] | None] = [select(*LISTED).order_by(runs.c.id.desc())]
    if leading:
        indexed = select(*LISTED).join_from(tags, runs, tags.c.run_id == runs.c.id).where(tags.c.tag == leading)
        indexed = indexed.where(tags.c.run_id < before) if before else indexed
        others = (find(leading, before) for find in tx.service(Hooks).unindexed_runs)
        queries = [indexed.order_by(tags.c.run_id.desc()), *others]
    return [query.where(*filters) for query in queries if query is not None]


def _with_ancestors(run_ids: Select[Any]) -> Select[Any]:
    """A filter may fit only the run above the one that waits."""
    found, child = run_ids.cte(recursive=True), runs.alias()
    return select(found.union(select(child.c.parent_id).where(child.c.id == found.c.run_id)).c.run_id)


def _has_tag(tag: str) -> Any:
    if tag.startswith(SCHEDULE_TAG):
        return runs.c.schedule_id == tag.removeprefix(SCHEDULE_TAG)
    other = tags.alias()
    return exists().where(other.c.tag == tag, other.c.run_id == runs.c.id)
