"""Routes that read and search logs."""

from collections.abc import AsyncIterator
from typing import Annotated, Any

from sqlalchemy import or_, true
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from onbeat.api import records
from onbeat.core.durations import parse_duration
from onbeat.core.errors import Invalid, OnbeatError, about
from onbeat.engine.history.log_search import LogSearch
from onbeat.engine.history.logs import LogReader
from onbeat.engine.history.runs import find_runs, find_step
from onbeat.engine.runs.reused_rows import narrowed, rows_of_run
from onbeat.server.api.arguments import Header, Query
from onbeat.server.api.artifacts import download_headers
from onbeat.server.api.base import Routes, authenticate, error_record, read_own, reply, system_of
from onbeat.server.api.following import event, follow, reply_events
from onbeat.server.api.paging import Cursor, Item, Label, Limit
from onbeat.server.api.runs import Tags, with_schedule_ids
from onbeat.storage.tables import logs, runs
from onbeat.storage.transaction import Tx

routes = Routes("runs")
_EVENTS: dict[str, Any] = {"content": {"text/event-stream": {}}}
_RUNS_AT_ONCE = _CHUNKS_AT_ONCE = 1_000


@routes.add("GET", "/runs/{run}/logs", "read", records.Page[records.LogChunk], responses={200: _EVENTS}, narrow=True)
async def get_logs(
    request: Request,
    run: str,
    step: Label = None,
    item: Item = None,
    tail: Annotated[int | None, Query(ge=0, description="begin so many lines before the end")] = None,
    last_page: Annotated[bool, Query(alias="lastPage", description="or one page before it")] = False,
    limit: Limit = 100,
    cursor: Cursor = None,
    before: Annotated[str | None, Query(pattern=r"^[0-9]{1,18}$", description="the page before this chunk")] = None,
    download: Annotated[bool, Query(description="as a text file")] = False,
    follow_run: Annotated[bool, Query(alias="follow")] = False,
    last_event_id: Annotated[str | None, Header(pattern=r"^[0-9]{1,18}$")] = None,
) -> Response:
    """Oldest first. With `follow`, or `Accept: text/event-stream`, as server-sent events until the run ends."""
    system, after = system_of(request), last_event_id or cursor

    def begin(tx: Tx) -> tuple[str, LogReader]:
        run_id = find_step(tx, run, step)
        reader = LogReader(tx, run_id, step, item, int(after or 0))
        if tail is not None and not after:
            reader.go_to_last_lines(tx, tail)
        elif last_page and not after:
            reader.go_back_a_page(tx, None, limit)
        return run_id, reader

    run_id, reader = await read_own(request, begin)
    if download:
        name = "-".join(str(part) for part in (run_id, step, item) if part is not None)
        text = _as_text(request, reader, (step, item, 1))
        return StreamingResponse(text, media_type="text/plain", headers=download_headers(f"{name}.log"))
    if follow_run or "text/event-stream" in request.headers.get("accept", ""):
        return reply_events(follow(request, run_id, reader))
    count = await system.read(lambda tx: reader.go_back_a_page(tx, int(before), limit)) if before else limit
    chunks, has_more = await system.read(lambda tx: reader.read(tx, count))
    return reply({"items": chunks, "next": chunks[-1]["cursor"] if has_more and chunks else None})


async def _as_text(request: Request, reader: LogReader, source: tuple[Any, ...]) -> AsyncIterator[str]:
    """A line names the source wherever that changes."""
    has_more, line_break = True, ""
    while has_more:
        chunks, has_more = await system_of(request).read(lambda tx: reader.read(tx, _CHUNKS_AT_ONCE))
        parts = []
        for chunk in chunks:
            if source != (source := (chunk["step"], chunk["item"], chunk["attempt"])):
                item = "" if chunk["item"] is None else f"[{chunk['item']}]"
                attempt = f" (attempt {chunk['attempt']})" if chunk["attempt"] > 1 else ""
                parts.append(f"{line_break}==> {chunk['step']}{item}{attempt} <==\n")
            parts.append(chunk["text"])
            line_break = "" if chunk["text"].endswith("\n") else "\n"
        yield "".join(parts)


@routes.add("GET", "/logs", "read", records.LogLine, responses={200: _EVENTS})
async def search_logs(
    request: Request,
    tag: Tags,
    grep: Annotated[str, Query(max_length=2_000, description="a regular expression, as in Python")] = "",
    since: Annotated[str | None, Query(max_length=100, description="a duration, such as 7d")] = None,
    status: records.RunStatus | None = None,
    workflow: Label = None,
    waiting: bool = False,
    run: Label = None,
    step: Label = None,
    item: Item = None,
    limit: Annotated[int, Query(ge=1, le=100_000)] = 1_000,
) -> Response:
    """The lines that match, as server-sent events, and then `end` or `error`. The newest run comes first.

    `end` has `gaps`: the searched logs that were truncated, each with how many characters were `dropped`.
    """
    system = system_of(request)
    if run and (tag or status or workflow or waiting):
        raise Invalid("search either one run, or those that match filters", field="run")
    with about("since"):
        start = max(0, system.clock.now() - parse_duration(since)) if since else None
    is_recent = true() if start is None else logs.c.written_at >= start
    was_live = true() if start is None else or_(runs.c.finished_at.is_(None), runs.c.finished_at >= start)
    search = LogSearch(system.database, grep, limit)
    await search.check_pattern()

    def run_ids(before: str | None, tx: Tx) -> list[str]:
        filters: dict[str, Any] = {
            "with_tags": with_schedule_ids(tx, tag),
            "status": status,
            "workflow": workflow,
            "waiting": waiting,
        }
        return [row.id for row in find_runs(tx, [runs.c.id], was_live, **filters, before=before, limit=_RUNS_AT_ONCE)]

    if run:
        conditions = await system.read(lambda tx: rows_of_run(tx, logs, find_step(tx, run, step), step, item))
        searches = [search.in_run(condition & is_recent) for condition in conditions]
    else:
        searches = [search.in_runs(run_ids, narrowed(is_recent, logs, step, item))]

    async def events() -> AsyncIterator[bytes]:
        try:
            for each in searches:
                async for lines in each:
                    if lines:
                        await authenticate(request)  # a revoked key ends its streams too
                    yield b"".join(map(event, lines)) or b": searching\n\n"
            yield event({"gaps": search.gaps()}, "end")
        except OnbeatError as error:
            yield event({**error_record(error), "status": error.status}, "error")

    return reply_events(events())
