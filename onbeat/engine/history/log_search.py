"""Searches the logs of many runs, a few megabytes at a time. They were masked before they were stored."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from functools import partial
from typing import Any

from sqlalchemy import ColumnElement, func, select

from onbeat.api.records import LogGap, LogLine
from onbeat.core.batches import batches_by_weight
from onbeat.core.clock import to_iso
from onbeat.core.ids import random_id
from onbeat.engine.history import line_matching
from onbeat.engine.history.line_matching import Chunk, Progress, match_lines
from onbeat.engine.history.logs import FIRST_GAP, end_before
from onbeat.engine.history.runs import list_runs
from onbeat.engine.runs.slow_processes import SlowProcesses, Work
from onbeat.engine.runs.state import WHOLE
from onbeat.storage.database import Database
from onbeat.storage.sql import among
from onbeat.storage.tables import logs, runs
from onbeat.storage.transaction import Tx

_CHUNKS_AT_ONCE = 256
_c = logs.c
_CHUNKS = select(_c.run_id, _c.step, _c.item, _c.attempt, _c.written_at, _c.compressed, _c.serial, _c.start)
_COUNTS = select(_c.run_id, func.count()).where(among(_c.run_id, "ids")).group_by(_c.run_id)


class SearchProcesses(SlowProcesses):
    """Apart from those that runs need, so that no number of slow patterns keeps a run waiting."""


class LogSearch:
    def __init__(self, database: Database, pattern: str, most: int) -> None:
        self._database = database
        self._pattern = pattern
        self._left = most
        self._job = random_id("search")
        self._progress = Progress()

    def gaps(self) -> list[LogGap]:
        """In the logs searched so far."""
        return [
            LogGap(runId=run, step=step, item=None if item == WHOLE else item, attempt=attempt, dropped=dropped)
            for (run, step, item, attempt), dropped in self._progress.dropped.items()
        ]

    async def check_pattern(self) -> None:
        await self._match([])

    async def in_runs(
        self, run_ids: Callable[[str | None, Tx], list[str]], condition: ColumnElement[bool]
    ) -> AsyncIterator[list[LogLine]]:
        """`run_ids` gives a page of them, newest first, from below an id. Each step of the search yields."""
        before = None
        while self._left and (ids := await self._database.read(partial(run_ids, before))):
            before = ids[-1]
            counts = await self._database.read(partial(_count_chunks, ids))
            # Runs with short logs share a query.
            for group in batches_by_weight(sorted(counts, reverse=True), counts.__getitem__, _CHUNKS_AT_ONCE):
                if len(group) == 1:
                    async for lines in self.in_run(condition & (_c.run_id == group[0])):
                        yield lines
                elif self._left:
                    rows = await self._read(_CHUNKS.where(among(_c.run_id, "ids"), condition), ids=group)
                    yield await self._match(sorted(rows, key=lambda row: (row.run_id, -row.serial), reverse=True))
            yield await self._match([])

    async def in_run(self, condition: ColumnElement[bool]) -> AsyncIterator[list[LogLine]]:
        rest = query = _CHUNKS.where(condition).order_by(_c.serial).limit(_CHUNKS_AT_ONCE)
        while self._left:
            rows = await self._read(rest)
            yield await self._match(rows)
            if len(rows) < _CHUNKS_AT_ONCE:
                break
            rest = query.where(_c.serial > rows[-1].serial)
        yield await self._match([])

    async def _read(self, query: Any, **parameters: Any) -> Sequence[Any]:
        return await self._database.read(lambda tx: tx.rows(query, **parameters))

    async def _match(self, rows: Sequence[Any]) -> list[LogLine]:
        chunks: list[Chunk] = [(row[:4], (row.written_at, row.serial), row.start, row.compressed) for row in rows]
        # A search of recent text may begin right after a gap.
        for source, first in {row[:4]: row for row in reversed(rows)}.items():
            if source not in self._progress.ends and first.start >= FIRST_GAP:
                self._progress.ends[source] = await self._database.read(partial(end_before, row=first))
        arguments = self._pattern, chunks, self._progress, self._left, line_matching.SECONDS_PER_CHUNK
        self._database.services[SearchProcesses].start(work := Work(self._job, match_lines, arguments, is_private=True))
        found, self._progress = await asyncio.wrap_future(work)
        self._left -= len(found)
        names = await self._database.read(partial(_names, {line.source[0] for line in found})) if found else {}
        return [
            LogLine(
                runId=run,
                runName=names.get(run, ""),  # it may have been pruned meanwhile
                cursor=str(serial),
                step=step,
                item=None if item == WHOLE else item,
                attempt=attempt,
                at=to_iso(at),
                text=text,
            )
            for (run, step, item, attempt), (at, serial), text in found
        ]


def _names(run_ids: set[str], tx: Tx) -> dict[str, str]:
    found = list_runs(tx, runs.c.id.in_(run_ids), limit=len(run_ids))
    return {run["id"]: run["scheduleName"] or run["title"] for run in found}


def _count_chunks(run_ids: list[str], tx: Tx) -> dict[str, int]:
    return dict(tx.rows(_COUNTS, ids=run_ids))
