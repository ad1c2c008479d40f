"""Lists of requests, in which one that is refused does not fail the others."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from starlette.requests import Request

from onbeat.core.errors import OnbeatError, Unavailable
from onbeat.core.values import lenient_json
from onbeat.engine.runs.body import KIND_FIELDS
from onbeat.server.api.base import error_record, write
from onbeat.server.api.reading import checked
from onbeat.storage.transaction import Tx

T = TypeVar("T")

ROOM_PER_TURN = 1_000  # for plain runs; all else is weighed against one of those
_BYTES_PER_RUN = 250
_NEW_BODY = 20  # it is compiled, and looked up in the database
_CHECKED_AT_ONCE = 500


async def each_checked(kind: type[T], items: list[Any]) -> list[T | OnbeatError]:
    results: list[T | OnbeatError] = []
    for item in items:
        if len(results) % _CHECKED_AT_ONCE == _CHECKED_AT_ONCE - 1:
            await asyncio.sleep(0)
        try:
            results.append(checked(kind, item))
        except OnbeatError as error:
            results.append(type(error)(error.message, field=error.field))  # without the frames of pydantic's findings
    return results


async def write_in_turns(
    request: Request, items: Sequence[Any], weight: int, work: Callable[[dict[int, Any], Tx], list[Any]]
) -> list[Any]:
    """`work` gets the valid items of one short turn by their positions, and gives a result for each."""
    results: list[Any] = []
    outage = None
    for part in _parts(items, weight):
        try:
            results += [outage] * len(part) if outage else await write(request, partial(work, part))
        except Unavailable as error:
            if not results:
                raise
            results += [outage := error] * len(part)  # the caller must still hear of what was committed
    return merge_results(items, results)


def _parts(items: Sequence[Mapping[str, Any] | OnbeatError], weight: int) -> Iterator[dict[int, Any]]:
    part: dict[int, Any] = {}
    bodies: set[bytes] = set()
    room, previous, cost = ROOM_PER_TURN, None, 0
    for position, item in enumerate(items):
        if isinstance(item, OnbeatError):
            continue
        if item != previous:
            previous, cost = item, weight + len(lenient_json(item)) // _BYTES_PER_RUN
            if (body := lenient_json([item.get(field) for field in ("target", *KIND_FIELDS)])) not in bodies:
                room -= _NEW_BODY if bodies else 0
                bodies.add(body)
        if part and cost > room:
            yield part
            part, room = {}, ROOM_PER_TURN
        part[position], room = item, room - cost
    if part:
        yield part


def merge_results(items: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    """`results` has one member for each of `items` that is not an error."""
    following = iter(results)
    merged = (item if isinstance(item, OnbeatError) else next(following) for item in items)
    return [error_record(item) if isinstance(item, OnbeatError) else item for item in merged]
