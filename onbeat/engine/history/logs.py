"""Reads a run's log in the order written, a bounded part at a time."""

from collections.abc import Iterator
from typing import Any

from onbeat.api.records import LogChunk
from onbeat.core.clock import to_iso
from onbeat.engine.runs.logs import chunks_of
from onbeat.engine.runs.reused_rows import rows_of_run
from onbeat.engine.runs.state import WHOLE, Attempt
from onbeat.storage.compression import decompress
from onbeat.storage.tables import logs
from onbeat.storage.transaction import Tx

_CHUNKS_PER_QUERY = 64
_CHARACTERS_PER_READ = 1 << 20
_CHARACTERS_BACK = 1_000_000  # one read takes that much, with the marks of dropped text
FIRST_GAP = 512 << 10  # text is only ever dropped after this position


class LogReader:
    """It marks where text was dropped."""

    def __init__(self, tx: Tx, run_id: str, step: str | None = None, item: int | None = None, after: int = 0) -> None:
        self._queries = [logs.select().where(each) for each in rows_of_run(tx, logs, run_id, step, item)]
        self._after = after
        self._skipped = 0  # characters of the next chunk
        self._ends: dict[Attempt, int] = {}

    def go_to_last_lines(self, tx: Tx, lines: int) -> None:
        seen: set[Attempt] = set()
        for row in self._backwards(tx):
            attempt, text = _attempt(row), decompress(row.compressed)
            is_unended = attempt not in seen and not text.endswith("\n")
            seen.add(attempt)
            if is_unended:
                text += "\n"
            if (ends := text.count("\n")) > lines:
                self._skipped = len(text) - len(text.split("\n", ends - lines)[-1])
                self._after = row.serial - 1
                self._ends[attempt] = row.start
                return
            lines -= ends

    def go_back_a_page(self, tx: Tx, before: int | None, limit: int) -> int:
        """From the chunk with this cursor, or else from the end. Returns how many chunks the page has."""
        count = size = 0
        for row in self._backwards(tx, *([] if before is None else [logs.c.serial < before])):
            size += len(decompress(row.compressed))
            if count == limit or (count and size > _CHARACTERS_BACK):
                self._after = row.serial
                break
            count += 1
        return count

    def read(self, tx: Tx, limit: int) -> tuple[list[LogChunk], bool]:
        """Also whether there are more. If it fails, the next read has the same start."""
        chunks: list[LogChunk] = []
        after, skipped, ends = self._after, self._skipped, self._ends.copy()
        size, has_more = 0, False
        for row in self._forwards(tx):
            if has_more := len(chunks) == limit or size >= _CHARACTERS_PER_READ:
                break
            attempt, text = _attempt(row), decompress(row.compressed)
            dropped = row.start - (ends[attempt] if attempt in ends else end_before(tx, row))
            ends[attempt] = row.start + len(text)
            text = (f"\n[… {dropped:,} characters of log dropped …]\n" if dropped > 0 else "") + text[skipped:]
            after, skipped, size = row.serial, 0, size + len(text)
            if text:
                item, at = None if row.item == WHOLE else row.item, to_iso(row.written_at)
                chunks.append(
                    LogChunk(cursor=str(after), step=row.step, item=item, attempt=row.attempt, at=at, text=text)
                )
        self._after, self._skipped, self._ends = after, skipped, ends
        return chunks, has_more

    def _forwards(self, tx: Tx) -> Iterator[Any]:
        for query in self._queries:
            yield from _paged(tx, query.where(logs.c.serial > self._after))

    def _backwards(self, tx: Tx, *conditions: Any) -> Iterator[Any]:
        for query in reversed(self._queries):
            yield from _paged(tx, query.where(*conditions), backwards=True)


def _paged(tx: Tx, query: Any, *, backwards: bool = False) -> Iterator[Any]:
    """Chunks of one run. The event loop does other work during each query."""
    serial = logs.c.serial
    rest = query = query.order_by(serial.desc() if backwards else serial).limit(_CHUNKS_PER_QUERY)
    while True:
        yield from (rows := tx.rows(rest))
        if len(rows) < _CHUNKS_PER_QUERY:
            return
        rest = query.where(serial < rows[-1].serial if backwards else serial > rows[-1].serial)


def _attempt(row: Any) -> Attempt:
    return Attempt(row.run_id, row.step, row.item, row.attempt)


def end_before(tx: Tx, row: Any) -> int:
    earlier = logs.select().where(chunks_of(_attempt(row)), logs.c.serial < row.serial)
    last = tx.first(earlier.order_by(logs.c.serial.desc()).limit(1)) if row.start >= FIRST_GAP else None
    return int(last.start + len(decompress(last.compressed)) if last else row.start)
