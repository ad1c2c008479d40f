"""What the parts of `Client` share: calls, and lists that come in pages."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from onbeat.core.errors import Invalid
from onbeat.sdk.transport import Transport

PAGE = 1_000


class Resource:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        self._call = transport.call

    def _all(self, path: str, limit: int | None, **query: Any) -> list[Any]:
        if limit is not None and limit < 0:
            raise Invalid(f"the limit cannot be negative, but is {limit}")
        return list(islice(self._each(path, min(limit or PAGE, PAGE), query), limit))

    def _each(self, path: str, size: int, query: dict[str, Any]) -> Iterator[Any]:
        page = self._call("GET", path, limit=size, **query)
        yield from page["items"]
        while page["next"]:
            page = self._call("GET", path, limit=size, **query | {"cursor": page["next"]})
            yield from page["items"]
