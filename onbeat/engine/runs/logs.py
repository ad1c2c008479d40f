"""Stores the chunks of step logs, and reads the last lines for an event."""

from msgspec import Struct
from sqlalchemy import ColumnElement, bindparam, select

from onbeat.engine.runs.state import Attempt
from onbeat.storage.compression import decompress
from onbeat.storage.statements import Insert, Prepared
from onbeat.storage.tables import logs
from onbeat.storage.transaction import Reply, Tx

_INSERT = Insert(logs)
_TAIL_LINES, _TAIL_CHARACTERS = 20, 4_000
_LATEST = select(logs.c.compressed).where(logs.c.run_id == bindparam("run")).order_by(logs.c.serial.desc())
_TAIL = Prepared(_LATEST.limit(_TAIL_LINES))
_STEP_TAIL = Prepared(_LATEST.where(logs.c.step == bindparam("step_id")).limit(_TAIL_LINES))
_FORGET = Prepared(
    logs.delete().where(
        logs.c.run_id == bindparam("run"),
        logs.c.step == bindparam("step_id"),
        logs.c.item == bindparam("of_item"),
        logs.c.attempt == bindparam("number"),
    )
)


def chunks_of(attempt: Attempt) -> ColumnElement[bool]:
    same_step = (logs.c.run_id == attempt.run_id) & (logs.c.step == attempt.step)
    return same_step & (logs.c.item == attempt.item) & (logs.c.attempt == attempt.number)


class Written(Struct, array_like=True):
    attempt: Attempt
    chunks: list[tuple[int, bytes]]  # compressed, each with its position


def not_yet_stored(tx: Tx, written: list[Written]) -> list[Written]:
    """For use after a commit that seemed to fail, and may have gone through."""

    def is_stored(log: Written) -> bool:
        last = select(logs.c.serial).where(chunks_of(log.attempt), logs.c.start == log.chunks[-1][0])
        return tx.first(last) is not None

    return [log for log in written if log.chunks and not is_stored(log)]


class _Chunk(Struct, gc=False):
    run_id: str
    serial: int
    step: str
    item: int
    attempt: int
    written_at: int
    start: int
    compressed: bytes


def store_logs(tx: Tx, written: list[Written]) -> None:
    rows = [
        _Chunk(log.attempt.run_id, tx.serial(), log.attempt.step, log.attempt.item, log.attempt.number, tx.now, *chunk)
        for log in written
        for chunk in log.chunks
    ]
    tx.save(_INSERT, rows)


def forget_log(tx: Tx, attempt: Attempt) -> None:
    tx.later(_FORGET, run=attempt.run_id, step_id=attempt.step, of_item=attempt.item, number=attempt.number)


def _asked_tails(_tx: Tx) -> dict[tuple[str, str | None], Reply]:
    return {}


def ask_for_tail(tx: Tx, run_id: str, step: str | None) -> Reply:
    """Those that are asked for together share a round trip."""
    if (run_id, step) not in (asked := tx.local(_asked_tails)):
        asked[run_id, step] = (
            tx.later(_TAIL, run=run_id) if step is None else tx.later(_STEP_TAIL, run=run_id, step_id=step)
        )
    return asked[run_id, step]


def log_tail(tx: Tx, run_id: str, step: str | None) -> str:
    text = ""
    for (chunk,) in ask_for_tail(tx, run_id, step).rows:
        if len(text := decompress(chunk) + text) >= _TAIL_CHARACTERS:
            break
    return "\n".join(text[-_TAIL_CHARACTERS:].splitlines()[-_TAIL_LINES:])
