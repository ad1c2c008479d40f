"""Reads a request's body and query, refusing early what is too large or unknown."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any
from urllib.parse import urlencode

import msgspec
from fastapi import Request
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect

from onbeat.api import records, requests
from onbeat.core.errors import Invalid, TooLarge
from onbeat.core.limits import MAX_BYTES, MAX_NESTING
from onbeat.core.names import did_you_mean

LARGEST_REQUEST = 8 * MAX_BYTES  # room for a file and an input at their limits, with JSON's escapes
LARGEST_BATCH = 32 * MAX_BYTES
# Parsed, `[[],[],…]` takes twenty times its size, so bytes alone do not bound the memory that a request costs.
_MOST_VALUES = 2_000_000
# Pydantic keeps a finding for every wrong member, so what it looks at is bounded as well.
_MOST_MEMBERS = 100_000
_MOST_FAULTS = 1_000
_FREE_FORM = {"input", "config", "inputSchema"}
_READ_ONLY = records.Schedule.__annotations__.keys() - requests.ScheduleRequest.__annotations__.keys()
_adapter_for: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


class ReadRequest(Request):
    """A request whose body has been read. It is JSON whatever its content type says, as `curl -d` needs."""

    def __init__(self, raw: Request, body: bytes, query_names: Collection[str]) -> None:
        headers = [header for header in raw.scope["headers"] if header[0] != b"content-type"]
        headers.append((b"content-type", b"application/json"))
        super().__init__({**raw.scope, "headers": headers, "query_string": _query(raw, query_names)}, raw.receive)
        self._body = body
        self.value = _parse(body) if body else None

    async def json(self) -> Any:
        return self.value


async def read_body(request: Request, largest: int) -> bytes:
    too_large = TooLarge(f"the request is larger than the limit of {largest // MAX_BYTES} MiB")
    if int(request.headers.get("content-length", 0)) > largest:
        raise too_large
    received = bytearray()
    try:
        async for chunk in request.stream():
            received += chunk
            if len(received) > largest:
                raise too_large
    except ClientDisconnect:
        raise Invalid("the connection closed before the whole request had arrived") from None
    return bytes(received).removeprefix(b"\xef\xbb\xbf").strip()


def _parse(body: bytes) -> Any:
    if len(body) > _MOST_VALUES and sum(map(body.count, (b",", b"[", b"{"))) > _MOST_VALUES:
        raise TooLarge(f"the request has more than the limit of {_MOST_VALUES:,} commas and opening brackets")
    try:
        return msgspec.json.decode(body)
    except RecursionError:
        raise Invalid(f"the request is nested deeper than the limit of {MAX_NESTING} levels") from None
    except (msgspec.DecodeError, ValueError) as error:
        raise Invalid(f"the request is not valid JSON in UTF-8: {error}") from None


def _query(request: Request, known: Collection[str]) -> bytes:
    """Without blank parameters: `?kind=` asks for no filter."""
    given = request.query_params.multi_items()
    for name, _ in given:
        if name not in known:
            raise Invalid(f"unknown query parameter {name[:100]!r}; this route takes {', '.join(known) or 'none'}")
    return urlencode([(name, value) for name, value in given if value]).encode()


def _count_members(fields: dict[str, Any]) -> int:
    count, pending = 0, list[Any]([fields])
    while pending and (count := count + len(part := pending.pop())) <= _MOST_MEMBERS:
        members = part if type(part) is list else [part[key] for key in part.keys() - _FREE_FORM]
        pending += [member for member in members if member and type(member) in (list, dict)]
    return count


def checked(kind: Any, value: Any) -> Any:
    if type(value) is dict and _count_members(value) > _MOST_MEMBERS:
        raise TooLarge(f"the request has more than the limit of {_MOST_MEMBERS:,} values outside `input` and `config`")
    try:
        return _adapter_for(kind).validate_python(value)
    except ValidationError as error:
        if error.error_count() > _MOST_FAULTS:
            raise Invalid(f"{error.error_count():,} of the request's values are unknown or of the wrong type") from None
        raise explain([{**fault, "loc": ("body", *fault["loc"])} for fault in error.errors()]) from None


def explain(faults: Sequence[Any]) -> Invalid:
    """Pydantic's findings as one message. An unknown field comes first, since it is often why another is missing."""
    fault = min(faults, key=lambda fault: fault["type"] != "extra_forbidden")
    field = ".".join(map(str, fault["loc"][1:]))[:200]
    if fault["type"] != "extra_forbidden":
        return Invalid(
            f"`{field}`: {fault['msg']}" if field else f"the request's body: {fault['msg']}", field=field or None
        )
    if field in _READ_ONLY:
        return Invalid(f"`{field}` cannot be set; leave it out", field=field)
    known = requests.ScheduleRequest.__annotations__
    hint = "" if field in known else did_you_mean(field, known)
    return Invalid(f"unknown field `{field}`.{hint or ' /api/v1/openapi.json lists the fields.'}", field=field)
