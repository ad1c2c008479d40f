"""When turns keep failing, finds the runs or schedules at fault by trying halves of the work, and fails them alone."""

import logging
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from msgspec import Struct
from sqlalchemy import select

from onbeat.core.errors import Unavailable
from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.reports import Report, apply_report, stored_reports
from onbeat.engine.loop.timers import due_timers, fire_timers
from onbeat.secrets.vault import vault_of
from onbeat.storage.database import Database
from onbeat.storage.tables import live_steps, runs
from onbeat.storage.transaction import Tx
from onbeat.storage.turns import Request

log = logging.getLogger("onbeat")

_CLAIMABLE = (
    select(live_steps.c.run_id).where(live_steps.c.waiting_for.in_(["slot", "result"])).distinct().limit(10_000)
)


class Suspects(Struct):
    """Those of one kind that the next turn would work on."""

    kind: str
    ids: Sequence[str]
    attempt: Callable[[Collection[str], Tx], object]  # the turn's work for just these
    # Ways to take one out of the turns, given its id and the reason. The fault may also break the more thorough ones.
    remedies: Sequence[Callable[[str, str, Tx], object]]


async def fail_those_at_fault(database: Database, finders: Sequence[Callable[[Tx], Suspects]]) -> bool:
    """Whether any was found. Raises `Unavailable`, since an outage is nobody's fault."""

    async def turn(work: Callable[[Tx], Any]) -> Request:
        await database.take_turn(request := Request(work))
        if isinstance(request.error, Unavailable):
            raise request.error
        return request

    async def search(suspects: Suspects, ids: Sequence[str]) -> bool:
        error = (await turn(partial(_rehearse, suspects, set(ids)))).error
        if error is None:
            return False
        if len(ids) > 1:
            return any([await search(suspects, half) for half in (ids[: len(ids) // 2], ids[len(ids) // 2 :])])
        if (await turn(partial(_rehearse, suspects, set()))).error:
            raise error  # it fails for everyone
        for remedy in suspects.remedies:
            if (outcome := await turn(partial(_apply, remedy, ids[0], error))).error is None:
                log.error("%s %s made every turn fail, and has been stopped: %s", suspects.kind, ids[0], outcome.result)
                return True
        return False

    found = False
    for find in finders:
        if (request := await turn(find)).error is None and request.result.ids:
            found |= await search(request.result, request.result.ids)
    return found


def _rehearse(suspects: Suspects, ids: Collection[str], tx: Tx) -> None:
    tx.dry_run = True
    suspects.attempt(ids, tx)
    tx.finish()
    tx.send()


def _apply(remedy: Callable[[str, str, Tx], object], suspect: str, error: Exception, tx: Tx) -> str:
    # The driver's own words, without the statement and the values of its rows.
    cause = vault_of(tx).masker.mask_error(repr(getattr(error, "orig", error)))[:500]
    remedy(suspect, cause, tx)
    return cause


def suspect_runs(own_reports: list[tuple[str, Report]], tx: Tx) -> Suspects:
    reports = own_reports + stored_reports(tx)
    ids = {*tx.scalars(_CLAIMABLE), *(row[0] for rows in due_timers(tx) for row in rows)}
    ids.update(*(report.run_ids() for _, report in reports))

    def attempt(chosen: Collection[str], tx: Tx) -> None:
        Runs.of(tx).store.load(chosen)
        for owner, report in reports:
            apply_report(tx, owner, report.about(chosen))
        fire_timers(tx, chosen)

    return Suspects("run", sorted(ids), attempt, (_abort, _end_and_follow_up, _end_rows))


def _abort(run_id: str, cause: str, tx: Tx) -> None:
    Runs.of(tx).progress.abort(Runs.of(tx).store.load([run_id])[run_id], cause)


def _end_and_follow_up(run_id: str, cause: str, tx: Tx) -> None:
    _end_rows(run_id, cause, tx, keep_context=True)
    Runs.of(tx).progress.ended.append(Runs.of(tx).store.load([run_id])[run_id])


def _end_rows(run_id: str, cause: str, tx: Tx, *, keep_context: bool = False) -> None:
    """For a run that cannot be read or written whole."""
    ending = {"status": "failed", "error": f"internal error: {cause}", "finished_at": tx.now, "wake_at": None}
    tx.write(runs.update().where(runs.c.id == run_id).values(ending if keep_context else ending | {"context": None}))
    tx.write(live_steps.delete().where(live_steps.c.run_id == run_id))
    tx.after_commit.append(tx.memory.kept.clear)
