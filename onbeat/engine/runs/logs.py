"""Step logs: masked as they are written, stored in chunks, and capped to a head and a tail."""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct
from sqlalchemy import ColumnElement, bindparam, select

from onbeat.api.records import LogChunk
from onbeat.core.clock import to_iso
from onbeat.engine.runs.state import WHOLE, Attempt
from onbeat.secrets.masking import Masker, storable
from onbeat.storage.compression import compress, decompress
from onbeat.storage.statements import Insert, Prepared
from onbeat.storage.tables import logs
from onbeat.storage.transaction import Reply, Tx

HEAD = TAIL = 512 * 1024  # characters kept of each attempt
_CHUNK = 32 * 1024
_INSERT = Insert(logs)
_TAIL_LINES, _TAIL_CHARACTERS = 20, 4_000
_LATEST = select(logs.c.compressed).where(logs.c.run_id == bindparam("run")).order_by(logs.c.serial.desc())
_TAIL = Prepared(_LATEST.limit(_TAIL_LINES))
_STEP_TAIL = Prepared(_LATEST.where(logs.c.step == bindparam("step_id")).limit(_TAIL_LINES))


def _chunks_of(attempt: Attempt) -> ColumnElement[bool]:
    same_step = (logs.c.run_id == attempt.run_id) & (logs.c.step == attempt.step)
    return same_step & (logs.c.item == attempt.item) & (logs.c.attempt == attempt.number)


class Written(Struct, array_like=True):
    attempt: Attempt
    chunks: list[tuple[int, bytes]]  # compressed, each with its position
    trim_before: int | None  # stored chunks between the head and this position are no longer wanted


class LogBuffer:
    """What one attempt has written since the last commit. Its size is bounded whatever the step does."""

    def __init__(self, attempt: Attempt, masker: Masker) -> None:
        self._attempt = attempt
        self._masker = masker
        self._held_back: dict[int, str] = {}  # by stream, as another may write in the middle of a secret
        self._head: list[tuple[int, str]] = []
        self._tail: deque[tuple[int, str]] = deque()
        self._length = 0
        self._trimmed_before = HEAD

    def write(self, text: str, stream: int = 0) -> None:
        safe, self._held_back[stream] = self._masker.mask_stream(self._held_back.get(stream, "") + text)
        self._append(safe)

    def close(self) -> None:
        for text in self._held_back.values():
            self._append(self._masker.mask(text))
        self._held_back = {}

    def _append(self, text: str) -> None:
        for offset in range(0, len(text), _CHUNK):
            piece = text[offset : offset + _CHUNK]
            (self._head if self._length < HEAD else self._tail).append((self._length, piece))
            self._length += len(piece)
        while len(self._tail) > 1 and self._tail[1][0] <= self._length - TAIL:
            self._tail.popleft()

    def drain(self) -> Written:
        chunks = [*_joined(self._head), *_joined(list(self._tail))]
        self._head, self._tail = [], deque()
        unwanted = self._length - TAIL - 2 * _CHUNK
        if unwanted < self._trimmed_before + 4 * _CHUNK:
            return Written(self._attempt, chunks, None)
        self._trimmed_before = unwanted
        return Written(self._attempt, chunks, unwanted)


def _joined(pieces: list[tuple[int, str]]) -> Iterator[tuple[int, bytes]]:
    first = 0
    for last, (start, text) in enumerate(pieces, 1):
        if last == len(pieces) or start + len(text) - pieces[first][0] >= _CHUNK:
            yield pieces[first][0], compress(storable("".join(text for _, text in pieces[first:last])))
            first = last


def not_yet_stored(tx: Tx, written: list[Written]) -> list[Written]:
    """For use after a commit that seemed to fail, and may have gone through."""

    def is_stored(log: Written) -> bool:
        last = select(logs.c.serial).where(_chunks_of(log.attempt), logs.c.start == log.chunks[-1][0])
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
    for log in written:
        if log.trim_before:
            tx.write(logs.delete().where(_chunks_of(log.attempt), logs.c.start.between(HEAD, log.trim_before)))


class LogReader:
    """Reads a run's log in the order written, and marks where text was dropped."""

    def __init__(self, run_id: str, step: str | None = None, after: int = 0) -> None:
        self._run_id = run_id
        self._step = step
        self._after = after
        self._ends: dict[Attempt, int] = {}

    def read(self, tx: Tx, limit: int) -> list[LogChunk]:
        query = logs.select().where(logs.c.run_id == self._run_id, logs.c.serial > self._after)
        if self._step is not None:
            query = query.where(logs.c.step == self._step)
        chunks: list[LogChunk] = []
        for row in tx.rows(query.order_by(logs.c.serial).limit(limit)):
            attempt = Attempt(row.run_id, row.step, row.item, row.attempt)
            text = decompress(row.compressed)
            dropped = row.start - self._end_before(tx, attempt, row.start)
            self._ends[attempt] = row.start + len(text)
            self._after = row.serial
            marker = f"\n[… {dropped:,} characters of log dropped …]\n" if dropped > 0 else ""
            chunks.append(
                LogChunk(
                    cursor=str(row.serial),
                    step=row.step,
                    item=None if row.item == WHOLE else row.item,
                    attempt=row.attempt,
                    at=to_iso(row.written_at),
                    text=marker + text,
                )
            )
        return chunks

    def _end_before(self, tx: Tx, attempt: Attempt, start: int) -> int:
        if attempt in self._ends or start < HEAD:
            return self._ends.get(attempt, start)
        earlier = logs.select().where(_chunks_of(attempt), logs.c.serial <= self._after)
        row = tx.first(earlier.order_by(logs.c.serial.desc()).limit(1))
        return int(row.start + len(decompress(row.compressed))) if row else start


def _asked_tails(_tx: Tx) -> dict[tuple[str, str | None], Reply]:
    return {}


def ask_for_tail(tx: Tx, run_id: str, step: str | None) -> Reply:
    """Of a run that has ended. Those that are asked for together share a round trip."""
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
