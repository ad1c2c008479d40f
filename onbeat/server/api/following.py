"""A run as server-sent events: its log as messages, then `step` for each change of a step, and `end`."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any

import msgspec
from sqlalchemy import null, select, union_all
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from onbeat.api.records import StepChange
from onbeat.core.clock import to_iso
from onbeat.core.errors import OnbeatError, Unavailable
from onbeat.engine.history.logs import LogReader
from onbeat.engine.history.records import run_records
from onbeat.engine.history.runs import LISTED
from onbeat.engine.runs.state import WHOLE, status_while
from onbeat.server.api.base import authenticate, system_of
from onbeat.storage.tables import live_steps, runs, steps
from onbeat.storage.transaction import Tx

_CHUNKS = 200
_QUIET_SECONDS = 5.0


async def next_change(change: asyncio.Event, seconds: float = _QUIET_SECONDS, rest: float = 0.01) -> None:
    """Wait for a commit. The rest keeps a reader from looking after every one on a busy server."""
    await asyncio.sleep(rest)
    with suppress(TimeoutError):
        await asyncio.wait_for(change.wait(), min(seconds, _QUIET_SECONDS))


async def follow(request: Request, run_id: str, reader: LogReader) -> AsyncIterator[bytes]:
    database = system_of(request).database
    seen: dict[str, StepChange] = {}
    ended, live = steps.c, live_steps.c
    states = union_all(
        select(ended.step, ended.status, ended.attempts, ended.error, ended.started_at, ended.finished_at).where(
            ended.run_id == run_id, ended.item == WHOLE
        ),
        select(live.step, live.waiting_for, live.attempts, live.error, live.started_at, null()).where(
            live.run_id == run_id, live.item == WHOLE
        ),
    )

    def look(tx: Tx) -> tuple[list[bytes], bool, bool]:
        run = tx.first(select(*LISTED).where(runs.c.id == run_id))
        # The reader moves on as it reads, so it comes last: an outage after it would lose what it had read.
        found = [_step_change(*row) for row in sorted(tx.rows(states), key=lambda row: row[5] or row[4] or tx.now)]
        endings = run_records(tx, [run]) if run and run.finished_at is not None else []
        chunks, has_more = reader.read(tx, _CHUNKS)
        events = [b"id: %s\n%s" % (chunk["cursor"].encode(), event(chunk)) for chunk in chunks]
        if has_more:
            return events, True, False
        for change in (change for change in found if seen.get(change["id"]) != change):
            seen[change["id"]] = change
            events.append(event(change, "step"))
        events += (event(record, "end") for record in endings)
        return events, False, run is None or run.finished_at is not None

    while True:
        change, began = database.next_change(), time.monotonic()
        try:
            await authenticate(request)  # a revoked key ends its streams too
            events, has_more, has_ended = await database.read(look)
        except Unavailable:
            events, has_more, has_ended = [], False, False
        except OnbeatError:
            return
        took = time.monotonic() - began
        yield b"".join(events) or b": waiting\n\n"
        if has_ended:
            return
        if not has_more:
            await next_change(change, rest=max(0.03, 5 * took))


def event(value: Any, name: str = "") -> bytes:
    return b"%sdata: %s\n\n" % (f"event: {name}\n".encode() if name else b"", msgspec.json.encode(value))


def reply_events(events: AsyncIterator[bytes]) -> Response:
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=headers)


def _step_change(
    step: str, status_or_wait: Any, attempts: int, error: str | None, started: int | None, finished: int | None
) -> StepChange:
    status = status_while(status_or_wait) if finished is None else status_or_wait
    return {
        "id": step,
        "status": status,
        "attempts": attempts,
        "error": None if status == "running" else error,
        "startedAt": to_iso(started),
        "finishedAt": to_iso(finished),
    }
