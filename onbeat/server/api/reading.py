"""Reads a request's body, refusing early what is too large or unknown."""

import asyncio
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, get_args

import msgspec
from pydantic import TypeAdapter, ValidationError
from starlette.requests import Request
from typing_extensions import is_typeddict

from onbeat.api import records, requests
from onbeat.core.errors import Invalid, TooLarge
from onbeat.core.limits import MAX_BATCH, MAX_BYTES, MAX_NESTING
from onbeat.core.names import did_you_mean

LARGEST_REQUEST = 8 * MAX_BYTES  # room for a file and an input at their limits, with JSON's escapes
LARGEST_BATCH = 32 * MAX_BYTES
# Parsed, `[[],[],…]` takes twenty times its size, so bytes alone do not bound the memory that a request costs.
_MOST_VALUES = 2_000_000
# Pydantic keeps a finding for every wrong member, so what it looks at is bounded as well.
_MOST_MEMBERS = 100_000
_MOST_FAULTS = 1_000
_PARSED_AT_ONCE = MAX_BYTES // 4
_FREE_FORM = {"input", "config", "inputSchema", "export"}
_READ_ONLY = records.Schedule.__annotations__.keys() - requests.ScheduleRequest.__annotations__.keys()
_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


async def read_body(request: Request, largest: int) -> Any:
    """`UNSET` if there is none. It is JSON whatever its content type says, as `curl -d` needs."""
    body = (await read_bytes(request, largest)).removeprefix(b"\xef\xbb\xbf").strip()
    most = _MOST_VALUES * max(1, largest // LARGEST_BATCH)
    if len(body) > most and sum(map(body.count, (b",", b"[", b"{"))) > most:
        raise TooLarge(f"the request has more than the limit of {most:,} commas and opening brackets")
    if body.startswith(b"["):
        return await _parse_batch(_parse(body, list[msgspec.Raw]))
    return _parse(body) if body else msgspec.UNSET


async def _parse_batch(items: list[msgspec.Raw]) -> list[Any]:
    """A little at a time, since nothing else runs while the parser does."""
    if len(items) > MAX_BATCH:
        raise TooLarge(f"the batch has {len(items):,} requests; the limit is {MAX_BATCH:,}")
    parsed, size = [], 0
    for item in items:
        parsed.append(_parse(item))
        if (size := size + len(item)) > _PARSED_AT_ONCE:
            size = 0
            await asyncio.sleep(0.001)
    return parsed


async def read_bytes(request: Request, largest: int) -> bytes:
    headers = request.headers
    if "transfer-encoding" not in headers:
        if not (size := int(headers.get("content-length", 0))):
            return b""
        _check_size(size, largest)
    received, has_more = bytearray(), True
    while has_more:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise Invalid("the connection closed before the whole request had arrived")
        received += message.get("body", b"")
        _check_size(len(received), largest)
        has_more = message.get("more_body", False)
    return bytes(received)


def _check_size(size: int, largest: int) -> None:
    if size > largest:
        raise TooLarge(f"the request is larger than the limit of {largest // MAX_BYTES} MiB")


def _parse(body: bytes | msgspec.Raw, kind: Any = Any) -> Any:
    try:
        return msgspec.json.decode(body, type=kind)
    except RecursionError:
        raise Invalid(f"the request is nested deeper than the limit of {MAX_NESTING} levels") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise Invalid(f"the request is not valid JSON in UTF-8: {error}") from None


def _count_members(fields: dict[str, Any]) -> int:
    count, parts = 0, list[Any]([fields])
    for part in parts:
        if (count := count + len(part)) > _MOST_MEMBERS:
            break
        for key, member in part.items() if type(part) is dict else enumerate(part):
            if type(member) is not str and key not in _FREE_FORM and isinstance(member, (list, dict)):
                parts.append(member)
    return count


def checked(kind: Any, value: Any) -> Any:
    if type(value) is dict and _count_members(value) > _MOST_MEMBERS:
        raise TooLarge(f"the request has more than the limit of {_MOST_MEMBERS:,} values outside `input` and `config`")
    try:
        return _adapter_for(kind).validator.validate_python(value)
    except ValidationError as error:
        if error.error_count() > _MOST_FAULTS:
            raise Invalid(f"{error.error_count():,} of the request's values are unknown or of the wrong type") from None
        raise explain(error.errors(), fields_of(kind)) from None


def fields_of(kind: Any) -> list[str]:
    """Of a request, or of the requests that the type holds."""
    if is_typeddict(kind):
        return list(kind.__annotations__)
    return [field for inner in get_args(kind) for field in fields_of(inner)]


def explain(faults: Sequence[Any], known: Sequence[str] = ()) -> Invalid:
    """Pydantic's findings as one message. An unknown field comes first, since it is often why another is missing."""
    fault = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    place = fault["loc"]
    # A field that takes one value or a list has faults for each, under the names of those types.
    for other in faults:
        if len(other["loc"]) > 1 and other["loc"][:1] == place[:1] and str(other["loc"][1]).startswith("list["):
            fault, place = other if other["type"] != "list_type" else fault, place[:1]
    field = ".".join(map(str, place))[:200]
    if fault["type"] != "extra_forbidden":
        return Invalid(
            f"`{field}`: {fault['msg']}" if field else f"the request's body: {fault['msg']}", field=field or None
        )
    if field in _READ_ONLY:
        return Invalid(f"`{field}` cannot be set; leave it out", field=field)
    hint = did_you_mean(field, known) or " /api/v1/openapi.json lists the fields."
    return Invalid(f"unknown field `{field}`.{hint}", field=field)
