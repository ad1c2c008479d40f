"""What a worker tells the writer: which steps it has begun, what they wrote, and how they ended.

A worker in the writer's own process hands its report over. Any other appends it to a table, and the next turn
applies it.
"""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import bindparam, func, select

from onbeat.engine.admission.lifecycle import Runs
from onbeat.engine.execution.claims import OWNED
from onbeat.engine.execution.waking import Waker
from onbeat.engine.runs.logs import Written, not_yet_stored, store_logs
from onbeat.engine.runs.repository import RunRepository
from onbeat.engine.runs.results import Failure, Result
from onbeat.engine.runs.state import Attempt, StepState
from onbeat.storage.statements import Delete, Insert, Prepared, columns_of
from onbeat.storage.tables import reports
from onbeat.storage.transaction import Reply, Tx

_BYTES_PER_ROW = 1 << 20
_BULKY_BYTES = 16 << 10
_ROWS_PER_TURN = 64
_INSERT = Insert(reports)
_DELETE = Delete(reports)


class Report(Struct, array_like=True):
    begun: list[tuple[Attempt, int]] = []  # each with the time of its claim
    logs: list[Written] = []
    results: list[tuple[Attempt, Result]] = []
    may_repeat: bool = False  # a commit that seemed to fail may have gone through
    free_slots: int = 0  # not counting steps that have only just begun

    def __bool__(self) -> bool:
        return bool(self.begun or self.logs or self.results)

    def run_ids(self) -> set[str]:
        attempts = chain((each for each, _ in chain(self.begun, self.results)), (log.attempt for log in self.logs))
        return {attempt.run_id for attempt in attempts}

    def about(self, run_ids: Collection[str]) -> "Report":
        return replace(
            self,
            begun=[each for each in self.begun if each[0].run_id in run_ids],
            logs=[log for log in self.logs if log.attempt.run_id in run_ids],
            results=[each for each in self.results if each[0].run_id in run_ids],
        )


class _Row(Struct):
    serial: int
    owner: str
    content: bytes


_ROWS = select(*columns_of(_Row, reports)).order_by(reports.c.serial)
_WAITING = Prepared(_ROWS.limit(_ROWS_PER_TURN), _Row)
_OF_OWNER = Prepared(_ROWS.where(reports.c.owner == bindparam("owner")), _Row)
_HAS_BULK = Prepared(
    select(reports.c.serial)
    .where(reports.c.owner == bindparam("owner"), func.length(reports.c.content) > _BULKY_BYTES)
    .limit(1)
)
_decode = msgspec.msgpack.Decoder(Report).decode


def append_report(tx: Tx, owner: str, report: Report, serials: Iterator[int]) -> None:
    tx.save(_INSERT, [_Row(next(serials), owner, content) for content in _encoded(report)])


def _encoded(report: Report) -> Iterator[bytes]:
    """In as many parts as it takes to keep rows small. Each attempt's log still comes before its result."""
    content = msgspec.msgpack.encode(report)
    count = len(report.logs) + len(report.results)
    if len(content) <= _BYTES_PER_ROW or count <= 1:
        yield content
        return
    del content
    logs, results = count // 2, max(0, count // 2 - len(report.logs))
    yield from _encoded(replace(report, logs=report.logs[:logs], results=report.results[:results]))
    yield from _encoded(replace(report, begun=[], logs=report.logs[logs:], results=report.results[results:]))


def has_bulk_waiting(tx: Tx, owner: str) -> bool:
    """Whether a large report of this worker's is yet to be applied."""
    return tx.first(_HAS_BULK, owner=owner) is not None


def waiting_reports(tx: Tx) -> Reply:
    return tx.later(_WAITING)


def stored_reports(tx: Tx) -> list[tuple[str, Report]]:
    """Those that the next turn would apply, each with its worker."""
    return [(row.owner, _read(tx, row)) for row in waiting_reports(tx).rows]


def apply_waiting(tx: Tx, waiting: Reply) -> bool:
    """True if there may be more."""
    # A request earlier in this turn may have retired a worker, and applied its reports with that.
    rows = [row for row in waiting.rows if row.owner not in tx.local(_emptied)]
    _apply_rows(tx, rows)
    return len(rows) == _ROWS_PER_TURN


def apply_all_of(tx: Tx, owner: str) -> None:
    tx.local(_emptied).add(owner)
    _apply_rows(tx, tx.rows(_OF_OWNER, owner=owner))


def _emptied(_tx: Tx) -> set[str]:
    return set()


def _apply_rows(tx: Tx, rows: Sequence[_Row]) -> None:
    if not rows:
        return
    found = [(row.owner, _read(tx, row)) for row in rows]
    RunRepository.of(tx).load(run_id for _, report in found for run_id in report.run_ids())
    for owner, report in found:
        tx.service(Waker).heard_from(owner, report.free_slots)
        apply_report(tx, owner, report)
    tx.save(_DELETE, rows)


def _read(tx: Tx, row: _Row) -> Report:
    """One that is damaged may have held the result of any step of its worker, so those fail."""
    try:
        return _decode(row.content)
    except msgspec.DecodeError as error:
        failure = Failure(f"interrupted: its worker's report could not be read ({error})")
        owned = [claim.attempt for claim in tx.rows(OWNED, owner=row.owner)]
        return Report([(attempt, tx.now) for attempt in owned], results=[(attempt, failure) for attempt in owned])


def apply_report(tx: Tx, owner: str, report: Report) -> None:
    """Whatever is not from a step's latest claim is ignored."""
    runs = Runs.of(tx)
    known = runs.store.load(report.run_ids())

    def state_of(attempt: Attempt) -> StepState | None:
        run = known.get(attempt.run_id)
        return run.state(attempt.step, attempt.item) if run else None

    for attempt, at in report.begun:
        if state := state_of(attempt):
            if state.lane and state.claims + 1 == attempt.claim:  # as it was before its row was claimed
                runs.progress.claim(state, owner)
            if state.is_held_for(owner, attempt):
                runs.progress.begin(known[attempt.run_id], state, at)
    if logs := [
        log for log in report.logs if (state := state_of(log.attempt)) and state.is_held_for(owner, log.attempt)
    ]:
        store_logs(tx, not_yet_stored(tx, logs) if report.may_repeat else logs)
    for attempt, result in report.results:
        if (state := state_of(attempt)) and state.is_held_for(owner, attempt):
            runs.answer(known[attempt.run_id], state, result)
