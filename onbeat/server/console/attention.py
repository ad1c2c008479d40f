"""Runs that need a person: those that wait for approval, and those that failed lately."""

from typing import NamedTuple

import msgspec
from sqlalchemy import select

from onbeat.api import records
from onbeat.core.clock import DAY
from onbeat.engine.history.runs import list_runs
from onbeat.nodes.protocol import AskApproval
from onbeat.storage.tables import live_steps, runs, schedule_states
from onbeat.storage.transaction import Tx

_RECENT_MS = 7 * DAY
_FEW_FAILURES, _MOST_FAILURES = 250, 5_000  # to search; the first is nearly always enough
_FAILED = (
    select(runs.c.id, runs.c.title, runs.c.schedule_id, runs.c.parent_id, runs.c.finished_at)
    .where(runs.c.status == "failed")
    .order_by(runs.c.id.desc())
)


class Waiting(NamedTuple):
    run: records.Run
    message: str
    since: int | None
    timeout_at: int | None


def waiting_approvals(tx: Tx, limit: int) -> list[Waiting]:
    """One for each run, the newest run first."""
    if not (found := list_runs(tx, waiting=True, limit=limit)):
        return []
    c = live_steps.c
    asking = select(c.run_id, c.question, c.started_at, c.timeout_at).where(
        c.run_id.in_([run["id"] for run in found]), c.waiting_for == "approval"
    )
    oldest = {row.run_id: row for row in tx.rows(asking.order_by(c.started_at.desc()))}
    return [
        Waiting(run, msgspec.json.decode(row.question, type=AskApproval).message, row.started_at, row.timeout_at)
        for run in found
        if (row := oldest.get(run["id"]))
    ]


def recent_failures(tx: Tx, limit: int) -> list[records.Run]:
    """The latest of each schedule or job. A schedule that is still failing is listed as such, and not here."""
    chosen = _latest_failures(tx, _FEW_FAILURES)[:limit]
    if len(chosen) < limit and not _reaches_far_enough(tx, _FEW_FAILURES):
        chosen = _latest_failures(tx, _MOST_FAILURES)[:limit]
    found = list_runs(tx, runs.c.id.in_(chosen), limit=limit) if chosen else []
    return sorted(found, key=lambda run: chosen.index(run["id"]))


def _reaches_far_enough(tx: Tx, searched: int) -> bool:
    ended_at = tx.scalar(_FAILED.with_only_columns(runs.c.finished_at).offset(searched).limit(1))
    return ended_at is None or ended_at < tx.now - _RECENT_MS


def _latest_failures(tx: Tx, searched: int) -> list[str]:
    newest = _FAILED.limit(searched).subquery()
    others = (
        select(newest.c.id, newest.c.schedule_id, newest.c.title)
        .outerjoin(schedule_states, schedule_states.c.schedule_id == newest.c.schedule_id)
        .where(schedule_states.c.failing_since.is_(None), newest.c.parent_id.is_(None))
        .where(newest.c.finished_at >= tx.now - _RECENT_MS)
        .order_by(newest.c.finished_at.desc(), newest.c.id.desc())
    )
    latest: dict[str, str] = {}
    for run_id, schedule_id, title in tx.rows(others):
        latest.setdefault(schedule_id or title, run_id)
    return list(latest.values())
